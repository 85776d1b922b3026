#include "call.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halp::onnx {
namespace {

Integers integers_of(std::span<const double> numbers) {
  Integers integers(numbers.size());
  std::ranges::transform(numbers, integers.begin(), integer_of);
  return integers;
}

}  // namespace

Call::Call(Context& shared, const FileNode& source, std::int64_t version, std::vector<Term> inputs)
    : context(shared),
      node(source),
      opset(version),
      type(inputs.empty() ? Type::none : inputs[0].type),
      inputs_(std::move(inputs)) {}

const Term& Call::term(std::size_t i) const {
  if (!has(i)) refuse("input {} is missing", i + 1);
  return inputs_[i];
}

const Node& Call::operator[](std::size_t i) const {
  if (!term(i).node) refuse("input {} is a sequence, not a tensor", i + 1);
  return inputs_[i].node;
}

std::span<const double> Call::known(std::size_t i) const {
  if (!(*this)[i].is_constant()) {
    refuse("input {}, {}, must be a constant, but depends on the examples or the weights", i + 1,
           shown(node.inputs[i]));
  }
  return (*this)[i].numbers();
}

double Call::known_number(std::size_t i) const {
  if (known(i).size() != 1) refuse("input {} must be one number", i + 1);
  return known(i)[0];
}

Integers Call::known_integers(std::size_t i) const { return integers_of(known(i)); }

const Attribute* Call::attribute(std::string_view name) {
  read_.emplace(name);
  const auto found = node.attributes.find(name);
  return found == node.attributes.end() ? nullptr : &found->second;
}

double Call::number(std::string_view name, std::optional<double> otherwise) {
  const Attribute* given = attribute(name);
  if (given == nullptr && otherwise) return *otherwise;
  if (given == nullptr || given->array.numbers.size() != 1) {
    refuse("the attribute {} must be one number", name);
  }
  return given->array.numbers[0];
}

std::int64_t Call::integer(std::string_view name, std::optional<double> otherwise) {
  return integer_of(number(name, otherwise));
}

std::string Call::text(std::string_view name, std::string_view otherwise) {
  const Attribute* given = attribute(name);
  if (given != nullptr && given->texts.size() != 1) refuse("the attribute {} must be text", name);
  return given != nullptr ? given->texts[0] : std::string(otherwise);
}

std::string Call::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  std::string given = text(name, *choices.begin());
  if (std::ranges::count(choices, given) > 0) return given;
  refuse("the attribute {} is {}, but halp supports only {}", name, shown(given),
         fmt::join(choices, ", "));
}

Dims Call::sizes(std::string_view name, std::size_t count, const Dims& otherwise) {
  const std::optional<Integers> given = list(name);
  Dims values = given ? dims_of(*given) : otherwise;
  if (values.size() != count) refuse("the attribute {} must have {} numbers", name, count);
  return values;
}

std::optional<Integers> Call::list(std::string_view name, std::size_t i) {
  if (const Attribute* given = attribute(name)) return integers_of(given->array.numbers);
  return has(i) ? std::optional(known_integers(i)) : std::nullopt;
}

std::size_t Call::axis(std::optional<double> otherwise) {
  return position(integer("axis", otherwise), (*this)[0].rank());
}

void Call::require_all_read() const {
  for (const auto& [name, value] : node.attributes) {
    if (!read_.contains(name)) refuse("the attribute {} is not supported", shown(name));
  }
}

Node Call::tabulate(const Dims& dims, const std::function<double(std::size_t)>& f) const {
  context.graph.require_room(dims);
  std::vector<double> numbers(graph::size_of(dims));
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = f(i);
  return context.graph.constant(dims, std::move(numbers));
}

Node Call::filled(const Dims& dims, double value) const {
  return tabulate(dims, [value](std::size_t) { return value; });
}

Node Call::pick(const Node& x, std::size_t axis, std::size_t count,
                const std::function<std::size_t(std::size_t)>& index) const {
  context.graph.require_room({count});
  Dims indices(count);
  for (std::size_t i = 0; i < count; ++i) indices[i] = index(i);
  return take(x, axis, indices);
}

std::int64_t integer_of(double number) {
  if (number != std::floor(number)) refuse("{} stands where a whole number must", number);
  return static_cast<std::int64_t>(std::clamp(number, -0x1p62 + 1024, 0x1p62 - 1024));
}

std::size_t position(std::int64_t index, std::size_t count, std::string_view what) {
  const auto end = static_cast<std::int64_t>(count);
  if (index < -end || index >= end) refuse("{} {} is not among {}", what, index, count);
  return index < 0 ? index + end : index;
}

Dims dims_of(const Integers& sizes) {
  for (const std::int64_t size : sizes) {
    if (size < 0 || size >> 40 != 0) refuse("{} stands where a size must", size);
  }
  return {sizes.begin(), sizes.end()};
}

std::size_t span_of(const Dims& dims, std::size_t begin, std::size_t end) {
  return graph::size_of(std::span(dims).first(std::min(end, dims.size())).subspan(begin));
}

Dims moved_axis(std::size_t rank, std::size_t from, std::size_t to) {
  if (from >= rank || to >= rank) refuse("a value of {} axes has too few", rank);
  Dims order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::erase(order, from);
  order.insert(order.begin() + static_cast<std::ptrdiff_t>(to), from);
  return order;
}

Node move_axis(const Node& x, std::size_t from, std::size_t to) {
  const Dims order = moved_axis(x.rank(), from, to);
  return from == to ? x : permute(x, order);
}

Dims dims_with(const Node& x, std::size_t axis, std::optional<std::size_t> size) {
  Dims dims = x.dims();
  dims[axis] = size.value_or(0);
  if (!size) dims.erase(dims.begin() + static_cast<std::ptrdiff_t>(axis));
  return dims;
}

std::size_t sides_of(const Node& images) {
  if (images.rank() < 3) refuse("shape {} is not a batch of images", graph::text_of(images.dims()));
  return images.rank() - 2;
}

}  // namespace halp::onnx
