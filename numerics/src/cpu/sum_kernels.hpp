// The SIMD kernels of emulated accumulators. Each takes a tile of sums some terms further.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/gemm.hpp"
#include "cpu/sum_grid.hpp"
#include "halp/emu/accumulate.hpp"

namespace halp::cpu {

/// Part of a product, with packed copies of its factors.
///
/// A step costs ten or more instructions, beside which loading and storing a sum is free. So sums
/// stay in the L1 cache, not in registers, and one kernel serves every shape.
template <class T>
struct SumTile {
  /// The sums and their keys take half an L1 cache, and packing costs under 5% of the work.
  static constexpr std::size_t max_rows = 48;
  static constexpr std::size_t max_columns = 256 / sizeof(T);
  /// Whole blocks of every tensor core.
  static constexpr std::size_t max_depth = 128;
  /// The padding keeps the rows of `a` out of each other's cache sets.
  static constexpr std::size_t a_stride = max_depth + 64 / sizeof(T);
  /// Kernels work on this many rows at once, and on whole vectors. Zeros fill the factors out.
  static constexpr std::size_t row_multiple = 4;
  static constexpr std::size_t column_multiple = 64 / sizeof(T);

  template <class U>
  using PerSum = std::array<U, max_rows * max_columns>;
  using Left = std::array<T, max_rows * a_stride>;
  using Right = std::array<T, max_depth * max_columns>;

  Left a;                      ///< Entry (i, p) is at i·a_stride + p.
  Right b;                     ///< Entry (p, j) is at p·max_columns + j.
  PerSum<T> sums;              ///< Entry (i, j) is at i·max_columns + j.
  PerSum<std::uint32_t> keys;  ///< TermBits::key, in stochastic modes.
  PerSum<double> totals;       ///< Of the chunks so far.
  std::size_t rows;            ///< A multiple of `row_multiple`.
  std::size_t columns;         ///< A multiple of `column_multiple`.
};

/// A tile with room for the factors' exponents, as powers of two.
struct CoreTile : SumTile<double> {
  alignas(64) Left a_binades;
  Right b_binades;
};

/// Some terms, to be added one by one.
struct Steps {
  const Grid& grid;
  bool fused;
  const RandomStream& random;
  std::size_t offset;  ///< The number, in the whole sum, of the tile's first term.
  Span terms;          ///< Counted within the tile.
};

/// Whether the CPU has the instructions for add_terms, add_chunk and add_blocks.
bool has_sum_kernels();
/// Whether add_terms has a fused multiply-add.
bool sum_kernels_fuse();

/// The extent of an array's numbers.
Extent measure(Elements elements, std::size_t size);

/// Adds products to the sums, rounding after each.
void add_terms(SumTile<float>& tile, const Steps& steps);
void add_terms(SumTile<double>& tile, const Steps& steps);

/// Adds the sums, which lie on the grid `inner`, to the totals, which lie on `outer`.
void add_chunk(SumTile<float>& tile, const Grid& inner, const Grid& outer, TermBits bits);
void add_chunk(SumTile<double>& tile, const Grid& inner, const Grid& outer, TermBits bits);

/// Adds some of the tile's products to the sums, as the plan's tensor core does.
void add_blocks(CoreTile& tile, const AccumulationPlan& plan, Span terms);

}  // namespace halp::cpu
