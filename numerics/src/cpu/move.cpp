// Highway compiles the bodies in movement.hpp once for each instruction set.
#include "cpu/move.hpp"

#include <fmt/core.h>

#include <cmath>

#include "halp/emu/error.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/move.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

template <class T>
void move_some(const MoveCall& call, std::size_t begin, std::size_t end) {
  float* indices = call.indices ? elements<float>(call.indices) : nullptr;
  for (std::size_t item = begin; item < end; ++item) {
    move_item(call.plan, item, elements<T>(call.from), elements<T>(call.to), indices);
  }
}

template <class T>
void concatenate_as(const ConcatenateCall& call, int scale) {
  const std::size_t pitch = call.to.size() / call.rows;
  T* to = elements<T>(call.to);
  for (const Tensor& part : call.parts) {
    const T* from = elements<T>(part);
    const T factor = std::ldexp(T{1}, host(part).scale - scale);
    const std::size_t width = part.size() / call.rows;
    for (std::size_t row = 0; row < call.rows; ++row) {
      for (std::size_t i = 0; i < width; ++i) to[row * pitch + i] = from[row * width + i] * factor;
    }
    to += width;
  }
}

}  // namespace

void move_items(const MoveCall& call, std::size_t begin, std::size_t end) {
  host(call.to).wide ? move_some<double>(call, begin, end) : move_some<float>(call, begin, end);
}

void concatenate_parts(const ConcatenateCall& call, int scale) {
  host(call.to).wide ? concatenate_as<double>(call, scale) : concatenate_as<float>(call, scale);
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {
namespace {

void require_rows(const Tensor& indices, std::size_t rows) {
  for (const float index : std::span(elements<float>(indices), indices.size())) {
    if (!(index >= 0 && index < static_cast<float>(rows))) {
      throw InputError(fmt::format("index {} is outside a table of {} rows", index, rows));
    }
  }
}

}  // namespace

HWY_EXPORT(move_items);
HWY_EXPORT(concatenate_parts);

void move(const MoveCall& call, Team& team) {
  if (call.plan.kind == Move::gather) require_rows(call.indices, call.from.shape().rows());
  if (call.plan.kind == Move::scatter_add) require_rows(call.indices, call.to.shape().rows());
  team.split(call.plan.items, team.worthwhile(std::max(call.from.size(), call.to.size()) / 2), 0,
             [&call](std::size_t begin, std::size_t end, void* /*scratch*/) {
               HWY_DYNAMIC_DISPATCH(move_items)(call, begin, end);
             });
  host(call.to).scale = host(call.from).scale;
  if (call.plan.kind == Move::max_pool) host(call.indices).scale = 0;
}

void concatenate(const ConcatenateCall& call) {
  int scale = host(call.parts[0]).scale;
  for (const Tensor& part : call.parts) scale = std::max(scale, host(part).scale);
  HWY_DYNAMIC_DISPATCH(concatenate_parts)(call, scale);
  host(call.to).scale = scale;
}

}  // namespace halp::cpu
#endif
