// A run's own arithmetic, repeated on other batches.
#pragma once

#include "exact_objective.hpp"

namespace halp {

/// The snapshot that the run would have taken at the same weights, had it had only these batches.
Snapshot repeat_snapshot(const AuditedRun& run, const Snapshot& snapshot,
                         std::span<const Batch> batches);

/// Whether the solver's steps make delta passes.
bool makes_delta_passes(const SolverOptions& options);

/// A bit-centred solver as it stood before the recentering that gave a snapshot.
class DeltaPasses {
 public:
  DeltaPasses(const AuditedRun& run, const Snapshot& snapshot);

  /// o and δ, parameters and then buffers, on the run's engine.
  const Tensors& centers() const { return centers_; }
  const Tensors& deltas() const { return deltas_; }

  /// ∇fᵢ(o + δ) - ∇fᵢ(o) on a training batch, by a centre pass and a delta pass.
  std::span<const Tensor> gradient_change(const Batch& batch);

 private:
  const AuditedRun& run_;
  Pass pass_;
  RandomStream random_;
  CenterRecord record_;
  Tensors centers_;
  Tensors copies_;
  Tensors deltas_;
};

}  // namespace halp
