#include "halp/nn/lstm.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "halp/emu/error.hpp"
#include "kernels.hpp"

namespace halp {
namespace {

/// The first `count` rows: those of the sequences that go on.
Value first_rows(Pass& pass, const Value& x, std::size_t count) {
  return count == x.shape().rows() ? x : pass.slice(x, 0, count);
}

Value one_above_other(Pass& pass, const Value& upper, const Value& lower) {
  return pass.concatenate(std::array{upper, lower},
                          {upper.shape().rows() + lower.shape().rows(), upper.shape().columns()});
}

Value zeros(Pass& pass, const Shape& shape) {
  return pass.constant(shape, [&] { return pass.engine().zeros(shape, pass.precision()); });
}

}  // namespace

Lstm::Lstm(const std::string& name, Parameters& parameters, std::size_t inputs, std::size_t hidden)
    : Layer(name), hidden_(hidden) {
  const auto add = [&](const char* suffix, const Shape& shape, std::size_t fan_in) {
    return parameters.add(name + suffix, shape, parameters.fan_in_uniform(shape.size(), fan_in),
                          {.keys = {name + suffix + "_l0"}});
  };
  input_weight_ = add(".weight_ih", {4 * hidden, inputs}, inputs);
  input_bias_ = add(".bias_ih", {4 * hidden}, inputs);
  hidden_weight_ = add(".weight_hh", {4 * hidden, hidden}, hidden);
  hidden_bias_ = add(".bias_hh", {4 * hidden}, hidden);
}

void Lstm::find_widths(const Pass& pass, const Shape& input) {
  if (input.rank() != 3) {
    throw InputError(
        fmt::format("{} takes [steps, sequences, inputs], not {}", name(), input.text()));
  }
  widths_.assign(pass.widths().begin(), pass.widths().end());
  if (widths_.empty()) widths_.assign(input[0], input[1]);
  if (!std::is_sorted(widths_.rbegin(), widths_.rend()) ||
      std::accumulate(widths_.begin(), widths_.end(), std::size_t{0}) != input.rows()) {
    throw InputError(
        fmt::format("the widths of packed sequences must never rise, and must add up to the {} "
                    "rows that {} was given",
                    input.rows(), name()));
  }
}

Value Lstm::output(Pass& pass, const Value& x) {
  // c = f·c_before + i·g, h = o·tanh c
  const Kernel& cell = Kernel::once([](auto zi, auto zf, auto zg, auto zo, auto c_before) {
    const auto i = sigmoid(zi), f = sigmoid(zf), g = tanh(zg), o = sigmoid(zo);
    const auto c = f * c_before + i * g;
    return std::array{i, f, g, o, c, tanh(c), o * tanh(c)};
  });
  find_widths(pass, x.shape());
  x_ = x;
  cells_.clear();
  steps_.clear();
  h_before_.clear();

  // z = x·W_ihᵀ + b_ih + b_hh + h_before·W_hhᵀ. All but the last term is known for all steps at
  // once.
  const Value bias =
      pass.map(kernels::add(), {pass.parameter(input_bias_), pass.parameter(hidden_bias_)});
  const Value from_inputs = pass.matmul(x, pass.parameter(input_weight_), {.b = true}, bias);
  Value c_before;
  for (std::size_t t = 0, first = 0; t < widths_.size(); first += widths_[t++]) {
    const std::size_t width = widths_[t];
    Value z = pass.slice(from_inputs, first, width);
    if (t > 0) {
      h_before_.push_back(first_rows(pass, steps_.back(), width));
      c_before = first_rows(pass, c_before, width);
      z = pass.matmul(h_before_.back(), pass.parameter(hidden_weight_), {.b = true}, z);
    }
    const Value gates =
        pass.swap_axes(z.reshaped({width, 4, hidden_})).reshaped({4 * width, hidden_});
    const auto gate = [&](std::size_t which) { return pass.slice(gates, which * width, width); };
    const auto [i, f, g, o, c, tanh_c, h] =
        pass.map<7>(cell, {gate(0), gate(1), gate(2), gate(3), t > 0 ? Argument(c_before) : 0.0});
    cells_.push_back({i, f, g, o, tanh_c, std::exchange(c_before, c)});
    steps_.push_back(h);
  }
  return pass.concatenate(steps_, x.shape().with(2, hidden_));
}

Value Lstm::gate_gradients(Pass& pass, const Value& dy) {
  const Kernel& cell = Kernel::once(
      [](auto dh, auto dc_after, auto i, auto f, auto g, auto o, auto tanh_c, auto c_before) {
        const auto dc = dc_after + dh * o * (1 - tanh_c * tanh_c);
        return std::array{dc * g * (i * (1 - i)), dc * c_before * (f * (1 - f)),
                          dc * i * (1 - g * g), dh * tanh_c * (o * (1 - o)), dc * f};
      });
  const std::size_t rows = dy.shape().rows();
  const Value from_outputs = dy.reshaped({rows, hidden_});
  Value dc;
  for (std::size_t t = widths_.size(), first = rows; t-- > 0;) {
    const std::size_t width = widths_[t];
    const std::size_t going_on = dc ? widths_[t + 1] : width;
    first -= width;
    // dh = dy + dz_after·W_hh, where there is a step after.
    Value dh = pass.slice(from_outputs, first, going_on);
    if (dc) dh = pass.matmul(steps_[t + 1], pass.parameter(hidden_weight_), {}, dh);
    if (const std::size_t ending = width - going_on; ending > 0) {
      dh = one_above_other(pass, dh, pass.slice(from_outputs, first + going_on, ending));
      dc = one_above_other(pass, dc, zeros(pass, {ending, hidden_}));
    }
    const auto& [i, f, g, o, tanh_c, c_before] = cells_[t];
    const auto results = pass.map<5>(
        cell, {dh, dc ? Argument(dc) : 0.0, i, f, g, o, tanh_c, t > 0 ? Argument(c_before) : 0.0});
    steps_[t] = pass.concatenate(std::span(results).first(4), {width, 4 * hidden_}, width);
    dc = results[4];
  }
  return pass.concatenate(steps_, {rows, 4 * hidden_});
}

Value Lstm::input_gradient(Pass& pass, const Value& dy) {
  const Value dz = gate_gradients(pass, dy);
  const Value x = std::exchange(x_, {});
  cells_.clear();
  steps_.clear();

  // dW_ih = dzᵀ·x, dW_hh = dzᵀ·h_before, db = Σ dz, dx = dz·W_ih
  pass.add_gradient(input_weight_, pass.matmul(dz, x, {.a = true}));
  Value hidden_gradient;
  if (const std::size_t later = dz.shape().rows() - widths_[0]; later > 0) {
    pass.enter(name(), Role::activation);
    const Value h = pass.concatenate(h_before_, {later, hidden_});
    h_before_.clear();
    pass.enter(name(), Role::gradient);
    hidden_gradient = pass.matmul(pass.slice(dz, widths_[0], later), h, {.a = true});
  }
  pass.add_gradient(hidden_weight_, hidden_gradient);
  const Value bias_gradient = pass.map(kernels::sum_rows(), {dz});
  pass.add_gradient(input_bias_, bias_gradient);
  pass.add_gradient(hidden_bias_, bias_gradient);
  return x.moves() ? pass.matmul(dz, pass.parameter(input_weight_)).reshaped(x.shape()) : Value();
}

}  // namespace halp
