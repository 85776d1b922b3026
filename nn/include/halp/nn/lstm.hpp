/// \file
/// The LSTM layer.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// One LSTM layer from a zero state: [steps, sequences, inputs] to [steps, sequences, hidden].
///
/// Sequences of different lengths may be padded at their ends, with the target -1. The loss masks
/// those places, and as the state flows only forward, they reach no other output and no gradient.
/// Or they may be packed, by pack_sequences(), and then no work is spent past their ends.
class Lstm final : public Layer {
 public:
  /// Adds `name.weight_ih`, `name.bias_ih`, `name.weight_hh` and `name.bias_hh`, laid out as in
  /// PyTorch: the rows of the gates i, f, g and o in turn.
  Lstm(const std::string& name, Parameters& parameters, std::size_t inputs, std::size_t hidden);

 private:
  /// What one step leaves for its backward pass.
  struct Cell {
    Value i, f, g, o, tanh_c, c_before;
  };

  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;
  void find_widths(const Pass& pass, const Shape& input);
  /// The gradient at all steps' gates, before their nonlinearities.
  Value gate_gradients(Pass& pass, const Value& dy);

  std::size_t hidden_;
  Slot input_weight_;
  Slot input_bias_;
  Slot hidden_weight_;
  Slot hidden_bias_;
  Value x_;
  std::vector<std::size_t> widths_;  // The sequences that each step has.
  std::vector<Value> h_before_;      // For each step but the first.
  std::vector<Cell> cells_;
  std::vector<Value> steps_;  // One value for each step, on their way to being joined.
};

}  // namespace halp
