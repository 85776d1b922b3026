// The operators that make constants, and those that change a value's shape but move no element.
#include <algorithm>
#include <cmath>

#include "call.hpp"

namespace halp::onnx {
namespace {

Outputs constant(Call& c) {
  for (const std::string_view name :
       {"value", "value_float", "value_floats", "value_int", "value_ints"}) {
    const Attribute* given = c.attribute(name);
    if (given == nullptr) continue;
    const auto& [type, dims, numbers] = given->array;
    coding_of(c.type = type);
    return c.context.graph.constant(name.ends_with('t') ? Dims() : dims, numbers);
  }
  refuse("halp cannot hold a constant of strings, or a sparse one");
}

Outputs constant_of_shape(Call& c) {
  const Attribute* given = c.attribute("value");
  coding_of(c.type = given != nullptr ? given->array.type : Type::fp32);
  return c.filled(dims_of(c.known_integers(0)), c.number("value", 0));
}

Outputs range(Call& c) {
  c.attribute("stash_type");
  const double start = c.known_number(0);
  const double step = c.known_number(2);
  const double count = std::max(std::ceil((c.known_number(1) - start) / step), 0.0);
  return c.tabulate(dims_of({integer_of(count)}),
                    [&](std::size_t i) { return start + static_cast<double>(i) * step; });
}

Outputs shape(Call& c) {
  const Dims& dims = c[0].dims();
  const auto bound = [&, rank = static_cast<std::int64_t>(dims.size())](std::int64_t given) {
    return static_cast<std::size_t>(
        std::clamp<std::int64_t>(given + (given < 0 ? rank : 0), 0, rank));
  };
  const std::size_t start = bound(c.integer("start", 0));
  const std::size_t end = std::max(bound(c.integer("end", most_axes)), start);
  c.type = Type::int64;
  return c.tabulate({end - start},
                    [&](std::size_t i) { return static_cast<double>(dims[start + i]); });
}

Outputs size(Call& c) {
  c.type = Type::int64;
  return c.filled({}, static_cast<double>(c[0].size()));
}

// In a file of one batch size, that size is written into each reshape. This finds it where it
// usually is, as a factor of the first dimension. OnnxModel checks the result.
void stretch(const Call& c, Integers& sizes) {
  if (!c.context.stretch || c[0].is_constant() || c[0].rank() == 0 || sizes.empty()) return;
  const auto [exported, batch] = *c.context.stretch;
  if (sizes[0] <= 0 || sizes[0] % exported != 0) return;
  double product = 1;
  for (const std::int64_t size : sizes) product *= static_cast<double>(size);
  const bool short_of_batch = product * static_cast<double>(batch) ==
                              static_cast<double>(c[0].size()) * static_cast<double>(exported);
  const bool names_batch = std::cmp_equal(sizes[0], exported) && c[0].dims()[0] == batch;
  if (short_of_batch || (product <= 0 && names_batch)) {
    sizes[0] = static_cast<std::int64_t>(sizes[0] / exported * batch);
  }
}

Outputs reshape(Call& c) {
  const Node& x = c[0];
  Integers sizes = c.known_integers(1);
  stretch(c, sizes);
  const bool copies = !c.flag("allowzero");
  for (std::size_t i = 0; copies && i < std::min(sizes.size(), x.rank()); ++i) {
    if (sizes[i] == 0) sizes[i] = static_cast<std::int64_t>(x.dims()[i]);
  }
  if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
    *open = 1;
    const std::size_t rest = graph::size_of(dims_of(sizes));
    *open = static_cast<std::int64_t>(x.size() / std::max<std::size_t>(rest, 1));
  }
  return reshape(x, dims_of(sizes));
}

Outputs flatten(Call& c) {
  const Node& x = c[0];
  const bool at_end = std::cmp_equal(c.integer("axis", 1), x.rank());
  const std::size_t axis = at_end ? x.rank() : c.axis(1);
  return reshape(x, {span_of(x.dims(), 0, axis), span_of(x.dims(), axis)});
}

Outputs squeeze(Call& c) {
  const Node& x = c[0];
  const std::optional<Integers> axes = c.list("axes", 1);
  std::set<std::size_t> named;
  for (const std::int64_t axis : axes.value_or(Integers())) named.insert(position(axis, x.rank()));
  Dims dims;
  for (std::size_t i = 0; i < x.rank(); ++i) {
    if (axes ? !named.contains(i) : x.dims()[i] != 1) dims.push_back(x.dims()[i]);
  }
  return reshape(x, dims);
}

Outputs unsqueeze(Call& c) {
  const Node& x = c[0];
  const Integers axes = c.list("axes", 1).value_or(Integers());
  std::set<std::size_t> added;
  for (const std::int64_t axis : axes) added.insert(position(axis, x.rank() + axes.size()));
  if (added.size() != axes.size()) refuse("an axis is named twice");
  Dims dims = x.dims();
  for (const std::size_t axis : added) {
    dims.insert(dims.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  }
  return reshape(x, dims);
}

Outputs expand(Call& c) {
  return broadcast_to(c[0], graph::broadcast_dims(c[0].dims(), dims_of(c.known_integers(1))));
}

}  // namespace

Operators shape_operators() {
  return {{"Constant", constant},   {"ConstantOfShape", constant_of_shape},
          {"Range", range},         {"Shape", shape},
          {"Size", size},           {"Reshape", reshape},
          {"Flatten", flatten},     {"Squeeze", squeeze},
          {"Unsqueeze", unsqueeze}, {"Expand", expand}};
}

}  // namespace halp::onnx
