#include "cuda/move.hpp"

#include <algorithm>

namespace halp::cuda {

const Cell* Mover::sorted(const View& indices, Index count, Index table_rows) {
  auto* to = reinterpret_cast<Cell*>(keys_.reserve(2 * sizeof(Cell) * count));
  Cell* other = to + count;
  const Cell* from = nullptr;
  for (Index run = 1; run == 1 || run < count; run *= 2) {
    queue_.add(MergeRuns{indices, from, to, count, table_rows, run}, queue_.gpu().grid_for(count));
    from = to;
    std::swap(to, other);
  }
  return from;
}

void Mover::run(const MoveCall& call) {
  const Gpu& gpu = queue_.gpu();
  const Move kind = call.plan.kind;
  // No size in the plan exceeds that of the larger tensor.
  to_index(std::max(call.from.size(), call.to.size()));
  const auto items = static_cast<Index>(call.plan.items);
  const auto height = static_cast<Index>(call.plan.height);
  const auto width = static_cast<Index>(call.plan.width);
  const auto length = static_cast<Index>(call.plan.length);
  const View from = view_of(call.from);
  const View to = target(call.to, from.scale != nullptr);
  const Index rows = to_index(call.to.size()) / length;

  if (kind == Move::swap_axes) {
    const Rows swapped{{1, height, items}, {0, length, height * length}};
    queue_.add(CopyRows{from, to, swapped, Rows::dense(rows, length), length},
               gpu.grid_for(rows, length));
  } else if (kind == Move::gather || kind == Move::scatter_add) {
    const Index count = to_index(call.indices.size());
    const Index table_rows = kind == Move::gather ? to_index(call.from.shape().rows()) : rows;
    const View indices = view_of(call.indices);
    const Cell* keys = kind == Move::gather ? nullptr : sorted(indices, count, table_rows);
    if (keys != nullptr) queue_.clear(to.first, call.to.size() * size_of(to.carrier));
    queue_.run(UseTable{from, to, static_cast<const float*>(indices.first), keys, count, table_rows,
                        length, signals_.bad_index()},
               gpu.grid_for(count, length));
  } else {
    View places;
    if (kind == Move::max_pool) places = target(call.indices, false);
    if (kind == Move::unpool) places = view_of(call.indices);
    queue_.run(
        Pool{kind, from, to, places, items, height, width, length, to_index(call.plan.window)},
        gpu.grid_for(rows, length));
  }
}

void Mover::run(const ConcatenateCall& call) {
  const bool scaled = std::ranges::any_of(
      call.parts, [](const Tensor& part) { return view_of(part).scale != nullptr; });
  Join kernel{};
  std::array<Join::Part, Join::most_parts> parts;
  kernel.rows = to_index(call.rows);
  kernel.width = to_index(call.to.size()) / kernel.rows;
  kernel.to = target(call.to, scaled);
  kernel.common_scale = scaled ? signals_.fresh_cells(1) : nullptr;
  for (const bool survey : {true, false}) {
    if (survey && !scaled) continue;
    kernel.survey = survey;
    Index column = 0;
    for (std::size_t first = 0; first < call.parts.size(); first += kernel.count) {
      kernel.count = static_cast<Index>(std::min(parts.size(), call.parts.size() - first));
      Index widest = 0;
      for (Index i = 0; i < kernel.count; ++i) {
        const Tensor& part = call.parts[first + i];
        const Index width = to_index(part.size()) / kernel.rows;
        parts.at(i) = {view_of(part), width, std::exchange(column, column + width)};
        widest = std::max(widest, width);
      }
      queue_.add(kernel, queue_.gpu().grid_for(kernel.rows, widest),
                 std::span(parts).first(kernel.count));
    }
  }
}

}  // namespace halp::cuda
