// What becomes of a program's results once all their elements are known: sums and scales.
#pragma once

#include "cuda/kernels/access.hpp"

namespace halp::cuda {

template <class Block>
HALP_KERNEL_CODE void run(const Settle& call, const Block& block) {
  const bool wide = call.wide == nullptr || *call.wide != 0;
  const auto largest = std::bit_cast<double>(block.read(call.largest));
  const int scale = call.store.to.scale != nullptr ? scale_within(largest, call.top, wide) : 0;
  set_scale(block, call.store.to, scale);
  in_registers(wide, [&](auto zero) {
    using T = decltype(zero);
    const auto factor = static_cast<T>(detail::pow2(-scale));
    block.each([&](Index thread) {
      bool finite = true;
      share_packs(block, thread, 1, call.size, [&](Index, Index place, Index count) {
        Pack<T> values = load<T>(static_cast<const T*>(call.staged) + place, count);
        for (T& x : values.lane) x *= factor;
        finite = round_and_store(values, call.store, place, count) && finite;
      });
      if (call.store.overflow != nullptr) {
        block.raise(call.store.overflow, finite ? 0 : call.store.key);
      }
    });
  });
}

/// fold_rows(), with the additions of each round side by side.
template <class Block>
HALP_KERNEL_CODE void fold(const Block& block, double* rows, Index count, Index width) {
  for (; count > 1; count -= count / 2) {
    const double* second = rows + std::size_t{count - count / 2} * width;
    block.each([&](Index thread) {
      for (Index i = thread; i < count / 2 * width; i += block.threads()) rows[i] += second[i];
    });
  }
}

template <class Block>
HALP_KERNEL_CODE void run(const SumBands& call, const Block& block) {
  auto* const places = reinterpret_cast<double*>(memory_of(block, call.places));
  const View staged{const_cast<void*>(call.staged), nullptr,
                    *call.wide != 0 ? Carrier::f64 : Carrier::f32};
  const Index width = call.reduction == Reduction::columns ? call.columns : 1;
  for (Index band = block.index(); band < ceil_div(call.size, call.band); band += block.count()) {
    const Index first = band * call.band;
    const Index end = first + lesser(call.band, call.size - first);
    block.each([&](Index thread) {
      for (Index place = thread * lanes; place < call.tile; place += block.threads() * lanes) {
        const Index count = lesser(lanes, call.tile - place);
        Pack<double> sums{};
        for (Index at = first + place; at < end; at += call.tile) {
          const Pack<double> terms = load<double>(staged, at, lesser(count, end - at));
          for (Index i = 0; i < lanes; ++i) {
            const double x = terms.lane[i];
            sums.lane[i] += call.reduction == Reduction::total_squares ? x * x : x;
          }
        }
        store(sums, places + place, count);
      }
    });
    fold(block, places, call.tile / call.columns, call.columns);
    if (call.reduction != Reduction::columns) fold(block, places, call.columns, 1);
    block.each([&](Index thread) {
      for (Index i = thread; i < width; i += block.threads()) {
        call.sums[std::size_t{band} * width + i] = places[i];
      }
    });
  }
}

template <class Block>
HALP_KERNEL_CODE void run(const AddBands& call, const Block& block) {
  const Index width = call.settle.size;
  block.each([&](Index thread) {
    Cell largest = 0;
    share_items(block, thread, width, [&](Index column) {
      double sum = 0;
      for (Index band = 0; band < call.bands; ++band) sum += call.sums[band * width + column];
      call.sums[column] = sum;
      largest = greater(largest, magnitude_bits(sum));
    });
    block.raise(call.settle.largest, largest);
  });
  run(call.settle, block);
}

template <class Block>
HALP_KERNEL_CODE void run(const Collect& call, const Block& block) {
  block.each([&](Index thread) {
    share_items(block, thread, call.count, [&](Index i) {
      call.to[i] = std::ldexp(load<double>(call.from[i], 0), scale_of(call.from[i]));
    });
  });
}

}  // namespace halp::cuda
