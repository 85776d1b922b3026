/// \file
/// A shuffle that is the same with every standard library, unlike std::shuffle.
#pragma once

#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "halp/emu/random.hpp"

namespace halp {

/// The numbers below `count`, which is less than 2^32, in random order.
inline std::vector<std::size_t> random_permutation(std::size_t count, RandomStream random) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  for (std::size_t i = 1; i < count; ++i) {
    std::swap(order[i], order[random.bits(i) * std::uint64_t{i + 1} >> 32]);
  }
  return order;
}

}  // namespace halp
