// L-BFGS: what the last moves s, and the changes y in the gradient, show of the Hessian.
#pragma once

#include <deque>
#include <functional>

#include "automatic/context.hpp"

namespace halp::automatic {

class Secants {
 public:
  explicit Secants(Context& context) : context_(context) {}

  /// Keeps a pair whose curvature is positive.
  void add(Vector s, Vector y) {
    const double sy = dot(s, y);
    const double ss = dot(s, s);
    if (!std::isnormal(sy) || sy < 0) return;
    pairs_.push_back({std::move(s), std::move(y), sy, ss});
    const std::size_t most =
        std::clamp((1U << 22) / context_.size(), least_pairs, most_pairs);  // 64 MB
    if (pairs_.size() > most) pairs_.pop_front();
  }
  /// Notes that the Hessian has changed by about this part of itself, and drops what is then stale.
  /// With few weights, new pairs soon overrule the old in every direction, and those are kept: they
  /// average over kinks, as of Huber's loss, that the narrow loop cannot see.
  void age(double change) {
    for (Pair& pair : pairs_) pair.drift += change;
    if (2 * context_.size() <= most_pairs) return;
    while (pairs_.size() > least_pairs && pairs_.front().drift > 0.1) pairs_.pop_front();
  }
  void clear() { pairs_.clear(); }

  /// About (H + μI)⁻¹·q, by the two-loop recursion around `precondition`, a rougher such inverse.
  Vector solve(Vector q, double damping, const std::function<Vector(Vector)>& precondition) const {
    Vector factors;
    for (auto pair = pairs_.rbegin(); pair != pairs_.rend(); ++pair) {
      const double a = factors.emplace_back(dot(pair->s, q) / (pair->sy + damping * pair->ss));
      q = plus(plus(std::move(q), -a, pair->y), -a * damping, pair->s);
    }
    Vector x = precondition(std::move(q));
    for (const auto& [s, y, sy, ss, drift] : pairs_) {
      const double b = (dot(y, x) + damping * dot(s, x)) / (sy + damping * ss);
      x = plus(std::move(x), factors.back() - b, s);
      factors.pop_back();
    }
    context_.work.wide_multiply_adds += static_cast<double>((6 * pairs_.size() + 8) * x.size());
    return x;
  }

 private:
  static constexpr std::size_t least_pairs = 5;
  static constexpr std::size_t most_pairs = 100;

  struct Pair {
    Vector s, y;
    double sy, ss;
    double drift = 0;
  };

  Context& context_;
  std::deque<Pair> pairs_;
};

}  // namespace halp::automatic
