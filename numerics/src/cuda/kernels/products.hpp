// The kernels around cuBLAS, and the product that stands in its place for an emulated accumulator.
#pragma once

#include "cuda/kernels/move.hpp"

namespace halp::cuda {

/// The pixel that a tap of a window reads. One before the first wraps round to a huge number.
HALP_KERNEL_CODE Index pixel_at(const Unfold::Side& side, Index window, Index tap) {
  return static_cast<Index>(side.origin + static_cast<int>(window) * side.stride +
                            static_cast<int>(tap) * side.direction);
}

template <class Block>
HALP_KERNEL_CODE void run(const Unfold& call, const Block& block) {
  const Unfold::Side& down = call.down;
  const Unfold::Side& across = call.across;
  const Index taps = down.taps * across.taps;
  move_packs(block, call.from, call.to, call.images * down.windows * across.windows * taps,
             call.channels, [&](auto zero, Index row, Index channel, Index count) {
               const Index window = row / taps;
               const Index tap = row % taps;
               const Index line = window / across.windows;
               const Index y = pixel_at(down, line % down.windows, tap / across.taps);
               const Index x = pixel_at(across, window % across.windows, tap % across.taps);
               Pack<decltype(zero)> values{};
               if (y < down.pixels && x < across.pixels) {
                 const Index pixel = (line / down.windows * down.pixels + y) * across.pixels + x;
                 values = load<decltype(zero)>(call.from, pixel * call.channels + channel, count);
               }
               store(values, call.to, window * call.stride + tap * call.channels + channel, count);
             });
}

template <class Block>
HALP_KERNEL_CODE void run(const AddScales& call, const Block& block) {
  set_scale(block, call.out, scale_of(call.a) + scale_of(call.b));
}

template <class Block>
HALP_KERNEL_CODE void run(const Accumulate& call, const Block& block) {
  block.each([&](Index thread) {
    share_items(block, thread, call.m * call.n, [&](Index item) {
      const Index i = item / call.n;
      const Index j = item % call.n;
      const auto a = [&](std::size_t term) {
        const auto p = static_cast<Index>(term);
        return load<double>(call.a, call.transposes.a ? p * call.m + i : i * call.k + p);
      };
      const auto b = [&](std::size_t term) {
        const auto p = static_cast<Index>(term);
        return load<double>(call.b, call.transposes.b ? j * call.k + p : p * call.n + j);
      };
      const Index place = call.out_rows[i] + j;
      const double sum = dot_product(call.plan, call.k, a, b, 0, call.random, place);
      store(Pack<double>{{sum}}, call.out, place, 1);
    });
  });
}

}  // namespace halp::cuda
