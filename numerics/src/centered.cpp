// The delta of each primitive. Throughout, x′ = x + δ.
#include "halp/numerics/centered.hpp"

#include <algorithm>
#include <numbers>
#include <utility>

namespace halp {
namespace {

/// The rule of whichever operand has one.
DeltaRule rule_of(const Centered& a, const Centered& b) { return std::max(a.rule, b.rule); }

/// x′. The subtracting rule holds it in the working format.
Expr moved(const Centered& x) {
  if (x.delta.is_zero()) return x.center;
  return x.rule == DeltaRule::subtract ? narrow(x.center + x.delta) : x.center + x.delta;
}

/// f(x), with the delta `stable`, or with f(x′) - f(x) under the subtracting rule.
Centered nonlinear(const Centered& x, Expr (*f)(const Expr&), const Expr& stable) {
  if (x.delta.is_zero()) return f(x.center);
  if (x.rule == DeltaRule::stable) return {f(x.center), stable, x.rule};
  return {f(x.center), narrow(f(moved(x))) - narrow(f(x.center)), x.rule};
}

/// A comparison of a with b: 1 or 0 at the centre, and -1, 0 or 1 as its delta.
Centered compare(const Centered& a, const Centered& b, Expr (*f)(const Expr&, const Expr&)) {
  const Expr before = f(a.center, b.center);
  if (a.delta.is_zero() && b.delta.is_zero()) return before;
  const DeltaRule rule = rule_of(a, b);
  // Where the centres tie, a δ far below their ulp must still decide.
  const Expr after =
      rule == DeltaRule::stable ? f(a.center - b.center, b.delta - a.delta) : f(moved(a), moved(b));
  return {before, after - before, rule};
}

/// sign(δ)·(1 - e^-|δ|): the factor that takes the greater of e^x and e^x′ to their difference.
/// Unlike expm1(δ), it cannot overflow.
Expr exp_gap(const Expr& delta) {
  const Expr gap = expm1(-abs(delta));
  return select(delta < 0, gap, -gap);
}

/// σ(x′) - σ(x) = σ(high)·σ(-low)·(1 - e^-(high - low)), for x and x′ in order. No factor cancels,
/// even where σ saturates.
Expr sigmoid_delta(const Expr& x, const Expr& delta) {
  return exp_gap(delta) * sigmoid(x + max(delta, 0)) * sigmoid(-(x + min(delta, 0)));
}

/// erf x′ - erf x. With the midpoint m, h = δ/2 and Hermite's polynomials, that is
///
///     2/√π·e^(-m²)·δ·Σ H₂ₖ(m)·h²ᵏ / (2k + 1)!
///
/// While |h| and |mh| are under 1/16, five terms reach a double's precision. Beyond that, the two
/// tails differ by a tenth or more, so they can be subtracted.
Expr erf_delta(const Expr& x, const Expr& delta) {
  const Expr h = 0.5 * delta;
  const Expr m = x + h;
  Expr previous = 1;  // Hₙ(m)·hⁿ, by Hₙ₊₁ = 2m·Hₙ - 2n·Hₙ₋₁
  Expr term = m * delta;
  Expr series = 1;
  double factorial = 2;
  for (int n = 1; n < 8; ++n) {
    previous = std::exchange(term, m * delta * term - 2.0 * n * (h * h) * previous);
    factorial *= n + 2;
    if (n % 2 == 1) series = series + term * (1 / factorial);
  }
  const Expr side = select(m < 0, -1, 1);
  return select(abs(h) * max(abs(m), 1) < 1.0 / 16,
                2 * std::numbers::inv_sqrtpi * exp(-(m * m)) * delta * series,
                side * (erfc(side * x) - erfc(side * (x + delta))));
}

/// What the deltas of softmax and log_sum_exp share, with p = softmax(x) and e = expm1(δ).
struct SoftmaxTerms {
  explicit SoftmaxTerms(const Centered& x)
      // The wide pass's own p is cached: from a rounded x, p would be off by x's absolute error.
      : cached(Op::keep, {softmax(x.center)}),
        // Once rounded, p no longer sums to 1, which the formulas rely on.
        p(cached / row_sum(cached)),
        e(expm1(x.delta)),
        s(row_sum(p * e)),
        // After a large move, a class whose p underflowed may matter, and e may overflow. There the
        // plain difference is both safe and accurate.
        near((row_max(abs(x.delta)) <= 2) * (row_sum(cached) > 0)) {}

