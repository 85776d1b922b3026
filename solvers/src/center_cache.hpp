// What a bit-centred solver keeps of each batch's centre pass, and whether there is room for it.
#pragma once

#include <functional>

#include "halp/solvers/objective.hpp"

namespace halp {

/// What the steps on one batch need from the centre.
struct BatchCenters {
  CenterRecord record;
  Tensors offset;  // hᵢ, without variance reduction.
};

/// Whether the centres of a period's batches fit within SolverOptions::cache_limit, judging by one
/// call of `center_pass`. Observers are told.
bool cache_fits(const Objective& objective,
                const std::function<void(std::size_t batch, BatchCenters&)>& center_pass);

/// For each batch, whether one of the steps from `step` to the end of its period takes it.
std::vector<bool> batches_ahead(Objective& objective, std::size_t step);

}  // namespace halp
