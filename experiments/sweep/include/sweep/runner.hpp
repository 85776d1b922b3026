// Carrying out runs on this machine, each in a process of its own.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "sweep/results.hpp"

namespace halp::sweep {

struct RunnerOptions {
  std::size_t jobs = 0;     // Runs at once. 0 for as many as the cores allow, or 1 on a GPU.
  std::size_t threads = 0;  // For each run. 0 to share the cores among the jobs.
  // What starts a process that calls run_in_child with the words that follow. This is the running
  // program even if its file has been replaced since.
  std::string program = "/proc/self/exe";
  std::vector<std::string> words{"halp", "sweep-run"};
  std::function<bool()> should_stop{};  // If set, it is asked instead of catching signals.
};

/// Whether a run is to use a GPU.
bool wants_gpu(const PlannedRun& run);

/// Does those of the runs that have no result in `out`, each from its checkpoint if it has one, and
/// returns what has become of all. It waits for a run that another process is doing.
///
/// Ctrl-C, SIGTERM or a hang-up stops the runs, which stay `missing`; stop_signalled() is then
/// true. \throws InputError if the folder cannot be written, or a run needs a GPU and there is
/// none.
std::vector<RunRecord> run_locally(const std::filesystem::path& out,
                                   std::span<const PlannedRun> runs, const RunnerOptions& options);

}  // namespace halp::sweep
