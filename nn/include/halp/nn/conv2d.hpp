/// \file
/// The convolutional layer.
#pragma once

#include "halp/nn/layer.hpp"

namespace halp {

/// The settings of a Conv2d.
struct Conv2dOptions {
  std::size_t channels;     ///< Of the input.
  std::size_t outputs;      ///< The channels of the output.
  std::size_t kernel;       ///< The side of the window.
  std::size_t stride = 1;   ///< The pixels from one window to the next.
  std::size_t padding = 0;  ///< The zeros on each side of the input.
  bool bias = true;         ///< Whether a bias is added.
};

/// A convolution of images [count, height, width, channels].
class Conv2d final : public Layer {
 public:
  /// Adds `name.weight`, of shape [kernel, kernel, channels, outputs], and perhaps `name.bias`.
  Conv2d(const std::string& name, Parameters& parameters, const Conv2dOptions& options);

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  Convolution convolution_;
  Slot weight_;
  std::optional<Slot> bias_;
  Value x_;
};

}  // namespace halp
