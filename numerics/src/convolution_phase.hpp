// How back ends split a strided convolution's input gradient, so as to spend no work between
// windows.
#pragma once

#include "halp/numerics/convolution.hpp"

namespace halp {

/// Along one side of the image: the input pixels `phase`, `phase + stride` and so on. The same taps
/// of the window reach all of them, each from consecutive output pixels.
struct Phase {
  /// Output pixels are counted from `border` before the first.
  Phase(const Convolution& convolution, std::size_t side, std::size_t phase, std::size_t border) {
    const auto& [images, outputs, kernel, stride, padding] = convolution;
    pixels = (side - phase + stride - 1) / stride;
    first_tap = (phase + padding) % stride;
    taps = (kernel + stride - 1 - first_tap) / stride;
    first_output = border + (phase + padding) / stride;
  }

  std::size_t pixels;
  std::size_t first_tap;
  std::size_t taps;
  std::size_t first_output;  // Whence the first tap reaches the first pixel; later taps, before it.
};

}  // namespace halp
