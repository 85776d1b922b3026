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
  const Format& format = how.rounder.format;
  const int from_scale = static_cast<int>(*survey.scale) - scale_bias;
  const double top = std::ldexp(std::bit_cast<double>(*survey.largest), from_scale);
  const int exponent = how.to.scale != nullptr ? scale_within(top, scaled_top(format), true) : 0;
  const double factor = tensor_factor(std::ldexp(top, -exponent), format);
  const auto element = [&](Index place) {
    return std::ldexp(std::ldexp(load<double>(survey.from, place), from_scale), -exponent);
  };
  set_scale(block, how.to, exponent);

  // A team's threads take neighbouring elements, or neighbouring teams do, so accesses coalesce.
  const Index teams = block.threads() / call.team;
  auto* const maxima = reinterpret_cast<double*>(block.shared());
  for (Index base = block.index() * teams; base < call.blocks; base += block.count() * teams) {
    const auto for_own_elements = [&](Index thread, const auto& visit) {
      const Index number = base + thread / call.team;
      if (number >= call.blocks) return;
      const auto [first, count] = call.layout.block(number, format);
      for (std::size_t i = thread % call.team; i < count; i += call.team) {
        visit(static_cast<Index>(first + i * call.layout.inner));
      }
    };
    block.each([&](Index thread) {
      double largest = 0;
      for_own_elements(thread, [&](Index e) { largest = greater_magnitude(largest, element(e)); });
      maxima[thread] = largest;
    });
    block.each([&](Index thread) {
      double largest = 0;
      for (Index i = 0; i < call.team; ++i)
        largest = greater_magnitude(largest, maxima[thread ^ i]);
      const SharedScale scale = block_scale(largest, format, factor);
      bool finite = true;
      for_own_elements(thread, [&](Index e) {
        const double x =
            round_in_block(element(e), scale, format, how.rounder.mode, how.random.bits(e));
        finite = store(Pack<double>{{x}}, how.to, e, 1) && finite;
      });
      if (how.overflow != nullptr) block.raise(how.overflow, finite ? 0 : how.key);
    });
  }
}

}  // namespace halp::cuda
