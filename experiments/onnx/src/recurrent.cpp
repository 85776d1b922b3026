// RNN, GRU and LSTM, unrolled. The inputs of all steps are multiplied by their weights at once.
#include <algorithm>

#include "call.hpp"

namespace halp::onnx {
namespace {

/// One direction of a node. The gates lie side by side in its weights, in ONNX's order.
class Direction {
 public:
  Direction(Call& c, std::size_t index, std::size_t hidden, std::vector<std::string> activations)
      : c_(c), index_(index), hidden_(hidden), activations_(std::move(activations)) {
    if (c.attribute("clip") != nullptr) clip_ = c.number("clip");
  }

  /// This direction's part of input i, if the node has that.
  Node own(std::size_t i) const {
    if (!c_.has(i)) return {};
    return reshape(slice(c_[i], position(0, c_[i].rank()), index_, 1), dims_with(c_[i], 0));
  }
  /// x·Wᵀ + b, with input `which` as W: 1 for the inputs', and 2 for the state's.
  std::function<Node(const Node&)> affine(std::size_t which, std::size_t first_gate,
                                          std::size_t gates) const {
    const Node weights = transpose(slice(own(which), 0, first_gate * hidden_, gates * hidden_));
    const std::size_t start = (which - 1) * c_[1].dims()[1] + first_gate * hidden_;
    const Node bias = c_.has(3) ? slice(own(3), 0, start, gates * hidden_) : Node();
    return [=](const Node& x) { return bias ? matmul(x, weights) + bias : matmul(x, weights); };
  }
  Node gate(const Node& x, std::size_t i) const {
    return slice(x, x.rank() - 1, i * hidden_, hidden_);
  }
  /// Activation i of a gate's sum.
  Node open(std::size_t i, const Node& x) const {
    return activate(i, clip_ ? min(max(x, -*clip_), *clip_) : x);
  }
  Node activate(std::size_t i, const Node& x) const {
    const std::string& name = activations_[i];
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    if (name != "Relu") refuse("the activation {} is not supported", shown(name));
    return relu(x);
  }

 private:
  Call& c_;
  std::size_t index_;
  std::size_t hidden_;
  std::vector<std::string> activations_;
  std::optional<double> clip_;
};

/// From x·Wᵀ + b and the states, which are h and for an LSTM c, to the next states.
using Cell = std::function<Nodes(const Node& x, const Nodes& states)>;

struct Kind {
  std::size_t gates;
  std::size_t states;
  std::vector<std::string> activations;
  Cell (*make)(Call& c, const Direction& d);
};

Cell plain_cell(Call& /*c*/, const Direction& d) {
  return [&d, recur = d.affine(2, 0, 1)](const Node& x, const Nodes& states) {
    return Nodes{d.open(0, x + recur(states[0]))};
  };
}

// The gates are update z, reset r and candidate n: h′ = (1 - z)·n + z·h.
Cell gru_cell(Call& c, const Direction& d) {
  const bool resets_product = c.flag("linear_before_reset");
  return [&d, resets_product, recur = d.affine(2, 0, resets_product ? 3 : 2),
          candidate = d.affine(2, 2, 1)](const Node& x, const Nodes& states) {
    const Node& h = states[0];
    const Node y = recur(h);
    const Node z = d.open(0, d.gate(x, 0) + d.gate(y, 0));
    const Node r = d.open(0, d.gate(x, 1) + d.gate(y, 1));
    const Node n = d.open(1, d.gate(x, 2) + (resets_product ? r * d.gate(y, 2) : candidate(r * h)));
    return Nodes{(1 - z) * n + z * h};
  };
}

// The gates are input i, output o, forget f and candidate g: c′ = f·c + i·g, h′ = o·tanh c′.
Cell lstm_cell(Call& c, const Direction& d) {
  if (c.flag("input_forget")) refuse("input_forget=1 is not supported");
  return [&d, recur = d.affine(2, 0, 4), peepholes = d.own(7)](const Node& x, const Nodes& states) {
    const Node sums = x + recur(states[0]);
    const auto gate = [&](std::size_t i, const Node& cell) {
      return d.open(0, peepholes ? d.gate(sums, i) + d.gate(peepholes, i) * cell : d.gate(sums, i));
    };
    const Node kept = gate(2, states[1]) * states[1];
    const Node cell = kept + gate(0, states[1]) * d.open(1, d.gate(sums, 3));
    return Nodes{gate(1, cell) * d.activate(2, cell), cell};
  };
}

/// Parts of one shape, along a new axis.
Node stack(Nodes parts, std::size_t axis) {
  for (Node& part : parts) {
    Dims dims = part.dims();
    dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), 1);
    part = reshape(part, dims);
  }
  return concatenate(parts, axis);
}

