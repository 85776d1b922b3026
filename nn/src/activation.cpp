#include "halp/nn/activation.hpp"

namespace halp {

const ActivationFunction& activations::relu() {
  return made_once([] {
    return ActivationFunction{Kernel([](auto x) { return max(x, 0); }),
                              Kernel([](auto x, auto dy) { return select(x > 0, dy, 0); })};
  });
}

// σ′(x) = σ(x)·σ(-x), which unlike σ·(1 - σ) does not cancel.
const ActivationFunction& activations::sigmoid() {
  return made_once([] {
    return ActivationFunction{
        Kernel([](auto x) { return halp::sigmoid(x); }),
        Kernel([](auto x, auto dy) { return dy * halp::sigmoid(x) * halp::sigmoid(-x); })};
  });
}

// tanh′(x) = 4σ′(2x)
const ActivationFunction& activations::tanh() {
  return made_once([] {
    return ActivationFunction{Kernel([](auto x) { return halp::tanh(x); }),
                              Kernel([](auto x, auto dy) {
                                return 4 * dy * halp::sigmoid(2 * x) * halp::sigmoid(-2 * x);
                              })};
  });
}

Value Activation::output(Pass& pass, const Value& x) {
  x_ = x;
  return pass.map(function_.output, {x});
}

Value Activation::input_gradient(Pass& pass, const Value& dy) {
  const Value x = std::exchange(x_, {});
  return x.moves() ? pass.map(function_.input_gradient, {x, dy}) : Value();
}

}  // namespace halp
