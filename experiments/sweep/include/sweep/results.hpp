// The folder of a sweep, and what has become of its runs. docs/sweeps.md gives the layout.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "halp/emu/choice.hpp"
#include "halp/solvers/events.hpp"
#include "sweep/plan.hpp"

namespace halp::sweep {

/// The first two are results. A run in either of the others is still to be done.
enum class RunStatus : std::uint8_t { finished, diverged, failed, missing };
inline constexpr Choices<RunStatus, 4> run_status_names{
    "status", {"finished", "diverged", "failed", "missing"}};

struct RunRecord {
  RunStatus status = RunStatus::missing;
  std::vector<EpochEvent> epochs;  // Those completed before any overflow. Empty without a result.
  std::string message;             // How it diverged, or why it failed.
  bool is_final = false;  // Whether it ended by its certificate, as any longer run would have.

  bool is_done() const { return status == RunStatus::finished || status == RunStatus::diverged; }
};

/// Where a run keeps its files, in the sweep's folder `out`.
std::filesystem::path run_folder(const std::filesystem::path& out, const std::string& id);

/// The plan of the sweep that last wrote the summary in `out`.
std::filesystem::path plan_path(const std::filesystem::path& out);

/// The files of a run.
struct RunPaths {
  RunPaths(const std::filesystem::path& out, const std::string& id) : folder(run_folder(out, id)) {}

  std::filesystem::path folder;
  std::filesystem::path result = folder / "result.json";
  std::filesystem::path failure = folder / "failure.txt";
  std::filesystem::path trace = folder / "trace.h5";
  std::filesystem::path checkpoint = folder / "checkpoint.h5";
  std::filesystem::path log = folder / "log.txt";
  std::filesystem::path lock = folder / "run.lock";
};

/// What has become of a run. It takes no lock. A longer run of the same id answers for a shorter
/// one, and a damaged record counts as none.
RunRecord read_result(const std::filesystem::path& out, const PlannedRun& run);
std::vector<RunRecord> read_results(const std::filesystem::path& out,
                                    std::span<const PlannedRun> runs);

/// The positions of the runs that are still to be done: of those that share an id, the longest.
std::vector<std::size_t> pending_runs(const std::filesystem::path& out,
                                      std::span<const PlannedRun> runs);

/// Makes the folder if there is none. \throws InputError if it cannot be written.
void make_sweep_folder(const std::filesystem::path& out);

}  // namespace halp::sweep
