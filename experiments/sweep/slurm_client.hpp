// Talking to Slurm through its commands. No shell is involved, so every word arrives as it is.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

namespace halp::cli::slurm {

/// A job, or a task of an array, as squeue shows it.
struct Job {
  std::string state;   // Such as PENDING or TIMEOUT.
  std::string reason;  // Why it is waiting.

  bool has_ended() const;
};

/// By their ids: "12" for a job, and "12_3" for a task of array 12.
using Jobs = std::map<std::string, Job>;

// These throw InputError, with Slurm's own words, if their command is missing or fails.

/// The most tasks that the cluster allows in an array.
std::size_t most_array_tasks();

/// Runs sbatch, and returns the id of the job.
std::string submit(std::vector<std::string> arguments);

/// This user's jobs of that name. Slurm forgets a job some minutes after its end.
Jobs find_jobs(const std::string& name);

/// Cancels a job unless it has started. Returns false, rather than throw, if scancel fails.
bool cancel_if_pending(const std::string& id);

}  // namespace halp::cli::slurm
