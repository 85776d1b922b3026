// What training and prediction share in fitting a model to a run's data.
#pragma once

#include "halp/experiments/run_spec.hpp"

namespace halp {

/// What the model of a resolved run is made from. \throws InputError if it cannot fit in memory.
ModelOptions model_options(const RunSpec& config, const Dataset& data);

/// The data, as a user's own model needs to know them.
OnnxTask onnx_task(const RunSpec& config, const Dataset& data);
/// The names that `--freeze` lists.
std::vector<std::string> frozen_names(const RunSpec& config);
/// The model of a run. What there is to say of a user's own is added to its notes and warnings.
Model make_model(ResolvedRun& config, const Dataset& data);

/// Whether the model is to get each example as one row. In a block format each pixel would else be
/// a block of its own, and be rounded again for the first product.
bool takes_flat_examples(const RunSpec& config);
/// Each example as one row.
Tensor flat_examples(const Tensor& inputs);

}  // namespace halp
