/// \file
/// Layers that apply one function to each element.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// An element-wise function and its derivative.
struct ActivationFunction {
  Kernel output;          ///< From x to y.
  Kernel input_gradient;  ///< From x and dy to dx.
};

/// The usual activation functions.
namespace activations {
const ActivationFunction& relu();     ///< max(x, 0), with a slope of 0 at 0.
const ActivationFunction& sigmoid();  ///< 1 / (1 + e^-x).
const ActivationFunction& tanh();     ///< The hyperbolic tangent.
}  // namespace activations

/// y = f(x), element by element.
class Activation final : public Layer {
 public:
  /// `function` must outlive the layer.
  Activation(std::string name, const ActivationFunction& function)
      : Layer(std::move(name)), function_(function) {}

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  const ActivationFunction& function_;
  Value x_;
};

}  // namespace halp
