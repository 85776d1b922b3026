#include "halp/nn/lstm.hpp"

#include <fmt/core.h>

#include "halp/emu/error.hpp"
#include "kernels.hpp"

namespace halp {

Lstm::Lstm(const std::string& name, Parameters& parameters, std::size_t inputs, std::size_t hidden)
    : Layer(name), hidden_(hidden) {
  const auto add = [&](const char* suffix, const Shape& shape, std::size_t fan_in) {
    return parameters.add(name + suffix, shape, parameters.fan_in_uniform(shape.size(), fan_in));
  };
  input_weight_ = add(".weight_ih", {4 * hidden, inputs}, inputs);
  input_bias_ = add(".bias_ih", {4 * hidden}, inputs);
  hidden_weight_ = add(".weight_hh", {4 * hidden, hidden}, hidden);
  hidden_bias_ = add(".bias_hh", {4 * hidden}, hidden);
}

Value Lstm::output(Pass& pass, const Value& x) {
  // c = f·c_before + i·g, h = o·tanh c
  static const Kernel cell([](auto zi, auto zf, auto zg, auto zo, auto c_before) {
    const auto i = sigmoid(zi), f = sigmoid(zf), g = tanh(zg), o = sigmoid(zo);
    const auto c = f * c_before + i * g;
    return std::array{i, f, g, o, c, tanh(c), o * tanh(c)};
  });
  if (x.shape().rank() != 3) {
    throw InputError(
        fmt::format("{} takes [steps, sequences, inputs], not {}", name(), x.shape().text()));
  }
  const std::size_t steps = x.shape()[0];
  const std::size_t sequences = x.shape()[1];
  x_ = x;
  cells_.clear();
  steps_.clear();

  // z = x·W_ihᵀ + b_ih + b_hh + h_before·W_hhᵀ. All but the last term is known for all steps at
  // once.
  const Value bias =
      pass.map(kernels::add(), {pass.parameter(input_bias_), pass.parameter(hidden_bias_)});
  const Value from_inputs = pass.matmul(x, pass.parameter(input_weight_), {.b = true}, bias);
  for (std::size_t t = 0; t < steps; ++t) {
    Value z = pass.slice(from_inputs, t * sequences, sequences);
    if (t > 0) z = pass.matmul(steps_.back(), pass.parameter(hidden_weight_), {.b = true}, z);
    const Value gates = pass.swap_axes(z.reshaped({sequences, 4, hidden_}));
    const auto gate = [&](std::size_t which) { return pass.slice(gates, which, 1); };
    const auto [i, f, g, o, c, tanh_c, h] = pass.map<7>(
        cell, {gate(0), gate(1), gate(2), gate(3), t > 0 ? Argument(cells_.back().c) : 0.0});
    cells_.push_back({i, f, g, o, c, tanh_c});
    steps_.push_back(h);
  }
  h_ = pass.concatenate(steps_, {steps, sequences, hidden_});
  return h_;
}

Value Lstm::gate_gradients(Pass& pass, const Value& dy) {
  static const Kernel cell(
      [](auto dh, auto dc_after, auto i, auto f, auto g, auto o, auto tanh_c, auto c_before) {
        const auto dc = dc_after + dh * o * (1 - tanh_c * tanh_c);
        return std::array{dc * g * (i * (1 - i)), dc * c_before * (f * (1 - f)),
                          dc * i * (1 - g * g), dh * tanh_c * (o * (1 - o)), dc * f};
      });
  const std::size_t steps = cells_.size();
  const std::size_t sequences = dy.shape()[1];
  Value dc;
  for (std::size_t t = steps; t-- > 0;) {
    // dh = dy + dz_after·W_hh
    Value dh = pass.slice(dy, t, 1);
    if (dc) dh = pass.matmul(steps_[t + 1], pass.parameter(hidden_weight_), {}, dh);
    const auto& [i, f, g, o, c, tanh_c] = cells_[t];
    const auto results = pass.map<5>(cell, {dh, dc ? Argument(dc) : 0.0, i, f, g, o, tanh_c,
                                            t > 0 ? Argument(cells_[t - 1].c) : 0.0});
    steps_[t] = pass.concatenate(std::span(results).first(4), {sequences, 4 * hidden_}, sequences);
    dc = results[4];
  }
  return pass.concatenate(steps_, {steps, sequences, 4 * hidden_});
}

Value Lstm::input_gradient(Pass& pass, const Value& dy) {
  const Value dz = gate_gradients(pass, dy);
  const std::size_t steps = cells_.size();
  const Value x = std::exchange(x_, {});
  const Value h = std::exchange(h_, {});
  cells_.clear();
  steps_.clear();

  // dW_ih = dzᵀ·x, dW_hh = dzᵀ·h_before, db = Σ dz, dx = dz·W_ih
  pass.set_gradient(input_weight_, pass.matmul(dz, x, {.a = true}));
  Value hidden_gradient;
  if (steps > 1) {
    const Value later = pass.slice(dz, 1, steps - 1);
    hidden_gradient = pass.matmul(later, pass.slice(h, 0, steps - 1), {.a = true});
  }
  pass.set_gradient(hidden_weight_, hidden_gradient);
  const Value bias_gradient = pass.map(kernels::sum_rows(), {dz});
  pass.set_gradient(input_bias_, bias_gradient);
  pass.set_gradient(hidden_bias_, bias_gradient);
  return x.moves() ? pass.matmul(dz, pass.parameter(input_weight_)).reshaped(x.shape()) : Value();
}

}  // namespace halp
