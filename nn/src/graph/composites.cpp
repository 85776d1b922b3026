// Operations that are written with the primitives, and so need no derivative of their own.
#include <cmath>
#include <numbers>

#include "graph/operation.hpp"

namespace halp::graph {
namespace {

Node row_mean(const Node& x) {
  const Node sums = row_sum(x);
  return sums * (1 / static_cast<double>(x.dims().back()));
}

/// In the pass of a step: buffer += rate·(gain·statistic - buffer).
void track(const Weight& buffer, const Node& statistic, double rate, double gain) {
  if (buffer.slot.trained || size_of(buffer.dims) != statistic.size()) {
    refuse("{} must be a buffer of {} numbers", buffer.name, statistic.size());
  }
  statistic.graph().add({.kind = Operation::Kind::effect,
                         .operands = {reshape(statistic, buffer.dims)},
                         .run = [slot = buffer.slot, rate, gain](Pass& pass, Values x) {
                           pass.track(slot, x[0], rate, gain);
                           return Results();
                         }});
}

}  // namespace

Node silu(const Node& x) { return gated(x, x); }

// x·Φ(x)
Node gelu(const Node& x) { return 0.5 * x * erfc(x * (-1 / std::numbers::sqrt2)); }

// x·(1 + tanh u) / 2 = x·σ(2u), with u = √(2/π)·(x + 0.044715·x³)
Node gelu_tanh(const Node& x) {
  constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gated(x, x * (slope + slope * 0.044715 * (x * x)));
}

Node pow(const Node& x, double exponent) {
  if (exponent == 0) return filled(x.graph(), x.dims(), 1);
  if (exponent == 1) return x;
  if (exponent == 0.5) return sqrt(x);
  if (exponent < 0) return 1 / pow(x, -exponent);
  if (!std::isfinite(exponent)) refuse("a power needs a finite exponent, not {}", exponent);
  const double whole = std::floor(exponent);
  if (exponent != whole) {
    // At 0 the logarithm has neither a value nor a slope, so it is kept away from there.
    const Node zero = equal(x, 0);
    return select(zero, 0, exp(exponent * log(select(zero, 1, x))));
  }
  const Node root = pow(x, std::floor(whole / 2));
  return std::fmod(whole, 2) == 0 ? root * root : root * root * x;
}

Node rms_norm(const Node& x, double epsilon) {
  // Formed from a rounded centre and delta, a mean of squares can come out just below zero.
  return x * (1 / sqrt(relu(row_mean(x * x)) + epsilon));
}

Node layer_norm(const Node& x, double epsilon) { return rms_norm(x - row_mean(x), epsilon); }

Node mean(const Node& x, const Dims& axes) {
  Dims kept = x.dims();
  for (const std::size_t axis : axes) kept = with(kept, axis, 1);
  if (x.size() == 0) refuse("a value of shape {} has no mean", text_of(x.dims()));
  return scaled_sum(x, axes, static_cast<double>(size_of(kept)) / static_cast<double>(x.size()));
}

Node batch_norm(const Node& x, double epsilon, const std::optional<RunningStatistics>& running) {
  if (x.rank() < 2) refuse("batch norm takes a batch, not shape {}", text_of(x.dims()));
  Graph& graph = x.graph();
  const auto normalize = [epsilon](const Node& centered, const Node& variance) {
    return centered * (1 / sqrt(relu(variance) + epsilon));
  };
  if (running && !graph.training()) {
    return normalize(x - graph.weight(running->mean), graph.weight(running->variance));
  }
  const auto n = static_cast<double>(size_of(x.dims(), 0, x.rank() - 1));
  if (n < 2)
    refuse("batch norm needs more than one value for each channel, not shape {}",
           text_of(x.dims()));
  const Dims axes = first_axes(x.rank() - 1);
  const Node average = mean(x, axes);
  const Node centered = x - average;
  const Node variance = mean(centered * centered, axes);
  if (running) {
    track(running->mean, average, running->rate, 1);
    track(running->variance, variance, running->rate, n / (n - 1));
  }
  return normalize(centered, variance);
}

Node dropout(const Node& x, double probability) {
  if (!(probability >= 0 && probability < 1)) {
    refuse("the probability of dropout is {}, but must be at least 0 and below 1", probability);
  }
  if (probability == 0 || !x.graph().training()) return x;
  if (x->is_permutation()) return permute(dropout(x->operands[0], probability), x->axes);
  const double keep = 1 - probability;
  const Node mask =
      x.graph().add({.dims = x.dims(),
                     .run = [shape = shape_of(x.dims()), keep](
                                Pass& pass, Values) { return pass.random_mask(shape, keep); },
                     .exact = true});
  return x * (mask * (1 / keep));
}

}  // namespace halp::graph
