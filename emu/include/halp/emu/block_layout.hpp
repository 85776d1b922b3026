/// \file
/// Which elements of an array share a block format's scales.
#pragma once

#include <cstddef>

#include "halp/emu/format.hpp"

namespace halp {

/// An array seen as [outer, length, inner], with blocks along the middle axis. If the block size
/// does not divide `length`, the last block of each line is short.
struct BlockLayout {
  std::size_t outer = 1;   ///< The product of the dimensions before the axis.
  std::size_t length = 0;  ///< The axis.
  std::size_t inner = 1;   ///< The product of those after it: the stride of a block's elements.

  /// The number of elements.
  HALP_HOST_DEVICE constexpr std::size_t size() const { return outer * length * inner; }
  /// The blocks in one line along the axis.
  HALP_HOST_DEVICE constexpr std::size_t blocks_per_line(const Format& format) const {
    const auto block = static_cast<std::size_t>(format.blocks.size);
    return (length + block - 1) / block;
  }
  /// The number of blocks. They are counted as the elements of [outer, blocks_per_line(), inner].
  HALP_HOST_DEVICE constexpr std::size_t block_count(const Format& format) const {
    return outer * blocks_per_line(format) * inner;
  }

  /// The elements of one block: `first + i·inner`, for i below `count`.
  struct Block {
    std::size_t first;  ///< The index of the first.
    std::size_t count;  ///< How many there are.
  };
  /// The block with this number.
  HALP_HOST_DEVICE constexpr Block block(std::size_t number, const Format& format) const {
    const auto full = static_cast<std::size_t>(format.blocks.size);
    const std::size_t line = number / inner / blocks_per_line(format);
    const std::size_t start = number / inner % blocks_per_line(format) * full;
    return {(line * length + start) * inner + number % inner,
            length - start < full ? length - start : full};
  }

  /// Layouts are equal when all their fields are.
  constexpr bool operator==(const BlockLayout&) const = default;
};

}  // namespace halp
