// The fast twin of Hadamard::element: plain loops, which the compiler vectorises.
#include <algorithm>
#include <array>
#include <utility>

#include "quantize_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "hadamard_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

template <class T>
using Run = std::array<T, Hadamard::max_size>;

/// The sums of neighbours, and then their differences. Done log2(n) times, it is the transform.
template <class T>
HWY_INLINE void pair_up(const T* HWY_RESTRICT from, T* HWY_RESTRICT sums,
                        T* HWY_RESTRICT differences, std::size_t pairs) {
  for (std::size_t i = 0; i < pairs; ++i) {
    sums[i] = from[2 * i] + from[2 * i + 1];
    differences[i] = from[2 * i] - from[2 * i + 1];
  }
}

template <class T>
void transform_row(const T* in, T* out, const Run<T>& weights, std::size_t size) {
  alignas(64) std::array<Run<T>, 2> stages;
  T* from = stages[0].data();
  T* to = stages[1].data();
  for (std::size_t i = 0; i < size; ++i) from[i] = in[i] * weights[i];
  for (std::size_t n = size; n > 2; n /= 2) {
    pair_up(from, to, to + size / 2, size / 2);
    std::swap(from, to);
  }
  pair_up(from, out, out + size / 2, size / 2);
}

/// Transforms the columns of `size` rows, a few at a time so that they stay in the L1 cache.
template <class T>
void transform_columns(const T* in, T* out, const Run<T>& weights, std::size_t size,
                       std::size_t stride) {
  constexpr std::size_t together = 256 / sizeof(T);
  alignas(64) std::array<std::array<T, together>, Hadamard::max_size> rows;
  for (std::size_t column = 0; column < stride; column += together) {
    const std::size_t width = std::min(together, stride - column);
    for (std::size_t i = 0; i < size; ++i) {
      for (std::size_t j = 0; j < width; ++j) rows[i][j] = in[i * stride + column + j] * weights[i];
      std::fill(rows[i].begin() + width, rows[i].end(), 0);
    }
    for (std::size_t apart = 1; apart < size; apart *= 2) {
      for (std::size_t i = 0; i < size; ++i) {
        if ((i & apart) != 0) continue;
        T* HWY_RESTRICT upper = rows[i].data();
        T* HWY_RESTRICT lower = rows[i + apart].data();
        for (std::size_t j = 0; j < together; ++j) {
          lower[j] = std::exchange(upper[j], upper[j] + lower[j]) - lower[j];
        }
      }
    }
    for (std::size_t i = 0; i < size; ++i) {
      std::copy_n(rows[i].begin(), width, out + i * stride + column);
    }
  }
}

template <class T>
void transform_in(const TransformCall& call, std::size_t begin, std::size_t end) {
  const std::size_t size = call.hadamard.size;
  const std::size_t inner = call.layout.inner;
  alignas(64) Run<T> weights;
  for (std::size_t i = 0; i < size; ++i) weights[i] = call.hadamard.weight<T>(i);
  for (std::size_t first = begin * size * inner; first < end * size * inner;
       first += size * inner) {
    const T* in = static_cast<const T*>(call.in) + first;
    T* out = static_cast<T*>(call.out) + first;
    inner == 1 ? transform_row(in, out, weights, size)
               : transform_columns(in, out, weights, size, inner);
  }
}

}  // namespace

void transform_any(const TransformCall& call, std::size_t begin, std::size_t end) {
  call.wide ? transform_in<double>(call, begin, end) : transform_in<float>(call, begin, end);
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(transform_any);

void transform_slabs(const TransformCall& call, std::size_t begin, std::size_t end) {
  HWY_DYNAMIC_DISPATCH(transform_any)(call, begin, end);
}

}  // namespace halp::detail
#endif
