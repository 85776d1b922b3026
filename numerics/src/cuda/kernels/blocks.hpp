// Stores to block formats, as BlockCall defines them.
#pragma once

#include "cuda/kernels/access.hpp"
#include "halp/emu/block.hpp"

namespace halp::cuda {

template <class Block>
HALP_KERNEL_CODE void run(const SurveyBlocks& call, const Block& block) {
  block.each([&](Index thread) {
    Cell largest = 0;
    share_packs(block, thread, 1, call.size, [&](Index, Index place, Index count) {
      const Pack<double> values = load<double>(call.from, place, count);
      for (const double x : values.lane)
        largest = greater(largest, is_finite(x) ? magnitude_bits(x) : 0);
    });
    block.raise(call.largest, largest);
    block.raise(call.scale, scale_of(call.from) + scale_bias);
  });
}

template <class Block>
HALP_KERNEL_CODE void run(const RoundBlocks& call, const Block& block) {
  const SurveyBlocks& survey = call.survey;
  const Store& how = call.store;
  const int from_scale = static_cast<int>(*survey.scale) - scale_bias;
  const double top = std::ldexp(std::bit_cast<double>(*survey.largest), from_scale);
  const int exponent =
      how.to.scale != nullptr ? scale_within(top, scaled_top(how.format), true) : 0;
  const double factor = tensor_factor(std::ldexp(top, -exponent), how.format);
  const auto element = [&](Index place) {
    return std::ldexp(std::ldexp(load<double>(survey.from, place), from_scale), -exponent);
  };
  set_scale(block, how.to, exponent);
  block.each([&](Index thread) {
    bool finite = true;
    const auto step = static_cast<Index>(call.layout.inner);
    share_items(block, thread, call.blocks, [&](Index number) {
      const BlockLayout::Block shared = call.layout.block(number, how.format);
      const auto first = static_cast<Index>(shared.first);
      const Index end = first + static_cast<Index>(shared.count) * step;
      double largest = 0;
      for (Index e = first; e < end; e += step) largest = greater_magnitude(largest, element(e));
      const double scale = block_scale(largest, how.format, factor);
      for (Index e = first; e < end; e += step) {
        const double x =
            round_in_block(element(e), scale, how.format, how.rounding, how.random.bits(e));
        finite = store(Pack<double>{{x}}, how.to, e, 1) && finite;
      }
    });
    if (how.overflow != nullptr) block.raise(how.overflow, finite ? 0 : how.key);
  });
}

}  // namespace halp::cuda
