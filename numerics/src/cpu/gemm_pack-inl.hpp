// Copies of parts of a GEMM's factors, laid out for its kernels. This is compiled once for each
// instruction set.
#if defined(HALP_GEMM_PACK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALP_GEMM_PACK_INL
#undef HALP_GEMM_PACK_INL
#else
#define HALP_GEMM_PACK_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/gemm_methods-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {

/// A block's length along k. A group of a and a panel of b then take about one L1 cache.
constexpr std::size_t block_depth = 256;

/// Copies rows that each lie in one piece.
template <class T, class Source>
HWY_INLINE void copy_rows(const Source* in, const std::size_t* starts, std::size_t height,
                          std::size_t width, T* HWY_RESTRICT out, std::size_t stride) {
  if constexpr (std::is_same_v<T, Source>) {
    // The last vector of a row overlaps the one before, instead of leaving a tail.
    const auto by_vectors = [&](auto d) HWY_ATTR {
      const std::size_t last = width - hn::Lanes(d);
      for (std::size_t i = 0; i < height; ++i, out += stride) {
        const T* row = in + starts[i];
        for (std::size_t j = 0; j < last; j += hn::Lanes(d)) {
          hn::StoreU(hn::LoadU(d, row + j), d, out + j);
        }
        hn::StoreU(hn::LoadU(d, row + last), d, out + last);
      }
    };
    if (width >= lanes<T>) return by_vectors(Tag<T>());
    if (width * sizeof(T) >= 16) return by_vectors(hn::CappedTag<T, 16 / sizeof(T)>());
  } else if constexpr (sizeof(T) > sizeof(Source)) {
    if (width >= lanes<T>) {
      const Tag<T> d;
      const hn::Rebind<Source, Tag<T>> narrow;
      const std::size_t last = width - lanes<T>;
      for (std::size_t i = 0; i < height; ++i, out += stride) {
        const Source* row = in + starts[i];
        for (std::size_t j = 0; j < last; j += lanes<T>) {
          hn::StoreU(hn::PromoteTo(d, hn::LoadU(narrow, row + j)), d, out + j);
        }
        hn::StoreU(hn::PromoteTo(d, hn::LoadU(narrow, row + last)), d, out + last);
      }
      return;
    }
  }
  for (std::size_t j = 0; j < width; ++j) {
    for (std::size_t i = 0; i < height; ++i)
      out[i * stride + j] = static_cast<T>(in[starts[i] + j]);
  }
}

/// std::copy_n would call memmove, which costs more than these few elements do.
template <class T>
HWY_INLINE void copy_short(const T* from, std::size_t size, T* to) {
  const std::size_t start = 0;
  copy_rows(from, &start, 1, size, to, 0);
}

#if HWY_TARGET != HWY_SCALAR
/// Copies columns from `j` on, a vector of `D` at a time, and returns the first that is left.
/// Square blocks of 16 bytes a side are transposed in registers, and a wide vector holds two of
/// them.
template <class D, class T>
HWY_INLINE std::size_t transpose_columns(const T* in, const std::size_t* starts, std::size_t j,
                                         std::size_t height, std::size_t width, T* HWY_RESTRICT out,
                                         std::size_t stride) {
  constexpr std::size_t side = 16 / sizeof(T);
  const D d;
  const hn::Full128<T> block;
  for (; height >= side && j + hn::Lanes(d) <= width; j += hn::Lanes(d)) {
    std::array<const T*, hn::MaxLanes(d)> from;
    for (std::size_t c = 0; c < from.size(); ++c) from[c] = in + starts[j + c];
    for (std::size_t next = 0; next < height; next += side) {
      const std::size_t i = std::min(next, height - side);
      const auto column = [&](std::size_t c) HWY_ATTR {
        if constexpr (hn::MaxLanes(D()) == side) {
          return hn::LoadU(block, from[c] + i);
        } else {
          return hn::Combine(d, hn::LoadU(block, from[c + side] + i),
                             hn::LoadU(block, from[c] + i));
        }
      };
      const auto store = [&](std::size_t r, auto a, auto b) HWY_ATTR {
        hn::StoreU(hn::InterleaveLower(d, a, b), d, out + (i + r) * stride + j);
        hn::StoreU(hn::InterleaveUpper(d, a, b), d, out + (i + r + 1) * stride + j);
      };
      if constexpr (side == 2) {
        store(0, column(0), column(1));
      } else {
        const auto c0 = column(0), c1 = column(1), c2 = column(2), c3 = column(3);
        store(0, hn::InterleaveLower(d, c0, c2), hn::InterleaveLower(d, c1, c3));
        store(2, hn::InterleaveUpper(d, c0, c2), hn::InterleaveUpper(d, c1, c3));
      }
    }
  }
  return j;
}
#endif

/// Copies columns that each lie in one piece.
template <class T, class Source>
HWY_INLINE void copy_columns(const Source* in, const std::size_t* starts, std::size_t height,
                             std::size_t width, T* HWY_RESTRICT out, std::size_t stride) {
  std::size_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (std::is_same_v<T, Source>) {
    using Wide = hn::CappedTag<T, 32 / sizeof(T)>;
    j = transpose_columns<Wide>(in, starts, j, height, width, out, stride);
    j = transpose_columns<hn::Full128<T>>(in, starts, j, height, width, out, stride);
  }
#endif
  for (; j < width; ++j) {
    const Source* column = in + starts[j];
#pragma GCC unroll 4
    for (std::size_t i = 0; i < height; ++i) out[i * stride + j] = static_cast<T>(column[i]);
  }
}

/// Copies part of a matrix to `out`, converted, with `stride` elements from one row to the next.
/// The part is at most `block_depth` long each way.
template <class T, class Source>
HWY_NOINLINE void pack_from(const Source* in, const Matrix& matrix, Span rows, Span columns, T* out,
                            std::size_t stride) {
  const bool by_rows = matrix.columns.stride == 1;
  const auto [along, extent] =
      by_rows ? std::pair(matrix.columns, columns) : std::pair(matrix.rows, rows);
  const auto [across, count] =
      by_rows ? std::pair(matrix.rows, rows) : std::pair(matrix.columns, columns);
  std::array<std::size_t, block_depth> starts;
  for (std::size_t i = 0; i < count.size(); ++i) starts[i] = across[count.begin + i];
  for (std::size_t begin = extent.begin; begin < extent.end;) {
    const std::size_t end = along.run_end(begin, extent.end);
    const std::size_t done = begin - extent.begin;
    if (by_rows) {
      copy_rows(in + along[begin], starts.data(), count.size(), end - begin, out + done, stride);
    } else {
      copy_columns(in + along[begin], starts.data(), end - begin, count.size(), out + done * stride,
                   stride);
    }
    begin = end;
  }
}

template <class T>
void pack(const Matrix& matrix, Span rows, Span columns, T* out, std::size_t stride) {
  with_elements(matrix.elements,
                [&](const auto* in) { pack_from(in, matrix, rows, columns, out, stride); });
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
