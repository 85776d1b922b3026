// Whether the user's features are at scales that may make a problem ill-conditioned.
#pragma once

#include "halp/experiments/run_spec.hpp"

namespace halp {

/// The least and the greatest root mean square of a feature that is not constant, to one digit, in
/// the first thousand examples or so. It is empty unless --standardize could be added to the run,
/// and some feature is above 8 in that measure or a quarter of them vary by less than 1/4.
std::vector<double> unusual_feature_sizes(Engine& engine, const RunSpec& run, const Dataset& data);

}  // namespace halp
