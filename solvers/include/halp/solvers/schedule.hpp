/// \file
/// What follows from the number of a step: its batch, its learning rate and its random bits.
#pragma once

#include "halp/solvers/options.hpp"

namespace halp {

/// What random bits are for. With a step and a tensor, this keys a stream that nothing else uses.
enum class Use : std::uint8_t {
  initial,
  order,
  gradient,
  second_gradient,
  update,
  center_pass,
  center_copy,
  full_gradient,
  offset,
  evaluation,
  training_evaluation,
  master_copy,
  own,  ///< For the user's solver, which may fork it.
  dropout,
};

/// Steps count from 0, through all epochs. A resumed run gets the same answers as an unbroken one.
class Schedule {
 public:
  /// For epochs of so many batches. `options` must outlive it.
  Schedule(const SolverOptions& options, std::size_t batches)
      : options_(options), batches_(batches) {}

  /// The steps of an epoch.
  std::size_t batches() const { return batches_; }
  /// T, the steps from one recentering to the next.
  std::size_t period() const { return options_.period > 0 ? options_.period : batches_; }
  /// α at a step.
  double learning_rate(std::size_t step) const;
  /// The training batch that a step takes.
  std::size_t batch_at(std::size_t step) const;
  /// The stream for one use at a step.
  RandomStream random(Use use, std::size_t step) const {
    return RandomStream(options_.seed).fork(static_cast<std::uint64_t>(use)).fork(step);
  }
  /// The stream of the dropout masks at a step. They change with the epoch, but a solver that
  /// recenters keeps them for its whole period, as it compares gradients from throughout that.
  RandomStream masks(std::size_t step) const {
    return random(Use::dropout,
                  (options_.solver.recenters ? step - step % period() : step) / batches_);
  }

 private:
  const SolverOptions& options_;
  std::size_t batches_;
  mutable std::vector<std::size_t> order_;  // Of the epoch that was last asked for.
  mutable std::optional<std::size_t> order_epoch_;
};

}  // namespace halp
