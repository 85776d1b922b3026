#include "bisection.hpp"

#include <algorithm>

namespace halp::blaming {
namespace {

Subset joined(Subset all, std::span<const Subset> parts) {
  for (const Subset& part : parts) all.insert(all.end(), part.begin(), part.end());
  std::ranges::sort(all);
  return all;
}

}  // namespace

// The shortest prefix that is enough needs its last part. That part is kept, and the search goes on
// among those before it. So k needed parts out of n take about k·log₂ n questions.
Subset least_sufficient(std::span<const Subset> parts, std::size_t alone, bool all_suffice,
                        const Question& suffices) {
  Subset best = all_suffice ? joined({}, parts) : Subset();
  bool answered = true;
  const auto ask = [&](const Subset& subset) {
    const std::optional<bool> answer = answered ? suffices(subset) : std::nullopt;
    answered = answer.has_value();
    if (answer == true) best = subset;
    return answer == true;
  };
  for (const Subset& part : parts.first(std::min(alone, parts.size()))) {
    if (ask(joined({}, {&part, 1}))) return best;
  }
  if (parts.empty() || (!all_suffice && !ask(joined({}, parts)))) return best;
  for (Subset kept; answered && !parts.empty();) {
    std::size_t too_few = 0;
    std::size_t enough = parts.size();
    while (enough - too_few > 1) {
      const std::size_t middle = (too_few + enough) / 2;
      (ask(joined(kept, parts.first(middle))) ? enough : too_few) = middle;
    }
    kept = joined(kept, parts.subspan(enough - 1, 1));
    parts = parts.first(enough - 1);
    if (ask(kept)) break;
  }
  return best;
}

}  // namespace halp::blaming
