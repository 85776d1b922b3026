// The update that all solvers share: v = ρv + d, then w -= αv; or w -= v, if d contains α.
#pragma once

#include <initializer_list>

#include "objective.hpp"

namespace halp {

class Descent {
 public:
  /// The symbols from which a solver forms its direction.
  struct Terms {
    Expr w;                       // The weight, or its delta.
    std::array<Expr, 3> tensors;  // What apply() is given.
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

  /// Where α enters.
  enum class Rate : std::uint8_t { in_update, in_direction };

  Descent(Objective& objective, Direction (*direction)(const Terms&), Rate rate = Rate::in_update);

  /// Updates the parameters in `w`, which error messages call `what`, and posts ‖d‖².
  Ledger::Entry apply(const Tensors& w, std::string_view what,
                      std::initializer_list<std::span<const Tensor>> tensors, std::size_t step,
                      double factor = 1);

  Tensors& velocity() { return velocity_; }
  /// The ratio of v to SGD's momentum, once this many steps are taken.
  double momentum_factor(std::size_t steps) const {
    return rate_ == Rate::in_update ? 1 : objective_.learning_rate(steps > 0 ? steps - 1 : 0);
  }

 private:
  Objective& objective_;
  Rate rate_;
  Tensors velocity_;  // Empty without momentum, when d goes straight into w.
  Program first_;     // To v, or without momentum to w; and to ‖d‖².
  Program second_;    // From v to w.
};

}  // namespace halp
