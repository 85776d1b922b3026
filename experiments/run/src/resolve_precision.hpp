// From the precision that was asked for to that which is used.
#pragma once

#include "halp/experiments/run_spec.hpp"

namespace halp {

/// Sets the solver's policy, loss scaling and fixed-point form. The model must have been resolved.
void resolve_precision(RunSpec& config, std::vector<std::string>& warnings);

}  // namespace halp
