// The innermost loops of the GEMM, which keep a tile of sums in registers. This is compiled once
// for each instruction set.
#if defined(HALP_GEMM_KERNELS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALP_GEMM_KERNELS_INL
#undef HALP_GEMM_KERNELS_INL
#else
#define HALP_GEMM_KERNELS_INL
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/gemm_methods-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {

// Plain arrays, fully unrolled, are what the compiler keeps in registers.
// NOLINTBEGIN(modernize-avoid-c-arrays)

/// The vectors across a full panel of b. Six rows of two fill 12 of 16 registers with sums, and six
/// of four 24 of 32.
constexpr std::size_t panel_vectors = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_SSE4 ? 2 : 4;
constexpr std::size_t max_vectors = std::max<std::size_t>(panel_vectors, 3);

/// The most rows that leave registers for b and a. Eight sums hide the latency of two FMA units.
template <class Method>
constexpr std::size_t max_rows(std::size_t vectors) {
  if (vectors == 1) return 8;
  return vectors <= panel_vectors ? Method::panel_rows : 4 - (Method::exact ? 1 : 0);
}

/// The operands of a kernel. For each of its rows i and its columns j, and for p from 0 to
/// depth - 1 in turn, it does c[i][j] += a[i][a_steps[p]] · b[p·b_stride + j].
template <class T>
struct Tile {
  const T* const* a;  // Past `rows`, a kernel may read more, and drops their sums.
  const std::size_t* a_steps;
  const T* b;
  std::size_t b_stride;
  T* const* c;
  std::size_t rows;
  std::size_t depth;
  bool from_zero;   // Whether the sums start here, rather than from what c holds.
  const T* starts;  // For Quads: what the integer sums of each column start from,
  T unit;           // and what 1 is worth.
};

template <class Method, class D, class T>
HWY_INLINE auto first_sum(D d, const Tile<T>& tile, const T* c, const T* starts,
                          std::size_t column = 0) {
  if constexpr (Method::exact) {
    return Method::sum_of(hn::LoadU(d, starts + column));
  } else {
    return tile.from_zero ? hn::Zero(d) : hn::LoadU(d, c + column);
  }
}

template <class Method, class D, class Sum, class T>
HWY_INLINE void store_sum(D d, const Tile<T>& tile, Sum sum, T* c) {
  if constexpr (Method::exact) {
    const auto before = tile.from_zero ? hn::Zero(d) : hn::LoadU(d, c);
    hn::StoreU(hn::MulAdd(hn::ConvertTo(d, Method::total(sum)), hn::Set(d, tile.unit), before), d,
               c);
  } else {
    hn::StoreU(sum, d, c);
  }
}

template <class Method, class T, std::size_t Rows, std::size_t Vectors>
HWY_NOINLINE void kernel(const Tile<T>& tile) {
  const Tag<T> d;
  decltype(first_sum<Method>(d, tile, tile.b, tile.b)) sums[Rows][Vectors];
  const T* a[Rows];
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Rows; ++i) {
    a[i] = tile.a[i];
    if constexpr (Method::exact) hwy::Prefetch(tile.c[i]);
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) {
      sums[i][v] = first_sum<Method>(d, tile, tile.c[i], tile.starts, v * lanes<T>);
    }
  }
  const T* b = tile.b;
  const std::size_t b_stride = tile.b_stride;
  const std::size_t* const end = tile.a_steps + tile.depth;
#pragma GCC unroll 2
  for (const std::size_t* step = tile.a_steps; step != end; ++step, b += b_stride) {
    hn::Vec<Tag<T>> row[Vectors];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v) row[v] = hn::LoadU(d, b + v * lanes<T>);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Rows; ++i) {
      const auto x = hn::Set(d, a[i][*step]);
#pragma GCC unroll 4
      for (std::size_t v = 0; v < Vectors; ++v) sums[i][v] = Method::add(sums[i][v], x, row[v]);
    }
  }
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Rows; ++i) {
    if (Method::exact && i == tile.rows) break;
    T* const c = tile.c[i];
#pragma GCC unroll 4
    for (std::size_t v = 0; v < Vectors; ++v)
      store_sum<Method>(d, tile, sums[i][v], c + v * lanes<T>);
  }
}

/// Whether a panel of so many columns goes to ten_columns().
template <class T>
constexpr bool is_ten(std::size_t columns) {
  return sizeof(T) == 4 && lanes<T> >= 8 && (columns == 9 || columns == 10);
}

