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

  bool is_reached(const RunResult& result) const;
};

struct TriedRun {
  PlannedRun run;
  RunResult result;
};

struct Finding {
  Target target;
  Widths least;
  Widths most;
  BitSearch search{};
  std::map<Widths, std::vector<TriedRun>> runs{};  // One for each seed.
};

/// A row for each format that was tried, and then the answer.
std::string finding_text(const Finding& finding);
/// One object on one line, with every run.
std::string finding_json(const Finding& finding);

}  // namespace halp::cli