/// h at every step, and then the last states. x is [steps, sequences, gates · hidden].
Nodes unroll(const Cell& cell, const Node& x, Nodes states, bool backward) {
  const std::size_t steps = x.dims()[0];
  Nodes outputs;
  for (std::size_t i = 0; i < steps; ++i) {
    states = cell(reshape(slice(x, 0, backward ? steps - 1 - i : i, 1), dims_with(x, 0)), states);
    outputs.push_back(states[0]);
  }
  if (backward) std::ranges::reverse(outputs);
  states.insert(states.begin(), stack(outputs, 0));
  return states;
}

Outputs recurrent(Call& c, const Kind& kind) {
  const std::string way = c.text("direction", "forward");
  const std::size_t directions = way == "bidirectional" ? 2 : 1;
  const bool batch_first = c.flag("layout");
  const auto in_layout = [&](const Node& y) { return batch_first ? move_axis(y, 1, 0) : y; };
  c.attribute("hidden_size");  // The weights tell it.
  if (c[0].rank() != 3 || c[1].rank() != 3 || c[2].rank() != 3 ||
      c[2].dims() != Dims{directions, kind.gates * c[2].dims()[2], c[2].dims()[2]} ||
      c[1].dims()[1] != c[2].dims()[1] ||
      (directions == 1 && way != "forward" && way != "reverse")) {
    refuse("its weights do not fit the direction {}, or each other", shown(way));
  }
  const Node x = in_layout(c[0]);
  const Dims state{x.dims()[1], c[2].dims()[2]};
  for (const std::int64_t length : c.has(4) ? c.known_integers(4) : Integers()) {
    if (!std::cmp_equal(length, x.dims()[0]))
      refuse("sequences of several lengths are not supported");
  }
  const Attribute* named = c.attribute("activations");
  const std::size_t count = kind.activations.size();
  if (named != nullptr && named->texts.size() < directions * count) refuse("it lacks activations");

  std::vector<Nodes> results(1 + kind.states);
  for (std::size_t i = 0; i < directions; ++i) {
    std::vector<std::string> activations = kind.activations;
    if (named != nullptr) std::copy_n(&named->texts[i * count], count, activations.begin());
    const Direction d(c, i, state[1], activations);
    Nodes states;
    for (std::size_t k = 5; k < 5 + kind.states; ++k) {
      states.push_back(c.has(k) ? reshape(slice(in_layout(c[k]), 0, i, 1), state)
                                : c.filled(state, 0));
    }
    const Nodes own =
        unroll(kind.make(c, d), d.affine(1, 0, kind.gates)(x), states, i == 1 || way == "reverse");
    for (std::size_t k = 0; k < own.size(); ++k) results[k].push_back(own[k]);
  }
  const Node all = stack(results[0], 1);
  Nodes outputs{batch_first ? move_axis(all, 2, 0) : all};
  for (std::size_t k = 1; k < results.size(); ++k)
    outputs.push_back(in_layout(stack(results[k], 0)));
  return outputs;
}

}  // namespace

Operators recurrent_operators() {
  return {{"RNN",
           [](Call& c) {
             return recurrent(c, {1, 1, {"Tanh"}, plain_cell});
           },
           1},
          {"GRU",
           [](Call& c) {
             return recurrent(c, {3, 1, {"Sigmoid", "Tanh"}, gru_cell});
           },
           1},
          {"LSTM",
           [](Call& c) {
             return recurrent(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_cell});
           },
           1}};
}

}  // namespace halp::onnx
