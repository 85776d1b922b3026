// The operators that move elements. Their indices must be constants, except an embedding's.
#include <algorithm>
#include <numeric>

#include "call.hpp"
#include "exporters.hpp"

namespace halp::onnx {
namespace {

/// The axes that a list names, or else the first `count`.
Dims axes_of(const std::optional<Integers>& list, std::size_t count, std::size_t rank) {
  if ((list ? list->size() : count) != count || count > rank)
    refuse("its lists do not fit its axes");
  Dims axes(count);
  for (std::size_t i = 0; i < count; ++i) axes[i] = list ? position((*list)[i], rank) : i;
  return axes;
}

Outputs transpose(Call& c) {
  const std::optional<Integers> order = c.list("perm");
  Dims axes = axes_of(order, c[0].rank(), c[0].rank());
  if (!order) std::ranges::reverse(axes);
  return permute(c[0], axes);
}

Outputs concat(Call& c) {
  Nodes parts;
  for (std::size_t i = 0; i < c.size(); ++i) parts.push_back(c[i]);
  return concatenate(parts, c.axis(std::nullopt));
}

Outputs slice(Call& c) {
  const Integers starts = c.list("starts", 1).value_or(Integers());
  const Integers ends = c.list("ends", 2).value_or(Integers());
  const Dims axes = axes_of(c.list("axes", 3), starts.size(), c[0].rank());
  const Integers steps = c.has(4) ? c.known_integers(4) : Integers(axes.size(), 1);
  if (ends.size() != axes.size() || steps.size() != axes.size() ||
      std::ranges::count(steps, 0) > 0) {
    refuse("each axis needs a start, an end, and a step that is not 0");
  }
  Node y = c[0];
  for (std::size_t i = 0; i < axes.size() && y.dims()[axes[i]] > 0; ++i) {
    const auto size = static_cast<std::int64_t>(y.dims()[axes[i]]);
    const std::int64_t step = steps[i];
    const std::int64_t back = step < 0 ? 1 : 0;
    const auto bound = [&](std::int64_t given, std::int64_t least) {
      return std::clamp(given + (given < 0 ? size : 0), least, size - back);
    };
    const std::int64_t start = bound(starts[i], 0);
    const std::int64_t length = (bound(ends[i], -back) - start) * (step < 0 ? -1 : 1);
    const std::size_t count = length <= 0 ? 0 : (length - 1) / std::abs(step) + 1;
    y = c.pick(y, axes[i], count, [&](std::size_t k) { return start + k * step; });
  }
  return y;
}

/// Pieces of `length`, of which the last may be shorter.
Dims even_lengths(const Call& c, std::size_t total, std::size_t length) {
  if (length == 0) refuse("a piece must have a length");
  c.context.graph.require_room({total / length});
  Dims lengths(total / length, length);
  if (total % length > 0) lengths.push_back(total % length);
  return lengths;
}

Nodes cut(const Node& x, std::size_t axis, const Dims& lengths) {
  Nodes pieces;
  std::size_t start = 0;
  for (const std::size_t length : lengths) {
    pieces.push_back(slice(x, axis, std::exchange(start, start + length), length));
  }
  if (start != x.dims()[axis]) refuse("the pieces cover {} of {}", start, x.dims()[axis]);
  return pieces;
}

Outputs split(Call& c) {
  const std::size_t axis = c.axis(0);
  const std::size_t total = c[0].dims()[axis];
  const std::size_t count = c.node.outputs.size();
  c.attribute("num_outputs");
  if (const auto lengths = c.list("split", 1)) return cut(c[0], axis, dims_of(*lengths));
  Dims lengths = even_lengths(c, total, std::max<std::size_t>((total + count - 1) / count, 1));
  lengths.resize(count);
  return cut(c[0], axis, lengths);
}

Outputs split_to_sequence(Call& c) {
  const std::size_t axis = c.axis(0);
  const bool drops_axis = !c.flag("keepdims", true) && !c.has(1);
  Dims lengths = c.has(1) ? dims_of(c.known_integers(1)) : Dims{1};
  if (!c.has(1) || c[1].rank() == 0) lengths = even_lengths(c, c[0].dims()[axis], lengths[0]);
  Nodes pieces = cut(c[0], axis, lengths);
  for (Node& piece : pieces) piece = drops_axis ? reshape(piece, dims_with(piece, axis)) : piece;
  c.makes_sequence = true;
  return pieces;
}

Outputs sequence_at(Call& c) {
  const Nodes& items = c.term(0).sequence;
  return items[position(integer_of(c.known_number(1)), items.size(), "item")];
}

Node look_up(Call& c) {
  const std::size_t rows = c[0].dims()[0];
  if (!c[1].is_constant())
    c.context.vocabulary = std::min(c.context.vocabulary.value_or(rows), rows);
  const Node y = embedding(c[0], c[1]);
  const std::optional<std::int64_t> padding = padding_index(c.node);
  if (!padding) return y;
  Dims each = c[1].dims();
  each.resize(y.rank(), 1);
  return select(equal(reshape(c[1], each), static_cast<double>(*padding)), detach(y), y);
}

Outputs gather(Call& c) {
  const Node& x = c[0];
  const std::size_t axis = c.axis(0);
  if (axis == 0 && (!c[1].is_constant() || padding_index(c.node))) return look_up(c);
  const Integers indices = c.known_integers(1);
  Dims dims = dims_with(x, axis);
  dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), c[1].dims().begin(),
              c[1].dims().end());
  const auto index = [&](std::size_t i) { return position(indices[i], x.dims()[axis], "index"); };
  return reshape(c.pick(x, axis, indices.size(), index), dims);
}

