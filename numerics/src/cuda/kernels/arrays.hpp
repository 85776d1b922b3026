// The kernels of an ArrayDevice. Each calls the scalar definition for one element at a time.
#pragma once

#include "cuda/array_kernels.hpp"
#include "cuda/kernels/access.hpp"

namespace halp::cuda {

template <class Block>
HALP_KERNEL_CODE void run(const TileMaxima& call, const Block& block) {
  block.each([&](Index thread) {
    const auto items = static_cast<Index>(call.layout.tiles()) * call.parts;
    share_items(block, thread, items, [&](Index item) {
      const TileLayout::Rectangle tile = call.layout.tile(item / call.parts);
      const auto width = static_cast<Index>(tile.width);
      double largest = 0;
      for (Index i = item % call.parts; i < tile.height * width; i += call.parts) {
        const auto place = static_cast<Index>(tile.first + i / width * call.layout.columns);
        const auto x = load<double>(call.from, place + i % width);
        const bool skipped =
            call.skip == Skip::nan ? std::isnan(x) : call.skip == Skip::nonfinite && !is_finite(x);
        if (!skipped) largest = greater_magnitude(largest, x);
      }
      call.to[item] = largest;
    });
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const ChooseScales& kernel, const Block& block) {
  const QuantizeCall& call = kernel.call;
  const auto tiles = static_cast<Index>(call.layout.tiles());
  block.each([&](Index thread) {
    share_items(block, thread, tiles, [&](Index tile) {
      double factor = call.factor != 0 ? call.factor : 1;
      if (call.needs_factor()) {
        const std::size_t array = tile / (tiles / call.layout.arrays);
        factor = tensor_factor(kernel.largest[array], call.quantizer.format);
      }
      kernel.scales[tile] = tile_scale(call.quantizer, kernel.measures[tile], factor);
      if (call.scales != nullptr) call.scales[tile] = kernel.scales[tile].value;
    });
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const QuantizeTiles& kernel, const Block& block) {
  const QuantizeCall& call = kernel.call;
  const Format& format = call.quantizer.format;
  const auto array_size = static_cast<Index>(call.layout.array_size());
  const bool draws = is_stochastic(call.quantizer.rounding);
  auto* const tallies = reinterpret_cast<QuantizeTally*>(block.shared());
  block.each([&](Index thread) {
    QuantizeTally tally;
    share_items(block, thread, static_cast<Index>(call.layout.size()), [&](Index e) {
      const double x = call.wide ? static_cast<const double*>(call.in)[e]
                                 : static_cast<const float*>(call.in)[e];
      const SharedScale scale =
          kernel.scales != nullptr ? kernel.scales[call.layout.tile_of(e)] : SharedScale();
      const std::uint32_t random =
          draws ? call.stream(e / array_size).bits(call.first + e % array_size) : 0;
      const double element = element_in_block(x, scale, format, call.quantizer.rounding, random);
      const double value = scale.times(element);
      if (call.tally != nullptr) tally.add(x, x / scale.value, value, format);
      const double result = call.scales != nullptr ? element : value;
      if (call.wide) {
        static_cast<double*>(call.out)[e] = result;
      } else {
        static_cast<float*>(call.out)[e] = static_cast<float>(result);
      }
    });
    if (call.tally != nullptr) tallies[thread] = tally;
  });
  if (call.tally == nullptr) return;
  block.each([&](Index thread) {
    if (thread != 0) return;
    QuantizeTally sum;
    for (Index i = 0; i < block.threads(); ++i) sum += tallies[i];
    kernel.tallies[block.index()] = sum;
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const AddTallies& call, const Block& block) {
  block.each([&](Index thread) {
    if (thread != 0) return;
    QuantizeTally sum = *call.total;
    for (Index i = 0; i < call.count; ++i) sum += call.tallies[i];
    *call.total = sum;
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const Transform& kernel, const Block& block) {
  const TransformCall& call = kernel.call;
  const std::size_t inner = call.layout.inner;
  in_registers(call.wide, [&](auto zero) {
    using T = decltype(zero);
    block.each([&](Index thread) {
      share_items(block, thread, static_cast<Index>(call.layout.size()), [&](Index e) {
        const std::size_t k = e / inner % call.hadamard.size;
        const T* const first = static_cast<const T*>(call.in) + (e - k * inner);
        static_cast<T*>(call.out)[e] =
            call.hadamard.element<T>(k, [&](std::size_t i) { return first[i * inner]; });
      });
    });
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const MultiplyStacks& call, const Block& block) {
  const StackProduct& product = call.product;
  const auto n = static_cast<Index>(product.n);
  const auto size = static_cast<Index>(product.m) * n;
  in_registers(product.wide, [&](auto zero) {
    using T = decltype(zero);
    T* const out = static_cast<T*>(product.out) + std::size_t{call.first} * size;
    block.each([&](Index thread) {
      share_items(block, thread, call.count * size, [&](Index e) {
        out[e] = product.element<T>(call.first + e / size, e % size / n, e % n);
      });
    });
  });
}

}  // namespace halp::cuda
