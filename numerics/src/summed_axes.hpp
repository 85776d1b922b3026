// The axes of its two factors along which a product's sums run.
#pragma once

#include <array>

#include "halp/numerics/backend.hpp"

namespace halp {

/// For matrices, or with `count` for stacks of so many.
inline std::array<BlockLayout, 2> summed_axes(std::size_t m, std::size_t n, std::size_t k,
                                              Transposes transposes, std::size_t count = 1) {
  const auto axis = [&](std::size_t other, bool down) {
    return down ? BlockLayout{count, k, other} : BlockLayout{count * other, k, 1};
  };
  return {axis(m, transposes.a), axis(n, !transposes.b)};
}

/// For a convolution: the input's channels for the output, the output's channels for the input's
/// gradient, and the images for the weights' gradient.
inline std::array<BlockLayout, 2> summed_axes(const Shape& a, const Shape& b,
                                              ConvolutionProduct product) {
  if (product == ConvolutionProduct::output) return {along_rows(a), {b[0] * b[1], b[2], b[3]}};
  if (product == ConvolutionProduct::input_gradient) return {along_rows(a), along_rows(b)};
  return {{{1, a[0], a.size() / a[0]}, {1, b[0], b.size() / b[0]}}};
}

/// The length of the longest sum of a product.
inline std::size_t most_terms(const Convolution& convolution, ConvolutionProduct product) {
  const auto& [images, outputs, kernel, stride, padding] = convolution;
  if (product == ConvolutionProduct::output) return kernel * kernel * images[3];
  if (product == ConvolutionProduct::weight_gradient) return convolution.result().rows();
  const std::size_t taps = (kernel + stride - 1) / stride;
  return taps * taps * outputs;
}

}  // namespace halp
