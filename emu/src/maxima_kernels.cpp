// The greatest magnitudes from which block scales are chosen.
#include <algorithm>
#include <bit>
#include <limits>

#include "ranks.hpp"
#include "round_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "maxima_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "round_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

template <class T>
HWY_INLINE auto load_ranks(const T* from) {
  return hn::BitCast(Ints<T>(), hn::Abs(hn::LoadU(Floats<T>(), from)));
}

/// The greatest magnitude of `count` elements, in every lane. Nothing from `end` on is read.
template <class T>
HWY_INLINE Vec<T> largest_of(const T* from, std::size_t count, const T* end) {
  const Ints<T> d;
  const std::size_t lanes = hn::Lanes(d);
  auto top = hn::Zero(d);
  if (count >= lanes) {
    top = load_ranks(from + count - lanes);
    for (std::size_t i = 0; i + lanes < count; i += lanes) top = hn::Max(top, load_ranks(from + i));
  } else if (static_cast<std::size_t>(end - from) >= lanes) {
    top = hn::IfThenElseZero(hn::FirstN(d, count), load_ranks(from));
  } else {
    for (std::size_t i = 0; i < count; ++i) top = hn::Max(top, hn::Set(d, rank_of(from[i])));
  }
  return hn::BitCast(Floats<T>(), hn::MaxOfLanes(d, top));
}

template <class T>
void rows_of(const T* in, T* largest, std::size_t rows, std::size_t length, std::size_t block) {
  const Floats<T> d;
  const std::size_t size = rows * length;
  for (std::size_t row = 0; row < size; row += length) {
    for (std::size_t first = row; first < row + length; first += block) {
      const std::size_t count = std::min(block, row + length - first);
      const auto top = largest_of(in + first, count, in + size);
      for (std::size_t i = 0; i < count; i += hn::Lanes(d)) hn::StoreU(top, d, largest + first + i);
    }
  }
}

template <class T>
void columns_of(const T* in, T* largest, std::size_t rows, std::size_t columns,
                std::size_t stride) {
  const Ints<T> d;
  const std::size_t lanes = hn::Lanes(d);
  if (columns < lanes) {
    for (std::size_t column = 0; column < columns; ++column) {
      Rank<T> top = 0;
      for (std::size_t i = 0; i < rows; ++i) top = std::max(top, rank_of(in[i * stride + column]));
      largest[column] = std::bit_cast<T>(top);
    }
    return;
  }
  for (std::size_t next = 0; next < columns; next += lanes) {
    const std::size_t column = std::min(next, columns - lanes);
    auto top = hn::Zero(d);
    for (std::size_t i = 0; i < rows; ++i) top = hn::Max(top, load_ranks(in + i * stride + column));
    hn::StoreU(hn::BitCast(Floats<T>(), top), Floats<T>(), largest + column);
  }
}

template <class T>
double finite_of(const T* in, std::size_t size) {
  const Ints<T> d;
  const Rank<T> infinity = rank_of(std::numeric_limits<T>::infinity());
  auto tops = hn::Zero(d);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
    const auto ranks = load_ranks(in + i);
    tops = hn::Max(tops, hn::IfThenElseZero(hn::Lt(ranks, hn::Set(d, infinity)), ranks));
  }
  Rank<T> top = hn::GetLane(hn::MaxOfLanes(d, tops));
  for (; i < size; ++i) top = rank_of(in[i]) < infinity ? std::max(top, rank_of(in[i])) : top;
  return std::bit_cast<T>(top);
}

}  // namespace

void float_rows(const float* in, float* largest, std::size_t rows, std::size_t length,
                std::size_t block) {
  rows_of(in, largest, rows, length, block);
}
void double_rows(const double* in, double* largest, std::size_t rows, std::size_t length,
                 std::size_t block) {
  rows_of(in, largest, rows, length, block);
}
void float_columns(const float* in, float* largest, std::size_t rows, std::size_t columns,
                   std::size_t stride) {
  columns_of(in, largest, rows, columns, stride);
}
void double_columns(const double* in, double* largest, std::size_t rows, std::size_t columns,
                    std::size_t stride) {
  columns_of(in, largest, rows, columns, stride);
}
double finite_floats(const float* in, std::size_t size) { return finite_of(in, size); }
double finite_doubles(const double* in, std::size_t size) { return finite_of(in, size); }

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(float_rows);
HWY_EXPORT(double_rows);
HWY_EXPORT(float_columns);
HWY_EXPORT(double_columns);
HWY_EXPORT(finite_floats);
HWY_EXPORT(finite_doubles);

void row_maxima(const float* in, float* largest, std::size_t rows, std::size_t length,
                std::size_t block) {
  HWY_DYNAMIC_DISPATCH(float_rows)(in, largest, rows, length, block);
}
void row_maxima(const double* in, double* largest, std::size_t rows, std::size_t length,
                std::size_t block) {
  HWY_DYNAMIC_DISPATCH(double_rows)(in, largest, rows, length, block);
}
void column_maxima(const float* in, float* largest, std::size_t rows, std::size_t columns,
                   std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(float_columns)(in, largest, rows, columns, stride);
}
void column_maxima(const double* in, double* largest, std::size_t rows, std::size_t columns,
                   std::size_t stride) {
  HWY_DYNAMIC_DISPATCH(double_columns)(in, largest, rows, columns, stride);
}
double finite_maximum(const float* in, std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(finite_floats)(in, size);
}
double finite_maximum(const double* in, std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(finite_doubles)(in, size);
}

}  // namespace halp::detail
#endif
