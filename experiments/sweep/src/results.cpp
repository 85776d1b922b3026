#include "sweep/results.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <unordered_map>

#include "halp/emu/error.hpp"
#include "records.hpp"
#include "support/staged_file.hpp"

namespace halp::sweep {

namespace fs = std::filesystem;

fs::path run_folder(const fs::path& out, const std::string& id) { return out / "runs" / id; }

fs::path plan_path(const fs::path& out) { return out / "plan.jsonl"; }

RunRecord read_result(const fs::path& out, const PlannedRun& run) {
  const RunPaths paths(out, run.id);
  std::optional<RunRecord> result;
  if (const auto text = read_file(paths.result)) result = parse_result_record(*text, run.id);
  // No epoch depends on how many are to follow it.
  if (result && result->epochs.size() >= run.epochs) {
    result->epochs.resize(run.epochs);
    return {RunStatus::finished, std::move(result->epochs), ""};
  }
  if (result && (result->status == RunStatus::diverged || result->is_final))
    return std::move(*result);
  const std::optional<std::string> failure = read_file(paths.failure);
  if (!failure) return {};
  return {RunStatus::failed, {}, failure->substr(0, failure->find_last_not_of('\n') + 1)};
}

std::vector<RunRecord> read_results(const fs::path& out, std::span<const PlannedRun> runs) {
  std::vector<RunRecord> results;
  results.reserve(runs.size());
  for (const PlannedRun& run : runs) results.push_back(read_result(out, run));
  return results;
}

std::vector<std::size_t> pending_runs(const fs::path& out, std::span<const PlannedRun> runs) {
  std::unordered_map<std::string_view, std::size_t> longest;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    std::size_t& chosen = longest.try_emplace(runs[i].id, i).first->second;
    if (runs[i].epochs > runs[chosen].epochs) chosen = i;
  }
  std::vector<std::size_t> pending;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    if (longest[runs[i].id] == i && !read_result(out, runs[i]).is_done()) pending.push_back(i);
  }
  return pending;
}

void make_sweep_folder(const fs::path& out) {
  const auto refuse = [&out](std::string_view cause) {
    throw InputError(fmt::format("cannot keep a sweep in '{}': {}", out.string(), cause));
  };
  std::error_code error;
  for (const fs::path& folder : {out, out / "runs"}) {
    fs::create_directories(folder, error);
    if (!error && access(folder.c_str(), R_OK | W_OK | X_OK) != 0) {
      error = {errno, std::generic_category()};
    }
    if (error) refuse(error.message());
  }
}

}  // namespace halp::sweep
