// A run's objective on the exact back end, or on the one that counts its cost.
#pragma once

#include "halp/analysis/audit.hpp"

namespace halp {

using Tensors = std::vector<Tensor>;

/// \throws InputError unless a snapshot holds the model's tensors, in its order and shapes.
void require_fitting(const Snapshot& snapshot, const FiniteSum& model);

/// What each batch weighs in the run's full gradient: its targets, or in the paper's SVRG and
/// bit-centred solvers, 1.
std::vector<double> batch_weights(std::span<const Batch> batches, const SolverOptions& options);

/// What ExactObjective::evaluate takes on some batches.
ExactCost evaluation_cost(const AuditedRun& run, std::span<const Batch> batches);

class ExactObjective {
 public:
  ExactObjective(const AuditedRun& run, std::unique_ptr<Backend> backend)
      : run_(run), engine_(std::move(backend)), pass_(engine_) {}

  Engine& engine() { return engine_; }

  Tensor upload(std::span<const double> values, const Shape& shape,
                Contents contents = Contents::values);
  /// The centres of a snapshot's tensors.
  Tensors upload(const Snapshot& snapshot);
  /// to += factor·x
  void add(const Tensor& to, const Operand& factor, const Tensor& x);
  /// The one number that a program gives.
  Tensor number(const Program& program, std::initializer_list<Operand> inputs);

  struct Value {
    Tensor loss;
    Tensors gradient;
  };
  /// The loss on one batch, and its gradient, at these parameters and buffers.
  Value run_batch(const Batch& batch, const Tensors& weights, RandomStream masks = RandomStream());
  /// Their means over some batches, regulariser included, with the dropout masks that the run has
  /// at `step`. `seconds` are reported as progress.
  Value evaluate(std::span<const Batch> batches, const Tensors& weights, std::size_t step = 0,
                 double seconds = 0);

 private:
  const AuditedRun& run_;
  Engine engine_;
  Pass pass_;
};

}  // namespace halp
