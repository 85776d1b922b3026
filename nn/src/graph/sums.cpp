// Sums over axes. They are linear, so the delta is the sum of the deltas.
#include <algorithm>

#include "graph/operation.hpp"

namespace halp::graph {
namespace {

void spread_back(const Node& y, const Node& dy, Gradients& d) {
  const Node& x = y->operands[0];
  d.add(x, broadcast_to(dy, x.dims()));
}

/// The sums over the first `count` axes.
Node column_sums(const Node& x, std::size_t count) {
  Dims dims = x.dims();
  std::fill_n(dims.begin(), count, 1);
  return x.graph().add({.kind = Operation::Kind::column_sums,
                        .dims = dims,
                        .operands = {x},
                        .derivative = spread_back,
                        .split = count});
}

}  // namespace

Node sum(const Node& x, Dims axes) {
  Dims dims = x.dims();
  for (const std::size_t axis : axes) dims = with(dims, axis, 1);
  if (dims == x.dims()) return x;
  if (x.size() == 0) return filled(x.graph(), dims, 0);
  const auto is_summed = [&](std::size_t axis) { return dims[axis] != x.dims()[axis]; };
  Dims order = first_axes(x.rank());
  axes.assign(order.begin(), std::ranges::stable_partition(order, is_summed).begin());

  if (x.rank() > 1 && axes[0] == x.rank() - 1) return row_sum(x);
  if (!x->axes.empty()) {
    for (std::size_t& axis : axes) axis = x->axes[axis];
    return permute(sum(x->operands[0], axes), x->axes);
  }
  if (size_of(dims, 0, axes.back()) == 1) return column_sums(x, axes.back() + 1);
  return reshape(column_sums(permute(x, order), axes.size()), dims);
}

Node total(const Node& x) {
  return x.graph().add(
      {.kind = Operation::Kind::total, .operands = {x}, .derivative = spread_back});
}

}  // namespace halp::graph
