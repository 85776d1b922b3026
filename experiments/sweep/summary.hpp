// What a sweep ends with: its files of results, and its table.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "commands.hpp"
#include "sweep/results.hpp"

namespace halp::cli {

// Each function takes a result for each run of the plan.

/// Replaces summary.csv and sweep.json in `out`.
void write_summary(const std::filesystem::path& out, const Plan& plan,
                   std::span<const RunResult> results);

/// A row for each setting, with the mean and the standard deviation over its seeds.
std::string summary_table(const Plan& plan, std::span<const RunResult> results);

/// Says on standard error how many runs ended in each way. Returns `done` if all have a result.
Status report_outcome(const std::filesystem::path& out, std::span<const RunResult> results);

/// Reads the results that are in `out`, writes the summary, prints the table and reports the
/// outcome.
Status gather(const std::filesystem::path& out, const Plan& plan);

}  // namespace halp::cli
