/// \file
/// Normal draws that are the same with every standard library, unlike std::normal_distribution.
#pragma once

#include <cmath>
#include <vector>

#include "halp/emu/float_environment.hpp"
#include "halp/emu/random.hpp"
#include "halp/numerics/math.hpp"

namespace halp {

/// `count` standard normal numbers, by Marsaglia's polar method.
inline std::vector<double> random_normal(std::size_t count, RandomStream random) {
  const DefaultFloatEnvironment environment;
  std::vector<double> result;
  result.reserve(count);
  for (std::uint64_t i = 0; result.size() < count; i += 2) {
    const double u = (random.bits(i) + 0.5) * 0x1p-31 - 1;
    const double v = (random.bits(i + 1) + 0.5) * 0x1p-31 - 1;
    const double s = u * u + v * v;
    if (s < 1) result.push_back(u * std::sqrt(-2 * math::log(s) / s));
  }
  return result;
}

}  // namespace halp
