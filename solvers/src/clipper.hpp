// Gradient clipping. The norm and the factor stay on the device.
#pragma once

#include "halp/solvers/solver.hpp"

namespace halp {

class Clipper {
 public:
  explicit Clipper(const Objective& objective);

  bool clips() const { return static_cast<bool>(factor_); }
  /// Where a step is to store the sum of squares of one parameter's gradient.
  Tensor part(std::size_t parameter) const { return parts_.slice(parameter, 1); }
  /// Finds the factor, once all parts are stored. Each is of a gradient times `alpha`.
  void find_factor(double alpha);
  /// What to multiply the gradient by: at most 1.
  Operand factor() const { return clips() ? Operand(factor_) : Operand(1); }

 private:
  const Objective& objective_;
  Tensor parts_;
  Tensor squares_;
  Tensor factor_;
};

}  // namespace halp
