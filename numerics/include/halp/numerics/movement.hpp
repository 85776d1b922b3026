/// \file
/// Operations that move, pick or add up elements without rounding them to a format. The result
/// keeps the source's scale. Every back end runs these same bodies.
#pragma once

#include <cstddef>
#include <cstdint>

#include "halp/emu/portability.hpp"

namespace halp {

/// The kinds of movement. Pooling takes images [count, height, width, channels] and windows that do
/// not overlap; pixels that no whole window covers are left out.
enum class Move : std::uint8_t {
  max_pool,     ///< The first greatest in each window. Its place in the window goes to the indices.
  sum_pool,     ///< The sum of each window, row by row.
  unpool,       ///< Each element to the place in its window that the indices give; elsewhere zero.
  spread,       ///< Each element to every place in its window.
  gather,       ///< For each index, that row.
  scatter_add,  ///< Each row added, in turn, to the row of its index; from zero.
  swap_axes,    ///< [a, b, c] to [b, a, c].
};

/// The sizes of a movement. Its work falls into `items` parts that write to different places.
struct MovePlan {
  Move kind;           ///< What to do.
  std::size_t items;   ///< Images, indices to gather, 1 to scatter, or a.
  std::size_t height;  ///< Of the larger images; the indices to scatter; or b.
  std::size_t width;   ///< Of the larger images; or the rows to scatter to.
  std::size_t length;  ///< The channels; the length of a row; or c.
  std::size_t window;  ///< The side of a window.
};

/// \cond
namespace detail {

/// The pooling moves, on one image.
template <Move Kind, class T, class Index>
HALP_INLINE void pool_image(const MovePlan& plan, const T* __restrict from, T* __restrict to,
                            Index* __restrict indices) {
  const auto [kind, items, height, width, channels, window] = plan;
  constexpr bool shrinks = Kind == Move::max_pool || Kind == Move::sum_pool;
  if (!shrinks && (height % window != 0 || width % window != 0)) {
    for (std::size_t i = 0; i < height * width * channels; ++i) to[i] = T(0);
  }
  const std::size_t across = width / window;
  for (std::size_t y = 0; y < height / window * window; ++y) {
    for (std::size_t kx = 0; kx < window; ++kx) {
      const auto place = static_cast<Index>(y % window * window + kx);
      const bool first = y % window == 0 && kx == 0;
      std::size_t large = (y * width + kx) * channels;
      std::size_t small = y / window * across * channels;
      for (std::size_t x = 0; x < across; ++x, large += window * channels, small += channels) {
        for (std::size_t c = 0; c < channels; ++c) {
          if constexpr (Kind == Move::max_pool) {
            const T candidate = from[large + c];
            const T best = first ? candidate : to[small + c];
            const Index chosen = first ? place : indices[small + c];
            to[small + c] = candidate > best ? candidate : best;
            indices[small + c] = candidate > best ? place : chosen;
          } else if constexpr (Kind == Move::sum_pool) {
            to[small + c] = first ? from[large + c] : T(to[small + c] + from[large + c]);
          } else if constexpr (Kind == Move::unpool) {
            const T value = from[small + c];
            to[large + c] = indices[small + c] == place ? value : T(0);
          } else {
            to[large + c] = from[small + c];
          }
        }
      }
    }
  }
}

}  // namespace detail
/// \endcond

/// Does one item of a movement. The indices must be in range.
template <class T, class Index>
HALP_INLINE void move_item(const MovePlan& plan, std::size_t item, const T* from, T* to,
                           Index* indices) {
  const auto [kind, items, height, width, length, window] = plan;
  const std::size_t large = item * height * width * length;
  const std::size_t small = item * (height / window) * (width / window) * length;
  switch (kind) {
    case Move::max_pool:
      return detail::pool_image<Move::max_pool>(plan, from + large, to + small, indices + small);
    case Move::sum_pool:
      return detail::pool_image<Move::sum_pool>(plan, from + large, to + small, indices);
    case Move::unpool:
      return detail::pool_image<Move::unpool>(plan, from + small, to + large, indices + small);
    case Move::spread:
      return detail::pool_image<Move::spread>(plan, from + small, to + large, indices);
    case Move::gather:
      from += static_cast<std::size_t>(indices[item]) * length;
      for (std::size_t i = 0; i < length; ++i) to[item * length + i] = from[i];
      return;
    case Move::scatter_add:
      for (std::size_t i = 0; i < width * length; ++i) to[i] = T(0);
      for (std::size_t row = 0; row < height; ++row) {
        T* sum = to + static_cast<std::size_t>(indices[row]) * length;
        for (std::size_t i = 0; i < length; ++i) sum[i] += from[row * length + i];
      }
      return;
    case Move::swap_axes:
      for (std::size_t b = 0; b < height; ++b) {
        for (std::size_t i = 0; i < length; ++i) {
          to[(b * items + item) * length + i] = from[(item * height + b) * length + i];
        }
      }
      return;
  }
}

}  // namespace halp
