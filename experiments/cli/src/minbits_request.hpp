// What halp minbits is asked to find.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include "sweep/layer_search.hpp"
#include "sweep/runner.hpp"

namespace halp::cli {

using Measure = std::optional<double> EpochEvent::*;

/// A measure after the last epoch, if the run finished and it is finite.
std::optional<double> measured(const sweep::RunRecord& result, Measure measure);

/// What a run must show after its last epoch: each of these that is set.
struct Target {
  std::optional<double> grad_norm;  // At most.
  std::optional<double> accuracy;   // At least.

  bool is_reached(const sweep::RunRecord& result) const;
};

struct MinbitsRequest {
  Target target;
  sweep::FormatSpace space{{}, {}};
  std::optional<Role> role;
  sweep::Seeds seeds;  // If there are none, each format has one run, with the seed of `settings`.
  bool per_layer = false;
  std::size_t fresh_seeds = 0;
  std::vector<sweep::Part> parts;  // Under --per-layer.
  std::filesystem::path out;
  sweep::RunnerOptions runner;
  bool json = false;
  Settings settings;  // Those of halp train.

  /// The option that the search varies: "format", or such as "gradient_format".
  std::string format_option() const;
  /// What to add to `settings` for a run with this recipe.
  Settings settings_for(const sweep::Recipe& recipe) const;
  double bits_of(const sweep::Recipe& recipe) const { return mean_bits(recipe, space, parts); }
};

/// As --seeds takes them, such as "1,7..9".
std::string seeds_text(sweep::Seeds seeds);

/// Returns nothing if the help was asked for, and has been printed. It leaves `parts` empty.
std::optional<MinbitsRequest> parse_minbits_flags(std::span<const std::string> arguments);

/// The parts whose format the search may choose. \throws InputError if there are none.
std::vector<sweep::Part> parts_to_search(const MinbitsRequest& request);

}  // namespace halp::cli
