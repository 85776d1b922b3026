/// \file
/// Numbers kept as a centre and a delta.
///
/// HALP holds every quantity as x + δ: a centre x, which a wide pass computes now and then, and a
/// small δ, which the narrow inner loop computes at every step. For y = f(x) the inner loop needs
///
///     δy = f(x + δ) - f(x).
///
/// Subtracting leaves an error of an ulp of f(x), however small δ is. But each elementary f has a
/// formula for δy with δ as a factor, whose error therefore shrinks with δ, and these compose as
/// derivatives do. So, much as a dual number carries a derivative, a Centered carries a finite
/// difference through any function that is written for Expr. The formulas are in centered.cpp.
///
/// x + δ must lie in f's domain as stored, after both have been rounded. A `select` whose condition
/// moves needs finite branches, since its delta holds the jump between them.
#pragma once

#include "halp/numerics/expr.hpp"
#include "halp/numerics/precision.hpp"

namespace halp {

/// A centre and a delta, both symbolic.
struct Centered {
  /// The structural zero.
  Centered() = default;
  /// A constant.
  Centered(double constant) : center(constant) {}  // NOLINT(google-explicit-constructor)
  /// A number that does not move.
  Centered(Expr fixed) : center(std::move(fixed)) {}  // NOLINT(google-explicit-constructor)
  /// x + δ, whose functions follow `delta_rule`.
  Centered(Expr x, Expr change, DeltaRule delta_rule)
      : center(std::move(x)), delta(std::move(change)), rule(delta_rule) {}

  Expr center;                         ///< x.
  Expr delta;                          ///< δ.
  DeltaRule rule = DeltaRule::stable;  ///< How nonlinear functions find their delta.
};

/// \cond Each means what it does for Expr.
Centered operator+(const Centered& a, const Centered& b);
Centered operator-(const Centered& a, const Centered& b);
Centered operator*(const Centered& a, const Centered& b);
Centered operator/(const Centered& a, const Centered& b);
Centered operator-(const Centered& a);
Centered operator<(const Centered& a, const Centered& b);
Centered operator<=(const Centered& a, const Centered& b);
Centered operator>(const Centered& a, const Centered& b);
Centered operator>=(const Centered& a, const Centered& b);
Centered equal(const Centered& a, const Centered& b);
Centered select(const Centered& condition, const Centered& a, const Centered& b);
Centered min(const Centered& a, const Centered& b);
Centered max(const Centered& a, const Centered& b);
Centered abs(const Centered& x);
Centered sqrt(const Centered& x);
Centered exp(const Centered& x);
Centered expm1(const Centered& x);
Centered log(const Centered& x);
Centered log1p(const Centered& x);
Centered tanh(const Centered& x);
Centered erfc(const Centered& x);
Centered erf(const Centered& x);
Centered sigmoid(const Centered& x);
Centered row_sum(const Centered& x);
Centered row_max(const Centered& x);
Centered softmax(const Centered& x);
Centered log_sum_exp(const Centered& x);
Centered as_stored(const Centered& x);
Centered column_sums(const Centered& x);
Centered total(const Centered& x);
/// \endcond

}  // namespace halp
