#include "halp/emu/choice.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

/// The fewest insertions, deletions, replacements and swaps of neighbours that turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector distance(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        distance[i][j] = i + j;
        continue;
      }
      distance[i][j] = std::min({distance[i - 1][j] + 1, distance[i][j - 1] + 1,
                                 distance[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        distance[i][j] = std::min(distance[i][j], distance[i - 2][j - 2] + 1);
      }
    }
  }
  return distance[a.size()][b.size()];
}

}  // namespace

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

std::string_view nearest_name(std::string_view word, std::span<const std::string_view> names) {
  const std::string typed = lower_case(word);
  // A name that holds the whole word, or is held by it, counts as one slip away: `--epochs` is
  // nearer to `--n-epochs`, and `nearest` to `near`, than their lengths suggest.
  const auto slips = [&typed](std::string_view name) {
    const std::string candidate = lower_case(name);
    const std::size_t distance = edit_distance(typed, candidate);
    const bool nested =
        std::min(typed.size(), candidate.size()) >= 4 &&
        (candidate.find(typed) != std::string::npos || typed.find(candidate) != std::string::npos);
    return std::pair(nested ? std::min<std::size_t>(distance, 1) : distance, distance);
  };
  return *std::min_element(names.begin(), names.end(),
                           [&slips](auto a, auto b) { return slips(a) < slips(b); });
}

std::size_t find_name(std::string_view what, std::string_view word,
                      std::span<const std::string_view> names) {
  const std::string typed = lower_case(word);
  const auto found = std::find_if(names.begin(), names.end(),
                                  [&typed](auto name) { return lower_case(name) == typed; });
  if (found != names.end()) return static_cast<std::size_t>(found - names.begin());
  throw InputError(fmt::format("unknown {} '{}': did you mean '{}'? The choices are {}", what, word,
                               nearest_name(word, names), fmt::join(names, ", ")));
}

}  // namespace halp
