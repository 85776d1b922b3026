// Convolutions on the CPU.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "cpu/emulate.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

/// Runs each product of a convolution as a GEMM that finds the windows where they lie, through
/// tables of offsets, so that no window is ever copied out.
class Convolver {
 public:
  explicit Convolver(ThreadPool& pool) : pool_(pool) {}

  /// With Quads, the geometry counts their words along the axis that is summed.
  void run(const Convolution& convolution, ConvolutionProduct product, const Factors& factors,
           const Tensor& out);

 private:
  /// One of three nested loops: a count, and a step in elements, which may be negative.
  struct Loop {
    std::size_t count;
    std::ptrdiff_t step;
    auto operator<=>(const Loop&) const = default;  // NOLINT(modernize-use-nullptr): no pointer.
  };

  /// Images with a border of zeros.
  struct Bordered {
    Elements elements;
    std::ptrdiff_t image, row, pixel;  // Steps, in elements.
  };

  template <class T>
  void from_windows(const Convolution& convolution, ConvolutionProduct product,
                    const Factors& factors, T* out);
  template <class T>
  void input_gradient(const Convolution& convolution, const Factors& factors, T* out);

  /// For the left factor, which has this shape.
  Bordered add_border(const Factors& factors, const Shape& shape, std::size_t border);
  /// The offsets that three nested loops visit, from `start`.
  Axis axis(std::size_t start, const std::array<Loop, 3>& loops);

  ThreadPool& pool_;
  Buffer bordered_;
  std::map<std::pair<std::size_t, std::array<Loop, 3>>, std::vector<std::size_t>> tables_;
};

}  // namespace halp::cpu