#if HWY_MAX_BYTES >= 32
/// Eight rows by ten columns, which is a classifier's last layer, with no lane idle: four rows
/// share one vector for their last two columns. It writes all eight rows.
template <class Method>
HWY_NOINLINE void ten_columns(const Tile<float>& tile) {
  const hn::FixedTag<float, 8> d;
  const hn::FixedTag<double, 4> pairs;
  const auto last_two = [pairs, d](const float* row) HWY_ATTR {
    double two = 0;
    hwy::CopyBytes<sizeof(two)>(row + 8, &two);
    return hn::BitCast(d, hn::Set(pairs, two));
  };
  float ends[16];
  float end_starts[8]{};
  if constexpr (Method::exact) hn::StoreU(last_two(tile.starts), d, end_starts);
  decltype(first_sum<Method>(d, tile, ends, ends)) sums[10];
  const float* a[8];
#pragma GCC unroll 8
  for (std::size_t i = 0; i < 8; ++i) {
    a[i] = tile.a[i];
    sums[i] = first_sum<Method>(d, tile, tile.c[i], tile.starts);
    hwy::CopyBytes<2 * sizeof(float)>(tile.c[i] + 8, ends + 2 * i);
  }
  sums[8] = first_sum<Method>(d, tile, ends, end_starts);
  sums[9] = first_sum<Method>(d, tile, ends + 8, end_starts);
  const float* b = tile.b;
  const std::size_t b_stride = tile.b_stride;
  const std::size_t* const end = tile.a_steps + tile.depth;
  for (const std::size_t* step = tile.a_steps; step != end; ++step, b += b_stride) {
    const auto first_eight = hn::LoadU(d, b);
    const auto rest = last_two(b);
    const auto two_rows = [&](std::size_t i) HWY_ATTR {
      const auto even = hn::Set(d, a[i][*step]);
      sums[i] = Method::add(sums[i], even, first_eight);
      const auto odd = hn::Set(d, a[i + 1][*step]);
      sums[i + 1] = Method::add(sums[i + 1], odd, first_eight);
      return hn::OddEven(hn::BitCast(pairs, odd), hn::BitCast(pairs, even));
    };
#pragma GCC unroll 2
    for (std::size_t half = 0; half < 2; ++half) {
      const auto lower = two_rows(4 * half);
      const auto four = hn::ConcatUpperLower(pairs, two_rows(4 * half + 2), lower);
      sums[8 + half] = Method::add(sums[8 + half], hn::BitCast(d, four), rest);
    }
  }
  store_sum<Method>(d, tile, sums[8], ends);
  store_sum<Method>(d, tile, sums[9], ends + 8);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < 8; ++i) {
    store_sum<Method>(d, tile, sums[i], tile.c[i]);
    hwy::CopyBytes<2 * sizeof(float)>(ends + 2 * i, tile.c[i] + 8);
  }
}
#endif

// NOLINTEND(modernize-avoid-c-arrays)

/// Chains have a kernel for each height. Integers make do with the tallest, as there are several
/// methods to compile.
template <class Method, class T, std::size_t... I>
auto kernel_for(std::size_t rows, std::size_t vectors, std::index_sequence<I...> /*shapes*/) {
  static constexpr std::array<void (*)(const Tile<T>&), sizeof...(I)> kernels{
      &kernel<Method, T, std::min(Method::exact ? 8 : I % 8 + 1, max_rows<Method>(I / 8 + 1)),
              I / 8 + 1>...};
  return kernels[(vectors - 1) * 8 + rows - 1];
}

/// Runs a tile of any height, and of up to `max_vectors` across.
template <class Method, class T>
void run_tile(const Tile<T>& whole, std::size_t columns) {
  const std::size_t vectors = ceil_div(columns, lanes<T>);
  const std::size_t height = is_ten<T>(columns) ? 8 : max_rows<Method>(vectors);
  const std::size_t count = ceil_div(whole.rows, height);
  Tile<T> tile = whole;
  for (std::size_t left = count; left > 0; --left, tile.a += tile.rows, tile.c += tile.rows) {
    const std::size_t rest = whole.rows - static_cast<std::size_t>(tile.a - whole.a);
    tile.rows = Method::exact || is_ten<T>(columns) ? std::min(height, rest) : ceil_div(rest, left);
#if HWY_MAX_BYTES >= 32
    if constexpr (sizeof(T) == 4) {
      if (is_ten<T>(columns)) {
        ten_columns<Method>(tile);
        continue;
      }
    }
#endif
    kernel_for<Method, T>(tile.rows, vectors, std::make_index_sequence<8 * max_vectors>())(tile);
  }
}

/// Finds Tile::starts, which take away again what Quads::offset adds to the sums.
template <class Method>
void find_starts(const Tile<float>& tile, std::size_t columns, float offsets, float* starts) {
  const Tag<float> d;
  const auto a = hn::Set(d, offsets);
  for (std::size_t j = 0; j < columns; j += lanes<float>) {
    const auto zero = Method::sum_of(hn::Zero(d));
    auto sum = zero;
    for (std::size_t p = 0; p < tile.depth; ++p) {
      sum = Method::add(sum, a, hn::LoadU(d, tile.b + p * tile.b_stride + j));
    }
    hn::StoreU(hn::BitCast(d, hn::Sub(zero, sum)), d, starts + j);
  }
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
