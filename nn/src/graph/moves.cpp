// Data movement. Every permutation, slice and expansion is a gather of rows by a fixed table, so a
// back end needs no kernel for any of them. All are linear: the delta moves as the value does.
#include <algorithm>
#include <numeric>

#include "graph/operation.hpp"

namespace halp::graph {
namespace {

using Kind = Operation::Kind;

/// Indices are floats.
constexpr std::size_t most_rows = std::size_t{1} << 24;

/// The steps in memory along each axis of a dense tensor.
Dims strides_of(const Dims& dims) {
  Dims strides(dims.size());
  for (std::size_t i = 0; i < dims.size(); ++i) strides[i] = size_of(dims, i + 1, dims.size());
  return strides;
}

/// The move whose element at position p is element `offset + Σ p[i]·strides[i]` of x.
Operation strided(const Node& x, const Dims& dims, const Dims& strides, std::size_t offset = 0) {
  std::size_t outer = dims.size();  // The axes from this one on lie in one piece.
  std::size_t piece = 1;
  while (outer > 0 && (dims[outer - 1] == 1 || strides[outer - 1] == piece)) piece *= dims[--outer];
  std::size_t length = std::max<std::size_t>(std::gcd(std::gcd(piece, offset), x.size()), 1);
  for (std::size_t i = 0; i < outer; ++i)
    length = dims[i] == 1 ? length : std::gcd(length, strides[i]);
  return gathering(x, dims, length, [=] {
    std::vector<double> rows;
    for (std::size_t place = 0; place < size_of(dims, 0, outer); ++place) {
      std::size_t start = offset;
      for (std::size_t i = outer, rest = place; i-- > 0; rest /= dims[i]) {
        start += rest % dims[i] * strides[i];
      }
      for (std::size_t row = start / length; row < (start + piece) / length; ++row) {
        rows.push_back(static_cast<double>(row));
      }
    }
    return rows;
  });
}

Node reshaping(const Node& x, const Dims& dims) {
  return x.graph().add({.kind = Kind::reshape,
                        .dims = dims,
                        .operands = {x},
                        .derivative = [](const Node& y, const Node& dy, Gradients& d) {
                          d.add(y->operands[0], reshape(dy, y->operands[0].dims()));
                        }});
}

Dims swap_last_two(Dims dims) {
  std::swap(dims[dims.size() - 2], dims.back());
  return dims;
}

}  // namespace

Operation gathering(const Node& x, Dims dims, std::size_t length,
                    std::function<std::vector<double>()> rows) {
  const Shape source{x.size() / length, length};
  const Shape moved{size_of(dims) / length, length};
  const DeviceConstant table(Contents::indices, [=, from = x.dims(), rows = std::move(rows)] {
    if (source[0] <= most_rows) return rows();
    refuse("moving a value of shape {} takes {} rows, but the limit is 2^24. Use smaller batches",
           text_of(from), source[0]);
  });
  const auto scatter = [=](Pass& pass, Values dy) {
    return pass.scatter_add(dy[0].reshaped(moved), table.on(pass), source[0]);
  };
  return {.kind = Kind::move,
          .dims = std::move(dims),
          .operands = {x},
          .run = [=](Pass& pass,
                     Values v) { return pass.rearrange(v[0].reshaped(source), table.on(pass)); },
          .derivative =
              [scatter](const Node& y, const Node& dy, Gradients& d) {
                const Node& from = y->operands[0];
                d.add(from, y.graph().add({.dims = from.dims(), .operands = {dy}, .run = scatter}));
              }};
}

Node expanded(const Node& x, const Dims& dims) {
  if (x.size() == size_of(dims)) return reshape(x, dims);
  const Dims own = aligned(x.dims(), dims.size());
  Dims strides = strides_of(own);
  for (std::size_t i = 0; i < dims.size(); ++i) strides[i] = own[i] == 1 ? 0 : strides[i];
  return x.graph().add(strided(x, dims, strides));
}

Node stored(const Node& x) { return reshaping(x, x.dims()); }

Node reshape(const Node& x, const Dims& dims) {
  if (x.dims() == dims) return x;
  if (x.size() != size_of(dims))
    refuse("cannot reshape {} to {}", text_of(x.dims()), text_of(dims));
  if (x->kind == Kind::reshape && !x->only_stores()) return reshape(x->operands[0], dims);
  // A stack of transposed matrices stays one, for a product to take as it lies.
  if (x->is_transposed() && dims.size() >= 2 &&
      std::equal(dims.end() - 2, dims.end(), x.dims().end() - 2)) {
    return transpose(reshape(transpose(x), swap_last_two(dims)));
  }
  return reshaping(x, dims);
}

Node permute(const Node& x, const Dims& axes) {
  if (!std::ranges::is_permutation(axes, first_axes(x.rank()))) {
    refuse("{} is no order for the axes of {}", text_of(axes), text_of(x.dims()));
  }
  const auto in_order = [&axes](const Dims& of) {
    Dims result;
    for (const std::size_t axis : axes) result.push_back(of[axis]);
    return result;
  };
  if (x->is_permutation()) return permute(x->operands[0], in_order(x->axes));
  Dims long_axes = axes;
  std::erase_if(long_axes, [&](std::size_t axis) { return x.dims()[axis] == 1; });
  if (std::ranges::is_sorted(long_axes)) return reshape(x, in_order(x.dims()));

  Operation operation = strided(x, in_order(x.dims()), in_order(strides_of(x.dims())));
  operation.axes = axes;
  operation.derivative = [=](const Node&, const Node& dy, Gradients& d) {
    d.add(x, permute(dy, inverse(axes)));
  };
  return x.graph().add(std::move(operation));
}

Node transpose(const Node& x) {
  if (x.rank() < 2) refuse("a value of shape {} cannot be transposed", text_of(x.dims()));
  return permute(x, swap_last_two(first_axes(x.rank())));
}

Node slice(const Node& x, std::size_t axis, std::size_t first, std::size_t count) {
  const Dims dims = with(x.dims(), axis, count);
  if (count > x.dims()[axis] || first > x.dims()[axis] - count) {
    refuse("cannot take {} entries from {} on, along axis {} of {}", count, first, axis,
           text_of(x.dims()));
  }
  if (dims == x.dims()) return x;
  const Dims strides = strides_of(x.dims());
  Operation operation = strided(x, dims, strides, first * strides[axis]);
  operation.derivative = [=](const Node& y, const Node& dy, Gradients& d) {
    d.add_slice(y->operands[0], axis, first, dy);
  };
  return x.graph().add(std::move(operation));
}

Node take(const Node& x, std::size_t axis, const std::vector<std::size_t>& indices) {
  const Dims dims = with(x.dims(), axis, indices.size());
  const std::size_t count = x.dims()[axis];
  for (const std::size_t index : indices) {
    if (index >= count) refuse("index {} is outside axis {} of {}", index, axis, text_of(x.dims()));
  }
  if (size_of(dims) == 0) return filled(x.graph(), dims, 0);
  const auto skips = [](std::size_t a, std::size_t b) { return b != a + 1; };
  if (std::ranges::adjacent_find(indices, skips) == indices.end()) {
    return slice(x, axis, indices[0], indices.size());
  }
  return x.graph().add(gathering(x, dims, size_of(dims, axis + 1, dims.size()), [=] {
    std::vector<double> rows;
    for (std::size_t outer = 0; outer < size_of(dims, 0, axis); ++outer) {
      for (const std::size_t i : indices) rows.push_back(static_cast<double>(outer * count + i));
    }
    return rows;
  }));
}

Node concatenate(std::vector<Node> parts, std::size_t axis) {
  if (parts.empty()) refuse("there is nothing to concatenate");
  const Node first = parts[0];
  // As in PyTorch, an empty list goes with parts of any shape.
  std::erase_if(parts, [](const Node& part) { return part.dims() == Dims{0}; });
  if (parts.empty()) return first;
  Dims dims = with(parts[0].dims(), axis, 0);
  for (const Node& part : parts) {
    if (with(part.dims(), axis, dims[axis]) != dims) {
      refuse("cannot join {} to {} along axis {}", text_of(part.dims()), text_of(parts[0].dims()),
             axis);
    }
    dims[axis] += part.dims()[axis];
  }
  std::erase_if(parts, [](const Node& part) { return part.size() == 0; });
  if (parts.size() < 2) return parts.empty() ? filled(first.graph(), dims, 0) : parts[0];
  // Joined weights, such as the gates of a recurrence, are not rounded as activations.
  const bool weights =
      std::ranges::all_of(parts, [](const Node& part) { return part->role == Role::weight; });
  return first.graph().add(
      {.dims = dims,
       .operands = parts,
       .run = [shape = shape_of(dims), rows = size_of(dims, 0, axis)](
                  Pass& pass, Values x) { return pass.concatenate(x, shape, rows); },
       .derivative =
           [axis](const Node& y, const Node& dy, Gradients& d) {
             std::size_t start = 0;
             for (const Node& part : y->operands) {
               d.add(part, slice(dy, axis, start, part.dims()[axis]));
               start += part.dims()[axis];
             }
           },
       .layer = weights ? parts[0]->layer : "",
       .role = parts[0]->role});
}

Node embedding(const Node& table, const Node& ids) {
  if (table.rank() == 0 || table.size() == 0)
    refuse("a table of shape {} has no rows", text_of(table.dims()));
  const Shape matrix{table.dims()[0], table.size() / table.dims()[0]};
  Dims dims = ids.dims();
  dims.insert(dims.end(), table.dims().begin() + 1, table.dims().end());
  if (ids.is_constant()) {
    std::vector<std::size_t> rows;
    for (const double id : ids.numbers()) {
      if (!(id >= 0 && id < static_cast<double>(matrix[0]))) {
        refuse("index {} is outside a table of {} rows", id, matrix[0]);
      }
      rows.push_back(static_cast<std::size_t>(id));
    }
    return reshape(take(table, 0, rows), dims);
  }
  if (!ids->exact) refuse("a table's ids must be an input of whole numbers, not computed from one");
  const auto scatter = [matrix, rows = Shape{ids.size(), matrix[1]}](Pass& pass, Values x) {
    return pass.scatter_add(x[0].reshaped(rows), x[1], matrix[0]);
  };
  return ids.graph().add(
      {.dims = dims,
       .operands = {table, ids},
       .run = [=](Pass& pass, Values x) { return pass.gather(x[0].reshaped(matrix), x[1]); },
       .derivative =
           [=](const Node&, const Node& dy, Gradients& d) {
             d.add(table,
                   ids.graph().add({.dims = table.dims(), .operands = {dy, ids}, .run = scatter}));
           }});
}

}  // namespace halp::graph
