// The metrics that are measured after an epoch.
#pragma once

#include "halp/solvers/solver.hpp"

namespace halp {

/// Fills in those of `event` that the options ask for, at the solver's weights.
void evaluate_epoch(Objective& objective, const Solver& solver, EpochEvent& event);

/// Fills in only the scores on the test and training batches, for these weights.
void evaluate_scores(Objective& objective, const Tensors& w, const PrecisionPolicy& policy,
                     EpochEvent& event);

/// The norm of the regularised objective's gradient at w, wholly in fp64.
double exact_gradient_norm(Objective& objective, const Tensors& w);

}  // namespace halp
