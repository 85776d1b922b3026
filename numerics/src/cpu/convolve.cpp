#include "cpu/convolve.hpp"

#include <algorithm>

#include "convolution_phase.hpp"

namespace halp::cpu {
namespace {

std::ptrdiff_t step(std::size_t elements) { return static_cast<std::ptrdiff_t>(elements); }

}  // namespace

void Convolver::run(const Convolution& convolution, ConvolutionProduct product,
                    const Factors& factors, const Tensor& out) {
  with_elements(out, [&](auto* sums) {
    if (product == ConvolutionProduct::input_gradient) {
      input_gradient(convolution, factors, sums);
    } else {
      from_windows(convolution, product, factors, sums);
    }
  });
}

// With X the matrix that has a row for each window: y = X·w, and dw = Xᵀ·dy.
template <class T>
void Convolver::from_windows(const Convolution& convolution, ConvolutionProduct product,
                             const Factors& factors, T* out) {
  const auto& [images, outputs, kernel, stride, padding] = convolution;
  const Shape result = convolution.result();
  const Bordered x = add_border(factors, images, padding);
  const Axis windows = axis(0, {{{result[0], x.image},
                                 {result[1], x.row * step(stride)},
                                 {result[2], x.pixel * step(stride)}}});
  const Axis taps = axis(0, {{{kernel, x.row}, {kernel, x.pixel}, {images[3], 1}}});
  const std::size_t count = result.rows();
  const std::size_t size = kernel * kernel * images[3];
  const Matrix b{factors.b, {outputs}, {1}};
  Product<T> sums =
      product == ConvolutionProduct::output
          ? Product<T>{{x.elements, windows, taps}, b, out, {outputs}, count, outputs, size}
          : Product<T>{{x.elements, taps, windows}, b, out, {outputs}, size, outputs, count};
  sums.quads = factors.quads;
  multiply(sums, factors.emulation, pool_);
}

// One product for each phase of the stride, so that no work is spent between the windows.
template <class T>
void Convolver::input_gradient(const Convolution& convolution, const Factors& factors, T* out) {
  const auto& [images, outputs, kernel, stride, padding] = convolution;
  const std::size_t channels = images[3];
  // No pixel is reached from further outside the output than this.
  const std::size_t border =
      (kernel - 1 - std::min(padding, kernel - 1) + 2 * (stride - 1)) / stride;
  const Bordered dy = add_border(factors, convolution.result(), border);
  if (kernel < stride) std::fill_n(out, images.size(), T{0});
  for (std::size_t y = 0; y < std::min(stride, images[1]); ++y) {
    for (std::size_t x = 0; x < std::min(stride, images[2]); ++x) {
      const Phase down(convolution, images[1], y, border);
      const Phase across(convolution, images[2], x, border);
      if (down.taps == 0 || across.taps == 0) continue;
      const std::size_t tap = channels * outputs;
      const Matrix a{
          dy.elements,
          axis(0, {{{images[0], dy.image}, {down.pixels, dy.row}, {across.pixels, dy.pixel}}}),
          axis(down.first_output * static_cast<std::size_t>(dy.row) + across.first_output * outputs,
               {{{down.taps, -dy.row}, {across.taps, -dy.pixel}, {outputs, 1}}})};
      const Matrix b{factors.b,
                     axis((down.first_tap * kernel + across.first_tap) * tap,
                          {{{down.taps, step(stride * kernel * tap)},
                            {across.taps, step(stride * tap)},
                            {outputs, 1}}}),
                     {outputs}};
      const Axis pixels =
          axis((y * images[2] + x) * channels, {{{images[0], step(images.size() / images[0])},
                                                 {down.pixels, step(stride * images[2] * channels)},
                                                 {across.pixels, step(stride * channels)}}});
      multiply(Product<T>{a, b, out, pixels, images[0] * down.pixels * across.pixels, channels,
                          down.taps * across.taps * outputs, 1, factors.quads},
               factors.emulation, pool_);
    }
  }
}

Convolver::Bordered Convolver::add_border(const Factors& factors, const Shape& shape,
                                          std::size_t border) {
  const std::size_t inner = shape[2] * shape[3];
  const std::size_t margin = border * shape[3];
  const std::size_t row = inner + 2 * margin;
  const std::size_t image = row * (shape[1] + 2 * border);
  Bordered result{factors.a, step(image), step(row), step(shape[3])};
  if (border == 0) return result;
  with_elements(factors.a, [&]<class T>(const T* from) {
    const T zero = factors.quads != nullptr ? factors.quads->zeros() : 0;
    T* const copy = bordered_.reserve<T>(shape[0] * image);
    result.elements.first = copy;
    pool_.split(shape[0], pool_.worthwhile(shape[0] * image / 2), 0,
                [&](std::size_t begin, std::size_t end, void* /*scratch*/) {
                  for (std::size_t i = begin; i < end; ++i) {
                    T* to = std::fill_n(copy + i * image, border * row, zero);
                    for (std::size_t y = 0; y < shape[1]; ++y) {
                      to = std::fill_n(to, margin, zero);
                      to = std::copy_n(from + (i * shape[1] + y) * inner, inner, to);
                      to = std::fill_n(to, margin, zero);
                    }
                    std::fill_n(to, border * row, zero);
                  }
                });
  });
  return result;
}

Axis Convolver::axis(std::size_t start, const std::array<Loop, 3>& loops) {
  std::vector<std::size_t>& table = tables_[{start, loops}];
  if (table.empty()) {
    table.push_back(start);
    for (const auto& [count, distance] : loops) {
      std::vector<std::size_t> finer;
      finer.reserve(table.size() * count);
      for (const std::size_t offset : table) {
        for (std::size_t i = 0; i < count; ++i) {
          finer.push_back(static_cast<std::size_t>(step(offset) + step(i) * distance));
        }
      }
      table = std::move(finer);
    }
  }
  return {static_cast<std::size_t>(loops[2].step), table.data()};
}

}  // namespace halp::cpu
