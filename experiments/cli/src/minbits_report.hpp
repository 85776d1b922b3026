// What halp minbits has found, and how it is printed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sweep/bit_search.hpp"
#include "sweep/results.hpp"

namespace halp::cli {

/// What a run must show after its last epoch: each of these that is set.
struct Target {
  std::optional<double> grad_norm;  // At most.
  std::optional<double> accuracy;   // At least.

  bool is_reached(const sweep::RunRecord& result) const;
};

struct TriedRun {
  sweep::PlannedRun run;
  sweep::RunRecord result;
};

struct SearchReport {
  Target target;
  sweep::Widths least;
  sweep::Widths most;
  sweep::BitSearch search{};
  std::map<sweep::Widths, std::vector<TriedRun>> runs{};  // One for each seed.
};

/// A row for each format that was tried, and then the answer.
std::string search_text(const SearchReport& report);
/// One object on one line, with every run.
std::string search_json(const SearchReport& report);

}  // namespace halp::cli
