// The interpreter of element-wise programs.
//
// All threads run the same instruction, so choosing it costs no divergence. A thread keeps to its
// own packs of each register, and so only a row operation needs a barrier.
#pragma once

#include "cuda/kernels/access.hpp"

namespace halp::cuda {

/// One tile of a call, in registers of type `T`.
template <class T>
class Tile {
 public:
  HALP_KERNEL_CODE Tile(const Interpret& call, std::byte* registers, Index first, Index end)
      : call_(call),
        registers_(reinterpret_cast<Pack<T>*>(registers)),
        stride_(ceil_div(call.tile, lanes)),
        first_(first),
        size_(lesser(call.tile, end - first)) {}

  template <class Block>
  HALP_KERNEL_CODE void run(const Block& block) const {
    for (Index begin = 0;;) {
      Index end = begin;
      while (end < call_.step_count && !is_row_op(call_.steps[end].op)) ++end;
      block.each([&](Index thread) {
        for (Index pack = thread; pack * lanes < size_; pack += block.threads()) {
          for (Index i = begin; i < end; ++i) at(call_.steps[i].to, pack) = evaluate(i, pack);
        }
        if (end < call_.step_count) return;
        for (Index j = 0; j < call_.output_count; ++j) put(block, thread, call_.outputs()[j]);
      });
      if (end == call_.step_count) return;
      block.each([&](Index thread) {
        for (Index row = thread; row * call_.columns < size_; row += block.threads()) {
          run_on_row(call_.steps[end], row * call_.columns);
        }
      });
      begin = end + 1;
    }
  }

 private:
  HALP_KERNEL_CODE Pack<T>& at(Index reg, Index pack) const {
    return registers_[std::size_t{reg} * stride_ + pack];
  }
  HALP_KERNEL_CODE Index count_in(Index pack) const { return lesser(lanes, size_ - pack * lanes); }

  template <class Function>
  HALP_KERNEL_CODE static Pack<T> by_lanes(const Function& function) {
    Pack<T> result;
    for (Index i = 0; i < lanes; ++i) result.lane[i] = function(i);
    return result;
  }

  HALP_KERNEL_CODE Pack<T> evaluate(Index position, Index pack) const {
    const Interpret::Step step = call_.steps[position];
    const Index place = first_ + pack * lanes;
    if (step.op == Op::input) return fetch(call_.inputs()[step.operands[0]], place, count_in(pack));
    if (step.op == Op::constant) return by_lanes([&](Index) { return T(step.constant); });
    if (step.op == Op::column) {
      return by_lanes([&](Index i) { return static_cast<T>((place + i) % call_.columns); });
    }
    if (step.op == Op::uniform) {
      const auto random = narrowing_stream(call_.random, position).segment(0);
      return by_lanes([&](Index i) { return T(uniform_of(random.bits(place + i))); });
    }
    const Pack<T> a = at(step.operands[0], pack);
    const Pack<T> b = at(step.operands[1], pack);
    const Pack<T> c = step.op == Op::select ? at(step.operands[2], pack) : b;
    switch (step.op) {
#define HALP_CASE(name, expression) \
  case Op::name:                    \
    return by_lanes([&](Index i) { return apply<Op::name>(a.lane[i], b.lane[i], c.lane[i]); });
      HALP_ELEMENT_OPS(HALP_CASE)
#undef HALP_CASE
      default: break;
    }
    const auto random = narrowing_stream(call_.random, position).segment(0);
    return by_lanes([&](Index i) {
      return round_to(a.lane[i], call_.narrowing[sizeof(T) / 8], random.bits(place + i));
    });
  }

  HALP_KERNEL_CODE Pack<T> fetch(const Interpret::Input& input, Index place, Index count) const {
    const View view = input.view();
    if (view.first == nullptr) return by_lanes([&](Index) { return T(input.number); });
    const Index columns = call_.columns;
    Pack<T> values;
    if (input.spread == Spread::full) {
      values = load<T>(view, place, count);
    } else if (input.spread == Spread::row && place % columns + count <= columns) {
      values = load<T>(view, place % columns, count);
    } else {
      values = by_lanes([&](Index i) {
        const Index element = place + lesser(i, count - 1);
        if (input.spread == Spread::single) return load<T>(view, 0);
        return load<T>(view, input.spread == Spread::row ? element % columns : element / columns);
      });
    }
    if (view.scale == nullptr) return values;
    const auto factor = static_cast<T>(detail::pow2(*view.scale));
    return by_lanes([&](Index i) { return values.lane[i] * factor; });
  }

  HALP_KERNEL_CODE void run_on_row(const Interpret::Step& step, Index start) const {
    const T* from = reinterpret_cast<const T*>(&at(step.operands[0], 0)) + start;
    T* to = reinterpret_cast<T*>(&at(step.to, 0)) + start;
    T result;
    switch (step.op) {
      case Op::row_sum: result = apply_to_row<Op::row_sum>(from, call_.columns); break;
      case Op::row_max: result = apply_to_row<Op::row_max>(from, call_.columns); break;
      default: result = apply_to_row<Op::row_argmax>(from, call_.columns);
    }
    for (Index i = 0; i < call_.columns; ++i) to[i] = result;
  }

  template <class Block>
  HALP_KERNEL_CODE void put(const Block& block, Index thread,
                            const Interpret::Output& output) const {
    Cell news = 0;  // The greatest magnitude of staged values, or that stored ones overflowed.
    for (Index pack = thread; pack * lanes < size_; pack += block.threads()) {
      const Pack<T> values = at(output.from, pack);
      const Index place = first_ + pack * lanes;
      const Index count = count_in(pack);
      if (output.staged == nullptr) {
        if (!round_and_store(values, output.store, place, count)) news = output.store.key;
        continue;
      }
      store(values, static_cast<T*>(output.staged) + place, count);
      for (Index i = 0; i < lanes; ++i) {
        if (i < count) news = greater(news, magnitude_bits(values.lane[i]));
      }
    }
    Cell* const cell = output.staged == nullptr ? output.store.overflow : output.largest;
    if (cell != nullptr) block.raise(cell, news);
  }

  const Interpret& call_;
  Pack<T>* registers_;
  Index stride_;  // The packs from one register to the next.
  Index first_;
  Index size_;
};

template <class Block>
HALP_KERNEL_CODE void run(const Interpret& call, const Block& block) {
  bool wide = call.wide;
  Index input = 0;
  for (std::uint64_t rest = call.scaled; rest != 0; rest >>= 1, ++input) {
    if ((rest & 1) != 0 && std::abs(*call.inputs()[input].scale) > call.scale_limit) wide = true;
  }
  if (call.went_wide != nullptr && wide) block.each([&](Index) { block.raise(call.went_wide, 1); });
  std::byte* const registers = memory_of(block, call.registers);
  const Index stretches = ceil_div(call.size, call.stretch);
  in_registers(wide, [&](auto zero) {
    for (Index stretch = block.index(); stretch < stretches; stretch += block.count()) {
      const Index begin = stretch * call.stretch;
      const Index end = begin + lesser(call.stretch, call.size - begin);
      for (Index first = begin; first < end; first += call.tile) {
        Tile<decltype(zero)>(call, registers, first, end).run(block);
      }
    }
  });
}

}  // namespace halp::cuda
