/// \file
/// A symbolic number, which records the arithmetic that is done with it.
///
/// An element-wise function is called once, with Expr arguments. What it records becomes a Program,
/// which any back end runs in one pass over the data. So the function's author names no device and
/// no number type, and compiles nothing for either.
#pragma once

#include <array>
#include <memory>

#include "halp/numerics/ops.hpp"

namespace halp {

/// One element of a tensor, not yet known.
class Expr {
 public:
  struct Node;

  /// The structural zero: the delta of a constant. Sums and products with it record nothing.
  Expr() = default;
  /// A constant.
  Expr(double constant);  // NOLINT(google-explicit-constructor): lets `2 * x` read as algebra.
  /// An instruction applied to its operands.
  Expr(Op op, std::initializer_list<Expr> operands);
  /// The operand of a call at this position.
  static Expr input(std::size_t index);

  /// Whether this is the structural zero.
  bool is_zero() const { return node_ == nullptr; }
  /// What was recorded, or null for the structural zero.
  const Node* node() const { return node_.get(); }

 private:
  std::shared_ptr<const Node> node_;
};

/// One recorded instruction.
struct Expr::Node {
  Op op;                         ///< The instruction.
  double immediate;              ///< The constant, or the position of the input.
  std::size_t arity;             ///< How many operands it has.
  std::array<Expr, 3> operands;  ///< The operands.
};

/// \cond Arithmetic with its usual meaning. A comparison gives 1 or 0; min and max keep a NaN.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr equal(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr abs(const Expr& x);
Expr sqrt(const Expr& x);
Expr exp(const Expr& x);
Expr expm1(const Expr& x);
Expr log(const Expr& x);
Expr log1p(const Expr& x);
Expr tanh(const Expr& x);
Expr erfc(const Expr& x);
Expr erf(const Expr& x);
/// \endcond

/// `a` where the condition is not 0, else `b`.
Expr select(const Expr& condition, const Expr& a, const Expr& b);
/// 1 / (1 + e^-x).
Expr sigmoid(const Expr& x);

/// The element's column, from 0.
Expr column();
/// A random number in [0, 1), from the store's bits. All uses in one function get the same.
Expr uniform();
/// The sum of the element's row.
Expr row_sum(const Expr& x);
/// The greatest in the element's row.
Expr row_max(const Expr& x);
/// The column of the first greatest in the element's row.
Expr row_argmax(const Expr& x);
/// e^x over the row's sum of e^x.
Expr softmax(const Expr& x);
/// The logarithm of the row's sum of e^x.
Expr log_sum_exp(const Expr& x);

/// x rounded to the working precision, as if it had been stored and loaded again.
Expr narrow(const Expr& x);

/// x. As a Centered under the subtracting rule, x + δ is rounded as that rule's nonlinear functions
/// round it, so that x can cancel against one of them without leaving a bias.
inline Expr as_stored(const Expr& x) { return x; }

/// As a result: one row that holds the sum of each column.
Expr column_sums(const Expr& x);
/// As a result: the sum of all elements.
Expr total(const Expr& x);
/// As a result: the sum of all elements' squares, which are formed in double.
Expr total_squares(const Expr& x);

}  // namespace halp
