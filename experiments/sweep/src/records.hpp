// The JSON of a sweep. It is all made and read in one source file, as the library is slow to
// compile.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "halp/experiments/dataset.hpp"
#include "sweep/results.hpp"

namespace halp::sweep {

/// The `sweep_version` of the folders that this release writes, and the newest that it reads.
inline constexpr int sweep_version = 1;

/// The text of a run's result.json.
std::string result_record(const std::string& id, const RunRecord& result);
/// Nothing unless `text` is a whole record of a result, and of this run.
std::optional<RunRecord> parse_result_record(std::string_view text, const std::string& id);

/// The text of a saved plan: a line about the plan, and one for each run.
/// `first_edition` is that of the halp that made the folder. For `search`, see write_summary.
std::string plan_record(const Plan& plan, int first_edition = current_edition,
                        std::string_view search = {});
/// With `only`, the plan has that run alone. \throws InputError with the number of a damaged line.
Plan parse_plan_record(std::string_view text, std::optional<std::size_t> only = {});

/// The first line of a saved plan.
struct PlanHeading {
  std::string name;
  int first_edition;
};

/// Nothing unless the file begins as a plan of this sweep_version does.
std::optional<PlanHeading> read_plan_heading(const std::filesystem::path& path);

/// The edition of the halp that made the sweep's folder `out`, or the current one if it has no
/// runs.
int first_edition_of(const std::filesystem::path& out);

}  // namespace halp::sweep
