// What a sweep ends with: its files of results, and its table.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "sweep/results.hpp"

namespace halp::sweep {

// Wherever there are `results`, there is one for each run of the plan.

/// Says on standard error how many runs there are, and how many are done.
void print_count(const Plan& plan, std::span<const RunRecord> results);

/// Prints a line for each run: its id, what has become of it, and a command that does the same.
void list_runs(const Plan& plan, std::span<const RunRecord> results);

/// Replaces summary.csv and plan.jsonl in `out`. If the runs are those of a search, `search` is a
/// JSON object that says what it looked for and found.
/// \throws InputError if either is there and is not a sweep's, or is the input of a run.
void write_summary(const std::filesystem::path& out, const Plan& plan,
                   std::span<const RunRecord> results, std::string_view search = {});

/// The sweep in `out` as it now stands, as a JSON object: its name, its axes, any search, and for
/// each run the summary's columns and every epoch. \throws InputError if `out` holds no sweep that
/// can be read.
std::string sweep_json(const std::filesystem::path& out);

/// Rows of equal length as aligned text.
/// The columns from `first_number` up to `end_number` are set to the right, the others to the left.
std::string lay_out(const std::vector<std::vector<std::string>>& rows, std::size_t first_number,
                    std::size_t end_number);

/// A row for each setting, with the mean and the standard deviation over its seeds.
std::string summary_table(const Plan& plan, std::span<const RunRecord> results);

/// Says on standard error how many runs ended in each way. Returns whether all have a result.
bool report_outcome(const std::filesystem::path& out, std::span<const RunRecord> results);

/// Reads the results that are in `out`, writes the summary, prints the table and reports the
/// outcome.
bool gather(const std::filesystem::path& out, const Plan& plan);

}  // namespace halp::sweep
