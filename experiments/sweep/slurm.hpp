// Carrying out runs on a Slurm cluster, each as a task of a job array. See docs/slurm.md.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sweep/runner.hpp"

namespace halp::cli {

struct SlurmOptions {
  bool enabled = false;
  bool no_wait = false;
  std::string gpus;                 // For each task, such as "1" or "a100:1".
  std::size_t array_size = 0;       // 0 for as many tasks as the cluster allows.
  std::vector<std::string> sbatch;  // Options for every job, such as "--partition=short".
};

/// Declares --slurm and the flags that go with it.
void add_slurm_flags(CommandLine& line, SlurmOptions& options);

/// \throws InputError if one of those was given without --slurm.
void check_slurm_flags(const SlurmOptions& options);

/// Without --slurm, run_locally. With it, submits the runs that have neither a result nor a task in
/// the queue, and waits for the tasks of all. `runner` then gives the most tasks at once, and the
/// CPUs of each. It does not wait for tasks that cannot start, whose runs stay `missing`. One more
/// job gathers the summary of the plan that begin_sweep saved in `out`.
///
/// Returns nothing if the jobs go on without us, after --no-wait or a stop signal, and has then
/// said how to watch and cancel them. \throws InputError if Slurm is missing, or accepts no job.
std::optional<std::vector<RunResult>> carry_out(const std::filesystem::path& out,
                                                std::span<const PlannedRun> runs,
                                                const RunnerOptions& runner,
                                                const SlurmOptions& options);

}  // namespace halp::cli
