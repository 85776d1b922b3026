// The metrics that are measured after an epoch.
#pragma once

#include "halp/solvers/solver.hpp"

namespace halp {

/// Fills in those of `event` that the options ask for, at the solver's weights.
void evaluate_epoch(Objective& objective, const Solver& solver, EpochEvent& event);

}  // namespace halp
