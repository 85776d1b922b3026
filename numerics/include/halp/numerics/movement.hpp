/// \file
/// Operations that move, pick or add up elements without rounding them to a format. The result
/// keeps the source's scale. These bodies define them, and any back end can run them as they are.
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
HALP_INLINE void pool_image(const MovePlan& plan, const T* from, T* to, Index* indices) {
  const auto [kind, items, height, width, channels, window] = plan;
  if constexpr (Kind == Move::unpool || Kind == Move::spread) {
    for (std::size_t i = 0; i < height * width * channels; ++i) to[i] = T(0);
  }
  const std::size_t across = width / window;
  for (std::size_t pixel = 0; pixel < height / window * across; ++pixel) {
    for (std::size_t place = 0; place < window * window; ++place) {
      const std::size_t y = pixel / across * window + place / window;
      const std::size_t x = pixel % across * window + place % window;
      for (std::size_t c = 0; c < channels; ++c) {
        const std::size_t large = (y * width + x) * channels + c;
        const std::size_t small = pixel * channels + c;
        if constexpr (Kind == Move::max_pool) {
          if (place == 0 || from[large] > to[small]) {
            to[small] = from[large];
            indices[small] = static_cast<Index>(place);
          }
        } else if constexpr (Kind == Move::sum_pool) {
          to[small] = place == 0 ? from[large] : T(to[small] + from[large]);
        } else if (Kind == Move::spread || indices[small] == static_cast<Index>(place)) {
          to[large] = from[small];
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