/// What the indices of a gather or a scatter name in its first input, which is seen as rows.
struct Places {
  Node rows;
  Dims named;  // A row for each index.
  Dims dims;   // Of all the numbers named.
};

// An index stands for its own position, but along one axis.
Places element_places(Call& c) {
  const Node& x = c[0];
  const std::size_t along = c.axis(0);
  const Integers indices = c.known_integers(1);
  const Dims& dims = c[1].dims();
  if (dims.size() != x.rank()) refuse("the indices must have as many axes as the data");
  Dims named(indices.size());
  for (std::size_t i = 0; i < named.size(); ++i) {
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      const auto own = static_cast<std::int64_t>(i / span_of(dims, axis + 1) % dims[axis]);
      const std::size_t size = x.dims()[axis];
      named[i] = named[i] * size + position(axis == along ? indices[i] : own, size, "index");
    }
  }
  return {reshape(x, {x.size(), 1}), named, dims};
}

// The last axis of the indices holds a place along x's axes from `shared` up to `end`.
Places block_places(Call& c) {
  const Node& x = c[0];
  const Integers indices = c.known_integers(1);
  Dims dims = c[1].dims();
  const std::size_t shared = position(c.integer("batch_dims", 0), std::min(x.rank(), dims.size()));
  const std::size_t depth = dims.back();
  const std::size_t end = shared + depth;
  if (depth == 0 || end > x.rank() || span_of(dims, 0, shared) != span_of(x.dims(), 0, shared)) {
    refuse("indices {} do not fit data {}", graph::text_of(dims), graph::text_of(x.dims()));
  }
  dims.pop_back();
  Dims named(graph::size_of(dims));
  for (std::size_t i = 0; i < named.size(); ++i) {
    named[i] = i / span_of(dims, shared);
    for (std::size_t k = 0; k < depth; ++k) {
      const std::size_t size = x.dims()[shared + k];
      named[i] = named[i] * size + position(indices[i * depth + k], size, "index");
    }
  }
  dims.insert(dims.end(), x.dims().begin() + static_cast<std::ptrdiff_t>(end), x.dims().end());
  return {reshape(x, {span_of(x.dims(), 0, end), span_of(x.dims(), end)}), named, dims};
}

Node gather_from(const Places& places) {
  return reshape(take(places.rows, 0, places.named), places.dims);
}

// The updates are put behind the data, and each row is then taken from the one or the other.
Node scatter_to(Call& c, const Places& places) {
  c.choice("reduction", {"none"});
  if (c[2].dims() != places.dims) refuse("the updates do not fit the indices");
  const std::size_t count = places.rows.dims()[0];
  c.context.graph.require_room({count});
  Dims sources(count);
  std::iota(sources.begin(), sources.end(), 0);
  for (std::size_t i = 0; i < places.named.size(); ++i) sources[places.named[i]] = count + i;
  const Node updates = reshape(c[2], dims_with(places.rows, 0, places.named.size()));
  return reshape(take(graph::concatenate({places.rows, updates}, 0), 0, sources), c[0].dims());
}

