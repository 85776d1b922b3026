// The search of halp minbits --per-layer, apart from what it means to try a recipe.
// docs/minbits.md describes it.
#pragma once

#include <cstdint>

#include "sweep/format_space.hpp"
#include "sweep/layer_parts.hpp"

namespace halp::sweep {

/// A choice of formats for a run.
struct Recipe {
  FormatIndex common = 0;
  std::vector<FormatIndex> parts{};  // One for each part, or none if all have the common one.

  FormatIndex format_of(std::size_t part) const { return parts.empty() ? common : parts[part]; }
  auto operator<=>(const Recipe&) const = default;
};

/// The bits of a value, on average over all the parts' values.
double mean_bits(const Recipe& recipe, const FormatSpace& space, std::span<const Part> parts);

using Seeds = std::vector<std::uint32_t>;

/// Says for each recipe whether it reaches the target with every seed. It may be asked twice.
using RecipeTrial = std::function<std::vector<bool>(const std::vector<Recipe>&, const Seeds&)>;

/// FormatSpace::search, in which a format must reach the target with every seed.
FormatSearch search_single(const FormatSpace& space, const Seeds& seeds, const RecipeTrial& trial);

/// A test of a recipe on seeds that nothing was tried on before.
struct Confirmation {
  Recipe recipe;
  Seeds seeds;
  bool passed = false;
};

struct LayerSearch {
  FormatSearch single;  // The last search for one format.
  /// In the order in which they were made. At most two have passed: a single format, and then a
  /// recipe that has fewer bits.
  std::vector<Confirmation> confirmations;

  /// The last that passed, or null.
  const Confirmation* answer() const;
};

/// A change is not tried if it would lower the mean by fewer bits than this.
inline constexpr double least_saving = 0.01;
/// How many single formats, and then how many recipes, may be tested on fresh seeds.
inline constexpr int most_confirmations = 5;

/// Finds the best single format, and from there narrows the parts for as long as the target is
/// reached with `seeds`. Either result counts only if it then does so with `fresh` new seeds.
LayerSearch search_layers(const FormatSpace& space, std::span<const Part> parts, Seeds seeds,
                          std::size_t fresh, const RecipeTrial& trial);

}  // namespace halp::sweep
