/// \file
/// The geometry of a two-dimensional convolution, and its three products.
#pragma once

#include <cstdint>

#include "halp/numerics/shape.hpp"

namespace halp {

/// A cross-correlation of images [count, height, width, channels] with weights [kernel, kernel,
/// channels, outputs], as PyTorch's `conv2d` computes it in another layout.
struct Convolution {
  Shape images;             ///< The input's shape.
  std::size_t outputs = 1;  ///< The output's channels.
  std::size_t kernel = 1;   ///< The side of the window.
  std::size_t stride = 1;   ///< The pixels from one window to the next.
  std::size_t padding = 0;  ///< The zeros on each side of the input.

  /// The weights' shape.
  Shape weights() const { return {kernel, kernel, images[3], outputs}; }
  /// The output's shape. \throws InputError if the window does not fit.
  Shape result() const;
};

/// A convolution relates an input x, weights w and an output y. Each product takes two of them, or
/// their gradients, and gives the third. Its sums run in the order named, padding included.
enum class ConvolutionProduct : std::uint8_t {
  output,           ///< y from x and w, over the window's rows, its columns and the channels.
  input_gradient,   ///< dx from dy and w, over the window's rows, its columns and the outputs.
  weight_gradient,  ///< dw from x and dy, over the images, their rows and their columns.
};

/// The shape of a product. \throws InputError if the factors are not those of the convolution.
Shape product_shape(const Shape& a, const Shape& b, const Convolution& convolution,
                    ConvolutionProduct product);

}  // namespace halp