Outputs tile(Call& c) {
  const Dims repeats = dims_of(c.known_integers(1));
  Node y = c[0];
  if (repeats.size() != y.rank()) refuse("each axis needs a count");
  for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
    const std::size_t size = y.dims()[axis];
    c.context.graph.require_room({size, repeats[axis]});
    y = c.pick(y, axis, size * repeats[axis], [size](std::size_t i) { return i % size; });
  }
  return y;
}

/// The entry of `size` that a mode of padding puts at place i, which may lie outside them.
std::size_t padded_index(std::string_view mode, std::int64_t i, std::int64_t size) {
  const auto wrap = [i](std::int64_t period) { return (i % period + period) % period; };
  if (size == 0) refuse("there is nothing to pad with");
  if (mode == "edge") return std::clamp<std::int64_t>(i, 0, size - 1);
  if (mode == "wrap") return wrap(size);
  return size == 1 ? 0 : size - 1 - std::abs(wrap(2 * size - 2) - (size - 1));
}

Outputs pad(Call& c) {
  const std::string mode = c.choice("mode", {"constant", "edge", "wrap", "reflect"});
  const Integers pads = c.list("pads", 1).value_or(Integers());
  const double value = c.has(2) ? c.known_number(2) : c.number("value", 0);
  if (pads.size() != 2 * (c.has(3) ? c[3].size() : c[0].rank())) refuse("each axis needs two pads");
  const Dims axes = axes_of(c.list("axes", 3), pads.size() / 2, c[0].rank());
  Node y = c[0];
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::size_t axis = axes[i];
    const std::int64_t before = pads[i];
    const std::int64_t after = pads[axes.size() + i];
    const auto size = static_cast<std::int64_t>(y.dims()[axis]);
    const std::size_t count = dims_of({std::min(before + after, std::int64_t{1} << 62) + size})[0];
    // Negative padding crops.
    const std::int64_t first = std::clamp<std::int64_t>(-before, 0, size);
    const std::int64_t kept = std::clamp(size + after, first, size) - first;
    y = slice(y, axis, first, kept);
    if (mode == "constant") {
      const auto margin = [&](std::size_t n) { return c.filled(dims_with(y, axis, n), value); };
      const std::size_t front = std::min<std::size_t>(std::max<std::int64_t>(before, 0), count);
      y = graph::concatenate({margin(front), y, margin(count - front - kept)}, axis);
      continue;
    }
    y = c.pick(y, axis, count, [&](std::size_t k) {
      return padded_index(mode, static_cast<std::int64_t>(k) - before - first, kept);
    });
  }
  return y;
}

Outputs trilu(Call& c) {
  const Node& x = c[0];
  const double diagonal = c.has(1) ? c.known_number(1) : 0;
  const bool upper = c.flag("upper", true);
  const std::size_t rows = x.dims()[position(-2, x.rank())];
  const std::size_t columns = x.dims().back();
  const Node kept = c.tabulate({rows, columns}, [&](std::size_t i) {
    const auto offset = static_cast<double>(static_cast<std::int64_t>(i % columns - i / columns));
    return (upper ? offset >= diagonal : offset <= diagonal) ? 1 : 0;
  });
  return select(kept, x, 0);
}

}  // namespace

Operators move_operators() {
  return {{"Transpose", transpose},
          {"Concat", concat},
          {"Slice", slice},
          {"Split", split},
          {"SplitToSequence", split_to_sequence},
          {"SequenceAt", sequence_at},
          {"Gather", gather, 0},
          {"GatherElements", [](Call& c) -> Outputs { return gather_from(element_places(c)); }},
          {"GatherND", [](Call& c) -> Outputs { return gather_from(block_places(c)); }},
          {"ScatterElements", [](Call& c) -> Outputs { return scatter_to(c, element_places(c)); }},
          {"ScatterND", [](Call& c) -> Outputs { return scatter_to(c, block_places(c)); }},
          {"Tile", tile},
          {"Pad", pad},
          {"Trilu", trilu}};
}

}  // namespace halp::onnx