  Expr cached, p, e, s, near;
};

}  // namespace

Centered operator+(const Centered& a, const Centered& b) {
  return {a.center + b.center, a.delta + b.delta, rule_of(a, b)};
}

Centered operator-(const Centered& a, const Centered& b) {
  return {a.center - b.center, a.delta - b.delta, rule_of(a, b)};
}

Centered operator-(const Centered& a) { return {-a.center, -a.delta, a.rule}; }

// δ(ab) = δa·b + a′·δb
Centered operator*(const Centered& a, const Centered& b) {
  return {a.center * b.center, a.delta * b.center + moved(a) * b.delta, rule_of(a, b)};
}

// δ(a/b) = (δa - (a/b)·δb) / b′
Centered operator/(const Centered& a, const Centered& b) {
  const Expr quotient = a.center / b.center;
  const DeltaRule rule = rule_of(a, b);
  if (rule == DeltaRule::subtract && !b.delta.is_zero()) {
    return {quotient, narrow(moved(a) / moved(b)) - narrow(quotient), rule};
  }
  return {quotient, (a.delta - quotient * b.delta) / moved(b), rule};
}

Centered operator<(const Centered& a, const Centered& b) { return compare(a, b, operator<); }
Centered operator<=(const Centered& a, const Centered& b) { return compare(a, b, operator<=); }
Centered operator>(const Centered& a, const Centered& b) { return b < a; }
Centered operator>=(const Centered& a, const Centered& b) { return b <= a; }
Centered equal(const Centered& a, const Centered& b) { return compare(a, b, equal); }

// The delta of the branch that is taken now, plus the jump between the centres if that has changed.
Centered select(const Centered& condition, const Centered& a, const Centered& b) {
  const Expr before = select(condition.center, a.center, b.center);
  const Expr now = condition.center + condition.delta;
  const DeltaRule rule = std::max(condition.rule, rule_of(a, b));
  if (condition.delta.is_zero()) return {before, select(now, a.delta, b.delta), rule};
  if (rule == DeltaRule::subtract) return {before, select(now, moved(a), moved(b)) - before, rule};
  return {before, select(now, a.delta, b.delta) + (select(now, a.center, b.center) - before), rule};
}

// δmax(a, b) = max((a - m) + δa, (b - m) + δb), with m = max(a, b), so that one bracket is 0.
Centered max(const Centered& a, const Centered& b) {
  const Expr m = max(a.center, b.center);
  if (a.delta.is_zero() && b.delta.is_zero()) return m;
  const DeltaRule rule = rule_of(a, b);
  if (rule == DeltaRule::subtract) return {m, max(moved(a), moved(b)) - m, rule};
  return {m, max((a.center - m) + a.delta, (b.center - m) + b.delta), rule};
}

Centered min(const Centered& a, const Centered& b) { return -max(-a, -b); }
Centered abs(const Centered& x) { return max(x, -x); }

// δ√x = δ / (√x′ + √x)
Centered sqrt(const Centered& x) {
  return nonlinear(x, sqrt,
                   select(equal(x.delta, 0), 0, x.delta / (sqrt(moved(x)) + sqrt(x.center))));
}

// δe^x = e^x·expm1(δ)
Centered exp(const Centered& x) {
  return nonlinear(x, exp, exp(x.center + max(x.delta, 0)) * exp_gap(x.delta));
}

Centered expm1(const Centered& x) { return nonlinear(x, expm1, exp(x).delta); }

// δlog x = log1p(δ/x)
Centered log(const Centered& x) { return nonlinear(x, log, log1p(x.delta / x.center)); }

Centered log1p(const Centered& x) { return nonlinear(x, log1p, log1p(x.delta / (1 + x.center))); }

Centered sigmoid(const Centered& x) {
  return nonlinear(x, sigmoid, sigmoid_delta(x.center, x.delta));
}

// tanh x = 2σ(2x) - 1
Centered tanh(const Centered& x) {
  return nonlinear(x, tanh, 2 * sigmoid_delta(2 * x.center, 2 * x.delta));
}

Centered erf(const Centered& x) { return nonlinear(x, erf, erf_delta(x.center, x.delta)); }
Centered erfc(const Centered& x) { return nonlinear(x, erfc, -erf_delta(x.center, x.delta)); }

Centered row_sum(const Centered& x) { return {row_sum(x.center), row_sum(x.delta), x.rule}; }

Centered row_max(const Centered& x) {
  return nonlinear(x, row_max, row_max((x.center - row_max(x.center)) + x.delta));
}

// δp = p·(e - s) / (1 + s), with s = Σ p·e
Centered softmax(const Centered& x) {
  if (x.delta.is_zero()) return softmax(x.center);
  const auto [cached, p, e, s, near] = SoftmaxTerms(x);
  if (x.rule == DeltaRule::subtract) return {cached, narrow(softmax(moved(x))) - cached, x.rule};
  return {cached, select(near, p * (e - s) / (1 + s), softmax(moved(x)) - softmax(x.center)),
          x.rule};
}

// δlog Σe^x = log1p(s)
Centered log_sum_exp(const Centered& x) {
  const SoftmaxTerms terms(x);
  return nonlinear(
      x, log_sum_exp,
      select(terms.near, log1p(terms.s), log_sum_exp(moved(x)) - log_sum_exp(x.center)));
}

Centered as_stored(const Centered& x) {
  if (x.rule == DeltaRule::stable || x.delta.is_zero()) return x;
  return {x.center, moved(x) - x.center, x.rule};
}

Centered column_sums(const Centered& x) {
  return {column_sums(x.center), column_sums(x.delta), x.rule};
}

Centered total(const Centered& x) { return {total(x.center), total(x.delta), x.rule}; }

}  // namespace halp
