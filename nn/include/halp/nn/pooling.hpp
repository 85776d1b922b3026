/// \file
/// Pooling over square windows that do not overlap.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// The greatest of each window. At a tie, the gradient goes to the first.
class MaxPool final : public Layer {
 public:
  /// Windows of `window` by `window` pixels.
  MaxPool(std::string name, std::size_t window) : Layer(std::move(name)), window_(window) {}

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  std::size_t window_;
  Shape images_;
  Value places_;
};

/// The mean of each window.
class AveragePool final : public Layer {
 public:
  /// Windows of `window` by `window` pixels.
  AveragePool(std::string name, std::size_t window) : Layer(std::move(name)), window_(window) {}

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  std::size_t window_;
  Shape images_;
};

}  // namespace halp
