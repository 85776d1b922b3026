#include "halp/nn/parameters.hpp"

#include <fmt/core.h>

#include <cmath>

#include "halp/emu/error.hpp"

namespace halp {

std::size_t Parameters::add(std::string name, const Shape& shape, std::vector<double> initial) {
  if (initial.empty() || initial.size() != shape.size()) {
    throw InputError(fmt::format("parameter {} of shape {} was given {} initial values", name,
                                 shape.text(), initial.size()));
  }
  list_.push_back({std::move(name), shape, std::move(initial)});
  return list_.size() - 1;
}

std::vector<double> Parameters::uniform(std::size_t count, double low, double high) {
  const auto start = static_cast<float>(low);
  const float width = static_cast<float>(high) - start;
  std::vector<double> values(count);
  for (double& value : values) {
    value = static_cast<float>(generator_() & 0xFFFFFF) * 0x1p-24F * width + start;
  }
  return values;
}

std::vector<double> Parameters::fan_in_uniform(std::size_t count, std::size_t fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  return uniform(count, -bound, bound);
}

}  // namespace halp
