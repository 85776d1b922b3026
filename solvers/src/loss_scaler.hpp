// The factor on the loss, and the dynamic rule for it. All of it stays on the device.
#pragma once

#include "halp/solvers/solver.hpp"

namespace halp {

/// A tensor for one of Solver::numbers.
Tensor make_number(Engine& engine, double value, const Format& format = formats::fp64);

class LossScaler {
 public:
  explicit LossScaler(const Objective& objective);

  bool scales() const { return static_cast<bool>(scale_); }
  bool dynamic() const { return static_cast<bool>(overflows_); }

  /// The same state, for a pass whose gradients are to be scaled.
  PassState attach(PassState state) const;
  /// The factor.
  Operand scale() const { return scales() ? Operand(scale_) : Operand(1); }
  /// Not 0 if the step whose gradients were last inspected is to be skipped.
  Operand skip() const { return dynamic() ? Operand(overflows_) : Operand(); }
  /// How many steps have been skipped before this one.
  Operand skipped() const { return dynamic() ? Operand(skipped_steps_) : Operand(); }

  /// Looks for infinities and NaNs, before an update.
  void inspect(std::span<const Tensor> gradients);
  /// Moves the factor, after it.
  void adapt();

  /// What outlasts a step.
  Solver::Numbers numbers() const;

 private:
  const Objective& objective_;
  Tensor scale_;
  Tensor overflows_;  // In this step.
  Tensor part_;       // Those of one tensor.
  Tensor clean_steps_;
  Tensor skipped_steps_;
};

}  // namespace halp
