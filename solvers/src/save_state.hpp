// Taking what a solver holds to the host, and back.
#pragma once

#include "halp/solvers/solver.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

/// The state of a solver that has just completed this many epochs.
SolverState save_state(Solver& solver, const Objective& objective, std::size_t epochs);
// These two are for a solver that has taken no step.
void restore_state(Solver& solver, const Objective& objective, const SolverState& state);
void warm_start(Solver& solver, const Objective& objective, const WarmStart& start);

}  // namespace halp
