#include "halp/nn/parameters.hpp"

#include <fmt/format.h>

#include <cmath>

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
  list.push_back(std::move(parameter));
  return list.size() - 1;
}

}  // namespace

Slot Parameters::add(std::string name, const Shape& shape, std::vector<double> initial) {
  if (frozen_) return add_buffer(std::move(name), shape, std::move(initial));
  return {append(list_, {std::move(name), shape, std::move(initial)}), true};
}

Slot Parameters::add_buffer(std::string name, const Shape& shape, std::vector<double> initial) {
  return {append(buffers_, {std::move(name), shape, std::move(initial)}), false};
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

std::vector<double> transpose_each(std::span<const double> values, std::size_t rows,
                                   std::size_t columns) {
  std::vector<double> result(values.size());
  for (std::size_t first = 0; first < values.size(); first += rows * columns) {
    for (std::size_t i = 0; i < rows; ++i) {
      for (std::size_t j = 0; j < columns; ++j) {
        result[first + j * rows + i] = values[first + i * columns + j];
      }
    }
  }
  return result;
}

}  // namespace halp
