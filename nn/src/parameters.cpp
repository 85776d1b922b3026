#include "halp/nn/parameters.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/numerics/normal.hpp"

namespace halp {
namespace {

std::size_t append(std::vector<Parameter>& list, Parameter parameter) {
  if (parameter.initial.empty() || parameter.initial.size() != parameter.shape.size()) {
    throw InputError(fmt::format("{}, of shape {}, was given {} initial values", parameter.name,
                                 parameter.shape.text(), parameter.initial.size()));
  }
  Layout& layout = parameter.layout;
  if (layout.keys.empty()) layout.keys = {parameter.name};
  if (layout.dims.empty()) layout.dims = dims_of(parameter.shape);
  list.push_back(std::move(parameter));
  return list.size() - 1;
}

/// For each of `size` elements in PyTorch's order, its place in the stored order.
std::vector<std::size_t> stored_places(const Layout& layout, std::size_t size) {
  std::vector<std::size_t> places(size);
  if (layout.axes.empty()) std::iota(places.begin(), places.end(), 0);
  std::size_t filled = 1;  // The places of the axes so far. The next axis repeats them, shifted.
  for (auto axis = layout.axes.rbegin(); axis != layout.axes.rend(); ++axis) {
    std::size_t stride = 1;
    for (std::size_t later = *axis + 1; later < layout.view.size(); ++later) {
      stride *= layout.view[later];
    }
    const std::size_t block = std::exchange(filled, filled * layout.view.at(*axis));
    for (std::size_t i = block; i < filled; ++i) places.at(i) = places[i - block] + stride;
  }
  return places;
}

}  // namespace

std::vector<std::size_t> dims_of(const Shape& shape) {
  std::vector<std::size_t> dims(shape.rank());
  for (std::size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = shape[axis];
  return dims;
}

std::vector<double> Layout::to_pytorch(std::span<const double> stored) const {
  std::vector<double> values;
  values.reserve(stored.size());
  for (const std::size_t place : stored_places(*this, stored.size()))
    values.push_back(stored[place]);
  return values;
}

std::vector<double> Layout::from_pytorch(std::span<const double> values) const {
  std::vector<double> stored(values.size());
  auto value = values.begin();
  for (const std::size_t place : stored_places(*this, values.size())) stored.at(place) = *value++;
  return stored;
}

Slot Parameters::add(std::string name, const Shape& shape, std::vector<double> initial,
                     Layout layout) {
  if (frozen_) return add_buffer(std::move(name), shape, std::move(initial), std::move(layout));
  return {append(list_, {std::move(name), shape, std::move(initial), std::move(layout)}), true};
}

Slot Parameters::add_buffer(std::string name, const Shape& shape, std::vector<double> initial,
                            Layout layout) {
  return {append(buffers_, {std::move(name), shape, std::move(initial), std::move(layout)}), false};
}

std::vector<double> Parameters::normal(std::size_t count) {
  const DefaultFloatEnvironment environment;
  std::vector<double> values = random_normal(count, RandomStream(generator_()));
  for (double& value : values) value = static_cast<float>(value);
  return values;
}

std::vector<double> Parameters::uniform(std::size_t count, double low, double high) {
  const DefaultFloatEnvironment environment;
  const auto start = static_cast<float>(low);
  const float width = static_cast<float>(high) - start;
  std::vector<double> values(count);
  for (double& value : values) {
    value = static_cast<float>(generator_() & 0xFFFFFF) * 0x1p-24F * width + start;
  }
  return values;
}

std::vector<double> Parameters::fan_in_uniform(std::size_t count, std::size_t fan_in) {
  const DefaultFloatEnvironment environment;
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return uniform(count, -bound, bound);
}

}  // namespace halp
