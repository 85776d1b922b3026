// What training and prediction share in fitting a model to a run's data.
#pragma once

#include "halp/experiments/run_spec.hpp"

namespace halp {

/// What the model of a resolved run is made from. \throws InputError if it cannot fit in memory.
ModelOptions model_options(const RunSpec& config, const Dataset& data);

/// Whether the model is to get each example as one row. In a block format each pixel would else be
/// a block of its own, and be rounded again for the first product.
bool takes_flat_examples(const RunSpec& config);
/// Each example as one row.
Tensor flat_examples(const Tensor& inputs);

}  // namespace halp
