// Reading rows of a table by their indices, and adding to them.
#pragma once

#include "cuda/kernels/move.hpp"

namespace halp::cuda {

/// The row of a table that an index names, or `rows` if it lies outside.
HALP_KERNEL_CODE Index row_at(float index, Index rows) {
  return index >= 0 && index < static_cast<float>(rows) ? static_cast<Index>(index) : rows;
}

// No two keys are equal, so a key's new place is its place in its run plus the number of lesser
// keys in the other run.
template <class Block>
HALP_KERNEL_CODE void run(const MergeRuns& call, const Block& block) {
  const auto key = [&](Index i) {
    if (call.from != nullptr) return call.from[i];
    return Cell{row_at(static_cast<const float*>(call.indices.first)[i], call.table_rows)} << 32 |
           i;
  };
  block.each([&](Index thread) {
    share_items(block, thread, call.count, [&](Index i) {
      const Cell own = key(i);
      const Index other = lesser((i ^ call.run) & ~(call.run - 1), call.count);
      Index low = other;
      for (Index high = lesser(other + call.run, call.count); low < high;) {
        const Index middle = low + (high - low) / 2;
        if (key(middle) < own) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      call.to[(i & ~call.run) + low - other] = own;
    });
  });
}

/// The first key with an index adds up all the rows that have it, in turn. Atomic additions would
/// come in no fixed order.
template <class T>
HALP_KERNEL_CODE void scatter(const UseTable& call, Index first, Index column, Index count) {
  const auto index_of = [&](Index i) { return static_cast<Index>(call.sorted[i] >> 32); };
  const Index index = index_of(first);
  if (index == call.table_rows || (first > 0 && index_of(first - 1) == index)) return;
  Pack<T> sum{};
  for (Index k = first; k < call.count && index_of(k) == index; ++k) {
    const auto row = static_cast<Index>(call.sorted[k]);
    const Pack<T> term = load<T>(call.from, row * call.length + column, count);
    for (Index i = 0; i < lanes; ++i) sum.lane[i] += term.lane[i];
  }
  store(sum, call.to, index * call.length + column, count);
}

template <class Block>
HALP_KERNEL_CODE void run(const UseTable& call, const Block& block) {
  const auto index_of = [&](Index row) { return row_at(call.indices[row], call.table_rows); };
  block.each([&](Index thread) {
    bool bad = false;
    share_items(block, thread, call.count,
                [&](Index row) { bad = bad || index_of(row) == call.table_rows; });
    block.raise(call.bad_index, bad ? call.table_rows : 0);
  });
  move_packs(block, call.from, call.to, call.count, call.length,
             [&](auto zero, Index row, Index column, Index count) {
               using T = decltype(zero);
               if (call.sorted != nullptr) return scatter<T>(call, row, column, count);
               if (index_of(row) == call.table_rows) return;
               const Pack<T> values =
                   load<T>(call.from, index_of(row) * call.length + column, count);
               store(values, call.to, row * call.length + column, count);
             });
}

}  // namespace halp::cuda
