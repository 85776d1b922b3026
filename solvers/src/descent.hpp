// The update that all solvers share: v = ρv + d, then w -= rate·v.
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
    /// Marks the end of one of the original simulator's tensor operations. It rounds only there.
    Expr (*op)(const Expr&);
  };

  /// d = main + offset. The original simulator adds the offset to v last.
  struct Direction {
    Expr main;
    Expr offset;
  };

  Descent(Objective& objective, Direction (*direction)(const Terms&));

  /// Updates the parameters in `w`, which error messages call `what`, and returns ‖d‖.
  double apply(const Tensors& w, std::string_view what,
               std::initializer_list<std::span<const Tensor>> tensors, double rate,
               std::size_t step);

 private:
  Objective& objective_;
  Tensors velocity_;  // Empty without momentum, when d goes straight into w.
  Program first_;     // To v, or without momentum to w; and to ‖d‖².
  Program second_;    // From v to w.
};

}  // namespace halp
