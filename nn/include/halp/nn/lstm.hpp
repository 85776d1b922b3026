/// \file
/// The LSTM layer.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// One LSTM layer from a zero state: [steps, sequences, inputs] to [steps, sequences, hidden].
///
/// Sequences of different lengths are padded at their ends, with the target -1. The loss masks
/// those places, and as the state flows only forward, they reach no other output and no gradient.
class Lstm final : public Layer {
 public:
  /// Adds `name.weight_ih`, `name.bias_ih`, `name.weight_hh` and `name.bias_hh`, laid out as in
  /// PyTorch: the rows of the gates i, f, g and o in turn.
  Lstm(const std::string& name, Parameters& parameters, std::size_t inputs, std::size_t hidden);

 private:
  /// What one step leaves for its backward pass.
  struct Cell {
    Value i, f, g, o, c, tanh_c;
  };

  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;
  /// The gradient at all steps' gates, before their nonlinearities.
  Value gate_gradients(Pass& pass, const Value& dy);

  std::size_t hidden_;
  Slot input_weight_;
  Slot input_bias_;
  Slot hidden_weight_;
  Slot hidden_bias_;
  Value x_;
  Value h_;
  std::vector<Cell> cells_;
  std::vector<Value> steps_;  // One value for each step, on their way to being joined.
};

}  // namespace halp
