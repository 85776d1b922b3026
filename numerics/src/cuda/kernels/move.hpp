// Copies, pooling and concatenation. A thread takes a pack of a row of the result.
#pragma once

#include "cuda/kernels/access.hpp"

namespace halp::cuda {

/// Gives `to` the scale of `from`, and calls `visit(zero, row, column, count)` for each pack of a
/// matrix. The zero is of a type that holds the elements.
template <class Block, class Visit>
HALP_KERNEL_CODE void move_packs(const Block& block, const View& from, const View& to, Index rows,
                                 Index length, const Visit& visit) {
  set_scale(block, to, scale_of(from));
  in_registers(to.carrier == Carrier::f64, [&](auto zero) {
    block.each([&](Index thread) {
      share_packs(block, thread, rows, length,
                  [&](Index row, Index column, Index count) { visit(zero, row, column, count); });
    });
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const CopyRows& call, const Block& block) {
  move_packs(block, call.from, call.to, call.from_rows.count(), call.length,
             [&](auto zero, Index row, Index column, Index count) {
               store(load<decltype(zero)>(call.from, call.from_rows[row] + column, count), call.to,
                     call.to_rows[row] + column, count);
             });
}

/// Some channels of one pixel of the smaller images.
template <class T>
HALP_KERNEL_CODE void pool(const Pool& call, Index pixel, Index channel, Index count) {
  const Index window = call.window;
  const Index across = call.width / window;
  const Index down = call.height / window;
  const Index top = pixel / across / down * call.height + pixel / across % down * window;
  const Index corner = top * call.width + pixel % across * window;
  Pack<T> result = load<T>(call.from, corner * call.channels + channel, count);
  Pack<float> places{};
  for (Index place = 1; place < window * window; ++place) {
    const Index at = corner + place / window * call.width + place % window;
    const Pack<T> next = load<T>(call.from, at * call.channels + channel, count);
    for (Index i = 0; i < lanes; ++i) {
      if (call.kind == Move::sum_pool) {
        result.lane[i] += next.lane[i];
      } else if (next.lane[i] > result.lane[i]) {
        result.lane[i] = next.lane[i];
        places.lane[i] = static_cast<float>(place);
      }
    }
  }
  const Index to = pixel * call.channels + channel;
  store(result, call.to, to, count);
  if (call.kind == Move::max_pool) store(places, call.places, to, count);
}

/// Some channels of one pixel of the larger images.
template <class T>
HALP_KERNEL_CODE void unpool(const Pool& call, Index pixel, Index channel, Index count) {
  const Index window = call.window;
  const Index across = call.width / window;
  const Index down = call.height / window;
  const Index x = pixel % call.width;
  const Index y = pixel / call.width % call.height;
  Pack<T> result{};
  if (x / window < across && y / window < down) {
    const Index row = pixel / call.width / call.height * down + y / window;
    const Index from = (row * across + x / window) * call.channels + channel;
    result = load<T>(call.from, from, count);
    if (call.kind == Move::unpool) {
      const Pack<float> places = load<float>(call.places, from, count);
      const auto place = static_cast<float>(y % window * window + x % window);
      for (Index i = 0; i < lanes; ++i)
        result.lane[i] = places.lane[i] == place ? result.lane[i] : 0;
    }
  }
  store(result, call.to, pixel * call.channels + channel, count);
}

template <class Block>
HALP_KERNEL_CODE void run(const Pool& call, const Block& block) {
  const bool shrinks = call.kind == Move::max_pool || call.kind == Move::sum_pool;
  const Index side = shrinks ? call.window : 1;
  move_packs(block, call.from, call.to, call.images * (call.height / side) * (call.width / side),
             call.channels, [&](auto zero, Index pixel, Index channel, Index count) {
               if (shrinks) return pool<decltype(zero)>(call, pixel, channel, count);
               unpool<decltype(zero)>(call, pixel, channel, count);
             });
}

template <class T, class Block>
HALP_KERNEL_CODE void survey(const Join& call, const Join::Part& part, const Block& block) {
  block.each([&](Index thread) {
    bool zeros = true;
    share_packs(block, thread, 1, call.rows * part.width, [&](Index, Index place, Index count) {
      const Pack<T> values = load<T>(part.view, place, count);
      for (const T x : values.lane) zeros = zeros && x == 0;
    });
    block.raise(call.common_scale, zeros ? 0 : scale_of(part.view) + scale_bias);
  });
}

template <class T, class Block>
HALP_KERNEL_CODE void join(const Join& call, const Join::Part& part, int scale,
                           const Block& block) {
  const int shift = scale_of(part.view) - scale;
  const auto factor = static_cast<T>(std::ldexp(1.0, shift < 0 ? shift : 0));
  block.each([&](Index thread) {
    share_packs(block, thread, call.rows, part.width, [&](Index row, Index column, Index count) {
      Pack<T> values = load<T>(part.view, row * part.width + column, count);
      for (T& x : values.lane) x *= factor;
      store(values, call.to, row * call.width + part.column + column, count);
    });
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const Join& call, const Block& block) {
  const Cell biased = call.survey || call.common_scale == nullptr ? 0 : *call.common_scale;
  const int scale = biased == 0 ? 0 : static_cast<int>(biased) - scale_bias;
  set_scale(block, call.to, scale);
  in_registers(call.to.carrier == Carrier::f64, [&](auto zero) {
    for (Index i = 0; i < call.count; ++i) {
      if (call.survey) {
        survey<decltype(zero)>(call, call.parts()[i], block);
      } else {
        join<decltype(zero)>(call, call.parts()[i], scale, block);
      }
    }
  });
}

}  // namespace halp::cuda
