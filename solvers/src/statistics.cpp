#include "halp/solvers/statistics.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "halp/emu/block_array.hpp"

namespace halp {

void ExponentHistogram::add(std::span<const double> elements) {
  constexpr int last = bins - 1;
  const double largest = largest_finite(elements);
  if (largest > 0 && std::ilogb(largest) > top) {
    const int shift = top ? std::ilogb(largest) - *top : 0;
    const auto before = std::exchange(counts, {});
    for (int k = 0; k <= last; ++k) counts[std::min(k + shift, last)] += before[k];
    top = std::ilogb(largest);
  }
  // Neighbours tend to share a bin, so four sets of counters keep each from waiting for the last.
  constexpr int zero = last + 1;
  constexpr int special = last + 2;
  std::array<std::array<std::size_t, special + 1>, 4> lanes{};
  const int first = top.value_or(0);
  for (std::size_t i = 0; i < elements.size(); ++i) {
    const double x = elements[i];
    const auto field = static_cast<int>(std::bit_cast<std::uint64_t>(x) >> 52 & 0x7ff);
    int bin = std::min(first - (field - 1023), last);
    if (field == 0x7ff) bin = special;
    if (field == 0) bin = x == 0 ? zero : std::min(first - std::ilogb(x), last);
    ++lanes[i % lanes.size()][bin];
  }
  for (const auto& lane : lanes) {
    for (std::size_t k = 0; k < bins; ++k) counts[k] += lane[k];
    zeros += lane[zero];
    non_finite += lane[special];
  }
}

}  // namespace halp
