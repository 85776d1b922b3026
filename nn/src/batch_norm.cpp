#include "halp/nn/batch_norm.hpp"

#include <algorithm>

namespace halp {
namespace {

constexpr double epsilon = 1e-5;
constexpr double tracking_rate = 0.1;

}  // namespace

BatchNorm::BatchNorm(const std::string& name, Parameters& parameters, std::size_t channels,
                     bool uniform_weight)
    : Layer(name) {
  const std::vector<double> zeros(channels, 0);
  const std::vector<double> ones(channels, 1);
  weight_ = parameters.add(name + ".weight", {channels},
                           uniform_weight ? parameters.uniform(channels, 0, 1) : ones);
  bias_ = parameters.add(name + ".bias", {channels}, zeros);
  running_mean_ = parameters.add_buffer(name + ".running_mean", {channels}, zeros);
  running_variance_ = parameters.add_buffer(name + ".running_var", {channels}, ones);
}

Value BatchNorm::output(Pass& pass, const Value& x) {
  const Kernel& mean = Kernel::once([](auto v, auto n) { return column_sums(v * (1 / n)); });
  // About the mean, as E[x²] - E[x]² would cancel.
  const Kernel& variance =
      Kernel::once([](auto v, auto m, auto n) { return column_sums((v - m) * (v - m) * (1 / n)); });
  // A rounded centre plus a rounded delta can come out below zero, which no variance is.
  const Kernel& invert = Kernel::once([](auto var) { return 1 / sqrt(max(var, 0) + epsilon); });
  const Kernel& normalize = Kernel::once(
      [](auto v, auto m, auto r, auto gamma, auto beta) { return (v - m) * (r * gamma) + beta; });

  x_ = x;
  if (pass.purpose() == Purpose::evaluation) {
    mean_ = pass.parameter(running_mean_);
    inverse_deviation_ = pass.map(invert, {pass.parameter(running_variance_)});
  } else {
    const auto n = static_cast<double>(x.shape().rows());
    mean_ = pass.map(mean, {x, n});
    const Value var = pass.map(variance, {x, mean_, n});
    inverse_deviation_ = pass.map(invert, {var});
    pass.track(running_mean_, mean_, tracking_rate);
    pass.track(running_variance_, var, tracking_rate, n / std::max(n - 1, 1.0));
  }
  return pass.map(normalize,
                  {x, mean_, inverse_deviation_, pass.parameter(weight_), pass.parameter(bias_)});
}

Value BatchNorm::input_gradient(Pass& pass, const Value& dy) {
  // With x̂ = (x - mean)·r: dβ = Σ dy, dγ = Σ dy·x̂, dx = γ·r·(dy - (dβ + x̂·dγ) / n)
  const Kernel& sums = Kernel::once([](auto g, auto v, auto m, auto r) {
    return std::array{column_sums(g), column_sums(g * ((v - m) * r))};
  });
  const Kernel& gradient = Kernel::once(
      [](auto g, auto v, auto m, auto r, auto gamma, auto dbeta, auto dgamma, auto share) {
        return (g - dbeta * share - (v - m) * (r * dgamma * share)) * (r * gamma);
      });

  const Value x = std::exchange(x_, {});
  const auto [dbeta, dgamma] = pass.map<2>(sums, {dy, x, mean_, inverse_deviation_});
  pass.add_gradient(weight_, dgamma);
  pass.add_gradient(bias_, dbeta);
  if (!x.moves()) return {};
  // Running statistics do not depend on this batch.
  const double share =
      pass.purpose() == Purpose::evaluation ? 0 : 1 / static_cast<double>(x.shape().rows());
  return pass.map(
      gradient, {dy, x, mean_, inverse_deviation_, pass.parameter(weight_), dbeta, dgamma, share});
}

}  // namespace halp
