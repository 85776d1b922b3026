// Finds a small set of parts that is enough, with few questions.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace halp::blaming {

/// Indices of suspects.
using Subset = std::vector<std::size_t>;
/// Whether mending these cures the run; or nothing if the budget allows no answer.
using Question = std::function<std::optional<bool>(const Subset&)>;

/// The least union of `parts` that was seen to be enough, or an empty one if none was. They come
/// likeliest first, and the first `alone` are each asked about by themselves. `all_suffice` says
/// whether the union of all is known to be enough.
Subset least_sufficient(std::span<const Subset> parts, std::size_t alone, bool all_suffice,
                        const Question& suffices);

}  // namespace halp::blaming
