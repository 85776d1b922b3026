// Joins a solver's estimate and an UpdateRule into the programs that move the weights.
#pragma once

#include "clipper.hpp"
#include "loss_scaler.hpp"

namespace halp {

class Updater {
 public:
  Updater(Objective& objective, Estimate (*formula)(const EstimateTerms&), Solver::Rate rate);

  /// See Solver::update. If the batch's gradient has overflowed under a dynamic loss scale, the
  /// estimate is 0 and nothing moves.
  PendingScalars::Entry apply(const Tensors& w, std::string_view what,
                              const std::array<std::span<const Tensor>, 3>& tensors,
                              std::size_t step, double factor, std::span<const Tensor> centers);

  /// A solver's groups, and the rule's state beside them.
  Solver::Groups with_state(Solver::Groups groups);
  const LossScaler& scaler() const { return scaler_; }
  /// The α that the state contains once this many steps are taken, or else 1.
  double state_factor(std::size_t steps) const;

  Tensors* estimates = nullptr;  // If set, apply() appends each parameter's estimate, in fp64.

 private:
  void trace_programs(Estimate (*formula)(const EstimateTerms&));
  double step_length(double alpha, double factor) const;

  Objective& objective_;
  std::shared_ptr<const UpdateRule> rule_;
  Solver::Rate rate_;
  LossScaler scaler_;
  Clipper clipper_;
  std::vector<Tensors> state_;  // For each of the rule's names.
  // These four take the same inputs.
  Program squares_;   // To the squared norm of the part of g that is clipped.
  Program estimate_;  // To g.
  Program first_;     // To the state, or without any to w; and to ‖g‖².
  Program second_;    // From the stored state to w.
};

}  // namespace halp
