// What becomes of a program's results once all their elements are known: sums and scales.
#pragma once

#include "cuda/kernels/access.hpp"

namespace halp::cuda {

template <class Block>
HALP_KERNEL_CODE void run(const Settle& call, const Block& block) {
  const bool wide = call.wide == nullptr || block.read(call.wide) != 0;
  const auto largest = std::bit_cast<double>(block.read(call.largest));
  const int scale = call.store.to.scale != nullptr ? scale_within(largest, call.top, wide) : 0;
  set_scale(block, call.store.to, scale);
  in_registers(wide, [&](auto zero) {
    using T = decltype(zero);
    const auto factor = static_cast<T>(detail::pow2(-scale));
    block.each([&](Index thread) {
      bool finite = true;
      const auto count = [&](Index place) {
        return place < call.size ? lesser(lanes, call.size - place) : 0;
      };
      const auto fetch = [&](Index place) {
        return load<T>(static_cast<const T*>(call.staged) + lesser(place, call.size), count(place));
      };
      const auto put = [&](Pack<T> values, Index place) {
        if (count(place) == 0) return;
        for (T& x : values.lane) x *= factor;
        finite = round_and_store(values, call.store, place, count(place)) && finite;
      };
      // Two packs at a time, so that a thread waits for both at once.
      const Index step = block.count() * block.threads() * lanes;
      for (Index place = (block.index() * block.threads() + thread) * lanes; place < call.size;
           place += 2 * step) {
        const Pack<T> first = fetch(place);
        const Pack<T> second = fetch(place + step);
        put(first, place);
        put(second, place + step);
      }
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
                    block.read(call.wide) != 0 ? Carrier::f64 : Carrier::f32};
  const Index width = call.reduction == Reduction::columns ? call.columns : 1;
  for (Index band = block.index(); band < ceil_div(call.size, call.band); band += block.count()) {
    const Index first = band * call.band;
    const Index end = first + lesser(call.band, call.size - first);
    block.each([&](Index thread) {
      for (Index place = thread * lanes; place < call.tile; place += block.threads() * lanes) {
        const Index count = lesser(lanes, call.tile - place);
        Pack<double> sums{};
        // Two tiles at a time, so that a thread waits for both at once. Past the end there are
        // zeros, which change no sum that started from +0.
        for (Index at = first + place; at < end; at += lesser(end - at, 2 * call.tile)) {
          const Index next = at + lesser(end - at, call.tile);
          const std::array both{load<double>(staged, at, lesser(count, end - at)),
                                load<double>(staged, next, lesser(count, end - next))};
          for (const Pack<double>& terms : both) {
            for (Index i = 0; i < lanes; ++i) {
              const double x = terms.lane[i];
              sums.lane[i] += call.reduction == Reduction::total_squares ? x * x : x;
            }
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

/// Copies `count` rows of `columns` numbers, which lie `width` apart. A thread asks for several
/// before it stores any, so that it waits for them all at once.
template <class Block>
HALP_KERNEL_CODE void bring(const Block& block, const double* from, Index width, Index count,
                            Index columns, double* to) {
  constexpr Index at_once = AddBands::stage / max_threads;
  const Index size = count * columns;
  block.each([&](Index thread) {
    for (Index first = thread; first < size; first += at_once * block.threads()) {
      std::array<double, at_once> numbers;
      for (Index k = 0; k < at_once; ++k) {
        const Index i = lesser(first + k * block.threads(), size - 1);
        numbers[k] = from[std::size_t{i / columns} * width + i % columns];
      }
      for (Index k = 0; k < at_once; ++k) {
        if (const Index i = first + k * block.threads(); i < size) to[i] = numbers[k];
      }
    }
  });
}

// The additions of a column must come in turn, so their terms are first brought near.
template <class Block>
HALP_KERNEL_CODE void run(const AddBands& call, const Block& block) {
  const Index width = call.settle.size;
  auto* const so_far = reinterpret_cast<double*>(block.shared());
  double* const terms = so_far + call.columns;
  for (Index left = 0; left < width; left += call.columns) {
    const Index columns = lesser(call.columns, width - left);
    for (Index top = 0; top < call.bands; top += call.rows) {
      const Index rows = lesser(call.rows, call.bands - top);
      bring(block, call.sums + std::size_t{top} * width + left, width, rows, columns, terms);
      block.each([&](Index thread) {
        Cell largest = 0;
        for (Index column = thread; column < columns; column += block.threads()) {
          double sum = top == 0 ? 0 : so_far[column];
          for (Index row = 0; row < rows; ++row) sum += terms[row * columns + column];
          so_far[column] = sum;
          if (top + rows < call.bands) continue;
          call.sums[left + column] = sum;
          largest = greater(largest, magnitude_bits(sum));
        }
        block.raise(call.settle.largest, largest);
      });
    }
  }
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
