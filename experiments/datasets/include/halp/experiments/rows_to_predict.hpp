/// \file
/// A data file as a trained model is to read it.
#pragma once

#include "halp/experiments/dataset.hpp"
#include "halp/experiments/model_columns.hpp"

namespace halp {

/// The rows of a data file.
struct RowsToPredict {
  Dataset data;          ///< Without labels, every row is in `train`, and has the target 0.
  bool labelled = true;  ///< False for a table without a column of labels.
};

/// As load_dataset, but a table gives the columns that the model takes, and needs no labels.
RowsToPredict load_to_predict(Engine& engine, DataOptions options, const ModelColumns& model);

}  // namespace halp
