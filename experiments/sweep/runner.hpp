// Carrying out runs on this machine, each in a process of its own.
#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "sweep/results.hpp"

namespace halp::cli {

class CommandLine;

struct RunnerOptions {
  std::size_t jobs = 0;     // Runs at once. 0 for as many as the cores allow, or 1 on a GPU.
  std::size_t threads = 0;  // For each run. 0 to share the cores among the jobs.
  bool quiet = false;       // Report failures alone, and no progress.
};

/// Whether a run has --cuda or its like.
bool wants_gpu(const PlannedRun& run);

/// Declares --jobs and --threads.
void add_runner_flags(CommandLine& line, RunnerOptions& options);

/// Does those of the runs that have no result in `out`, each from its checkpoint if it has one, and
/// returns what has become of all. It waits for a run that another process is doing.
///
/// Ctrl-C, SIGTERM or a hang-up stops the runs, which stay `missing`; stop_signalled() is then
/// true. \throws InputError if the folder cannot be written, or a run needs a GPU and there is
/// none.
std::vector<RunResult> run_locally(const std::filesystem::path& out,
                                   std::span<const PlannedRun> runs, const RunnerOptions& options);

}  // namespace halp::cli
