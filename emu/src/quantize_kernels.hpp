// The dispatched kernels behind quantize_array.hpp. They trust their arguments.
#pragma once

#include "halp/emu/hadamard.hpp"
#include "halp/emu/quantize.hpp"

namespace halp::detail {

/// The elements that are rounded at a time. With their scales they stay in the L1 cache.
inline constexpr std::size_t quantize_strip = 1024;

/// One array of a call, cut into *pieces*: whole tiles side by side, or strips of its only tile.
struct ArrayJob {
  const QuantizeCall& call;
  TileLayout layout;  ///< Of this array alone.
  std::size_t array;
  double factor;
  double measure;           ///< Of the only tile, if there is but one.
  std::size_t piece_tiles;  ///< The most tiles in a piece, up to quantize_strip. 0 for strips.

  std::size_t pieces_across() const { return (layout.across() + piece_tiles - 1) / piece_tiles; }
  std::size_t pieces() const {
    if (piece_tiles == 0) return (layout.size() + quantize_strip - 1) / quantize_strip;
    return layout.matrices * layout.down() * pieces_across();
  }
};

/// Rounds some pieces, and returns their tally if the call keeps one.
QuantizeTally quantize_pieces(const ArrayJob& job, std::size_t begin, std::size_t end);

/// greatest_magnitude(), of the elements from `begin` to `end`.
double greatest_of(const void* values, bool wide, std::size_t begin, std::size_t end, Skip skip);

/// Transforms some of the array's slabs: its parts of [Hadamard::size, inner] elements.
void transform_slabs(const TransformCall& call, std::size_t begin, std::size_t end);

}  // namespace halp::detail
