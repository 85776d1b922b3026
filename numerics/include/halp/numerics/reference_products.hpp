/// \file
/// The terms of each element of a convolution's products, in order, for the reference back end.
#pragma once

#include <optional>

#include "halp/numerics/convolution.hpp"

namespace halp::detail {

/// The place of an element of `shape`, unless its row or column lies outside.
inline std::optional<std::size_t> place(const Shape& shape, std::size_t image, std::size_t row,
                                        std::size_t column, std::size_t channel) {
  // A negative row or column has wrapped round to a huge one.
  if (row >= shape[1] || column >= shape[2]) return std::nullopt;
  return ((image * shape[1] + row) * shape[2] + column) * shape[3] + channel;
}

/// The four coordinates of an element.
inline std::array<std::size_t, 4> coordinates(const Shape& shape, std::size_t element) {
  return {element / shape[3] / shape[2] / shape[1], element / shape[3] / shape[2] % shape[1],
          element / shape[3] % shape[2], element % shape[3]};
}

/// Calls `term(in_a, in_b)` for each term of one element of a product. `in_a` is empty where the
/// term falls in the padding.
template <class Term>
void for_each_term(const Convolution& convolution, ConvolutionProduct product, std::size_t element,
                   const Term& term) {
  const auto& [x, outputs, kernel, stride, padding] = convolution;
  const Shape y = convolution.result();
  const Shape w = convolution.weights();
  if (product == ConvolutionProduct::output) {
    const auto [n, row, column, o] = coordinates(y, element);
    for (std::size_t i = o; i < w.size(); i += outputs) {
      const auto [ky, kx, c, same] = coordinates(w, i);
      term(place(x, n, row * stride + ky - padding, column * stride + kx - padding, c), i);
    }
  } else if (product == ConvolutionProduct::weight_gradient) {
    const auto [ky, kx, c, o] = coordinates(w, element);
    for (std::size_t i = o; i < y.size(); i += outputs) {
      const auto [n, row, column, same] = coordinates(y, i);
      term(place(x, n, row * stride + ky - padding, column * stride + kx - padding, c), i);
    }
  } else {
    const auto [n, row, column, c] = coordinates(x, element);
    for (std::size_t ky = (row + padding) % stride; ky < kernel; ky += stride) {
      for (std::size_t kx = (column + padding) % stride; kx < kernel; kx += stride) {
        for (std::size_t o = 0; o < outputs; ++o) {
          term(place(y, n, (row + padding - ky) / stride, (column + padding - kx) / stride, o),
               ((ky * kernel + kx) * x[3] + c) * outputs + o);
        }
      }
    }
  }
}

}  // namespace halp::detail
