// Softmax ignores whatever is added to all classes alike, so in those directions only the
// regulariser curves. That is far too little for narrow passes to resolve, but it is known exactly.
#pragma once

#include "automatic/passes.hpp"

namespace halp::automatic {

class ShiftInvariance {
 public:
  /// Finds out whether the loss has it. That takes a wide pass, if the gradient suggests it.
  ShiftInvariance(Context& context, Passes& passes, const Point& start);

  /// The part of a vector that is the same for all outputs; zeros if the loss does not ignore it.
  Vector common_part(const Vector& x) const;

 private:
  Context& context_;
  std::size_t outputs_ = 1;
  std::vector<std::size_t> parameters_;  // The linear one, and any biases.
};

}  // namespace halp::automatic
