// What halp minbits has found, and how it is printed.
#pragma once

#include "minbits_trials.hpp"

namespace halp::cli {

struct SearchReport {
  const MinbitsRequest& request;
  const TriedRecipes& tried;
  sweep::LayerSearch found{};  // Without --per-layer, it has no confirmations.

  std::optional<sweep::Recipe> answer() const {
    if (request.per_layer) {
      return found.answer() != nullptr ? std::optional(found.answer()->recipe) : std::nullopt;
    }
    if (found.single.best.empty()) return std::nullopt;
    return sweep::Recipe{found.single.best[0]};
  }
  /// The single formats that were tried, from the fewest bits to the most.
  std::vector<sweep::FormatIndex> formats_tried() const;
};

/// A row for each format that was tried, or for each layer, and then the answer.
std::string search_text(const SearchReport& report);
/// One object on one line.
std::string search_json(const SearchReport& report, bool with_runs);
/// The part of that which is known before the search.
std::string question_json(const MinbitsRequest& request);

}  // namespace halp::cli
