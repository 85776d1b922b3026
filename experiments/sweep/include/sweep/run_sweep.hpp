// Carrying out a sweep: on this machine, or on a Slurm cluster as job arrays. See docs/slurm.md.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "sweep/runner.hpp"

namespace halp::sweep {

struct SlurmOptions {
  bool enabled = false;
  bool no_wait = false;
  std::string gpus;                 // For each task, such as "1" or "a100:1".
  std::size_t array_size = 0;       // 0 for as many tasks as the cluster allows.
  std::vector<std::string> sbatch;  // Options for every job, such as "--partition=short".
};

/// Does the runs of a plan that have no result in `out`, and writes the summary before and after.
///
/// Without Slurm that is run_locally. With it, this submits the runs that have no task in the queue
/// either, and waits for the tasks of all. `runner` then gives the most tasks at once, and the CPUs
/// of each. It does not wait for tasks that cannot start, whose runs stay `missing`. One more job
/// gathers the summary.
///
/// Returns nothing if the jobs go on without us, after `no_wait` or a stop signal, and has then
/// said how to watch and cancel them. \throws InputError if Slurm is missing, or accepts no job.
std::optional<std::vector<RunRecord>> run_sweep(const std::filesystem::path& out, const Plan& plan,
                                                const RunnerOptions& runner,
                                                const SlurmOptions& slurm = {});

}  // namespace halp::sweep
