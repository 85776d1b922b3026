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

Node scaled_sum(const Node& x, Dims axes, double factor) {
  const auto scaled = [factor](const Node& y) { return factor == 1 ? y : y * factor; };
  Dims dims = x.dims();
  for (const std::size_t axis : axes) dims = with(dims, axis, 1);
  if (dims == x.dims()) return x;
  if (x.size() == 0) return filled(x.graph(), dims, 0);
  const auto is_summed = [&](std::size_t axis) { return dims[axis] != x.dims()[axis]; };
  Dims order = first_axes(x.rank());
  axes = order;
  std::erase_if(axes, std::not_fn(is_summed));
  std::erase_if(order, is_summed);
  order.insert(order.begin(), axes.begin(), axes.end());

  if (x.rank() > 1 && axes[0] == x.rank() - 1) return scaled(row_sum(x));
  if (x->is_permutation()) {
    for (std::size_t& axis : axes) axis = x->axes[axis];
    return permute(scaled_sum(x->operands[0], axes, factor), x->axes);
  }
  if (size_of(dims, 0, axes.back()) == 1) return column_sums(scaled(x), axes.back() + 1);
  // Without stored(), the permutation would wait for the scaling, and so store its results.
  return reshape(column_sums(scaled(stored(permute(x, order))), axes.size()), dims);
}

Node sum(const Node& x, Dims axes) { return scaled_sum(x, std::move(axes), 1); }

Node total(const Node& x) {
  return x.graph().add(
      {.kind = Operation::Kind::total, .operands = {x}, .derivative = spread_back});
}

}  // namespace halp::graph
