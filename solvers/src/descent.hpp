// The update that all solvers share: v = ρv + d, then w -= αv; or w -= v, if d contains α.
#pragma once

#include <initializer_list>

#include "loss_scaler.hpp"

namespace halp {

class Descent {
 public:
  /// The symbols from which a solver forms its direction.
  struct Terms {
    Expr w;                       // The weight, or its delta.
    std::array<Expr, 3> tensors;  // What apply() is given, over any loss scale.
    Expr alpha;
    Expr lambda;
    Expr factor;  // What apply() is given.
    /// Marks the end of one of the original simulator's tensor operations. It rounds only there.
    Expr (*op)(const Expr&);
  };

  /// d = main + offset. The original simulator adds the offset to v last.
  struct Direction {
    Expr main;
    Expr offset;
  };

  /// Where α enters. With `per_factor` it is in the update, and w counts multiples of the factor.
  enum class Rate : std::uint8_t { in_update, in_direction, per_factor };

  Descent(Objective& objective, Direction (*direction)(const Terms&), Rate rate = Rate::in_update);

  /// Updates the parameters in `w`, which error messages call `what`, and posts ‖d‖². The first of
  /// `tensors` is the batch's gradient; if that has overflowed under a dynamic scale, d is 0 and
  /// nothing moves.
  Ledger::Entry apply(const Tensors& w, std::string_view what,
                      std::initializer_list<std::span<const Tensor>> tensors, std::size_t step,
                      double factor = 1);

  Tensors& velocity() { return velocity_; }
  const LossScaler& scaler() const { return scaler_; }
  /// The ratio of v to SGD's momentum, once this many steps are taken.
  double momentum_factor(std::size_t steps) const {
    return rate_ != Rate::in_direction ? 1 : objective_.learning_rate(steps > 0 ? steps - 1 : 0);
  }

 private:
  double step_length(double alpha, double factor) const;

  Objective& objective_;
  Rate rate_;
  LossScaler scaler_;
  Tensors velocity_;   // Empty without momentum, when d goes straight into w.
  Program first_;      // To v, or without momentum to w; and to ‖d‖².
  Program direction_;  // From the inputs of that to d itself.
  Program second_;     // From v to w.
};

}  // namespace halp
