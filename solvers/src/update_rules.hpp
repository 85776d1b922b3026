// The update rules that have names.
#pragma once

#include "halp/solvers/options.hpp"

namespace halp {

/// The user's rule, or else the built-in one that the options choose.
std::shared_ptr<const UpdateRule> make_update_rule(const SolverOptions& options);

}  // namespace halp
