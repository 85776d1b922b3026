#include "halp/numerics/expr.hpp"

#include <algorithm>
#include <numbers>

namespace halp {

Expr::Expr(double constant) : node_(std::make_shared<Node>(Node{Op::constant, constant, 0, {}})) {}

Expr::Expr(Op op, std::initializer_list<Expr> operands) {
  Node node{op, 0, operands.size(), {}};
  std::copy(operands.begin(), operands.end(), node.operands.begin());
  node_ = std::make_shared<Node>(std::move(node));
}

Expr Expr::input(std::size_t index) {
  Expr result;
  result.node_ = std::make_shared<Node>(Node{Op::input, static_cast<double>(index), 0, {}});
  return result;
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a.is_zero()) return b;
  return b.is_zero() ? a : Expr(Op::add, {a, b});
}

Expr operator-(const Expr& a, const Expr& b) {
  if (a.is_zero()) return -b;
  return b.is_zero() ? a : Expr(Op::subtract, {a, b});
}

Expr operator*(const Expr& a, const Expr& b) {
  return a.is_zero() || b.is_zero() ? Expr() : Expr(Op::multiply, {a, b});
}

Expr operator/(const Expr& a, const Expr& b) { return a.is_zero() ? a : Expr(Op::divide, {a, b}); }
Expr operator-(const Expr& a) { return a.is_zero() ? a : Expr(Op::negate, {a}); }

Expr operator<(const Expr& a, const Expr& b) { return {Op::less, {a, b}}; }
Expr operator<=(const Expr& a, const Expr& b) { return {Op::less_equal, {a, b}}; }
Expr operator>(const Expr& a, const Expr& b) { return b < a; }
Expr operator>=(const Expr& a, const Expr& b) { return b <= a; }
Expr equal(const Expr& a, const Expr& b) { return {Op::equal, {a, b}}; }

Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return a.is_zero() && b.is_zero() ? a : Expr(Op::select, {condition, a, b});
}

Expr min(const Expr& a, const Expr& b) { return {Op::min, {a, b}}; }
Expr max(const Expr& a, const Expr& b) { return {Op::max, {a, b}}; }
Expr abs(const Expr& x) { return {Op::abs, {x}}; }
Expr sqrt(const Expr& x) { return {Op::sqrt, {x}}; }
Expr exp(const Expr& x) { return {Op::exp, {x}}; }
Expr expm1(const Expr& x) { return {Op::expm1, {x}}; }
Expr log(const Expr& x) { return {Op::log, {x}}; }
Expr log1p(const Expr& x) { return {Op::log1p, {x}}; }
Expr tanh(const Expr& x) { return {Op::tanh, {x}}; }
Expr erfc(const Expr& x) { return {Op::erfc, {x}}; }
Expr sigmoid(const Expr& x) { return 1 / (1 + exp(-x)); }

// Near 0, 1 - erfc x cancels. There erf x = 2/√π·Σ (-1)ⁿ·x^(2n+1) / (n!·(2n+1)), and the first term
// that is left out is below 2^-56.
Expr erf(const Expr& x) {
  const Expr z = x * x;
  Expr series = 1.0 / 15;
  for (int n = 6; n >= 0; --n) series = 1.0 / (2 * n + 1) - z * series * (1.0 / (n + 1));
  return select(z < 1.0 / 32, 2 * std::numbers::inv_sqrtpi * x * series, 1 - erfc(x));
}

Expr column() { return {Op::column, {}}; }
Expr uniform() { return {Op::uniform, {}}; }
Expr row_sum(const Expr& x) { return x.is_zero() ? x : Expr(Op::row_sum, {x}); }
Expr row_max(const Expr& x) { return {Op::row_max, {x}}; }
Expr row_argmax(const Expr& x) { return {Op::row_argmax, {x}}; }

Expr softmax(const Expr& x) {
  const Expr e = exp(x - row_max(x));
  return e / row_sum(e);
}

Expr log_sum_exp(const Expr& x) { return row_max(x) + log(row_sum(exp(x - row_max(x)))); }

Expr narrow(const Expr& x) { return x.is_zero() ? x : Expr(Op::narrow, {x}); }

Expr column_sums(const Expr& x) { return {Op::column_sums, {x}}; }
Expr total(const Expr& x) { return {Op::total, {x}}; }
Expr total_squares(const Expr& x) { return {Op::total_squares, {x}}; }

}  // namespace halp
