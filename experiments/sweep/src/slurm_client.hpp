// Talking to Slurm through its commands.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace halp::sweep::slurm {

/// A job, or a task of an array, as squeue shows it.
struct Job {
  std::string state;     // Such as PENDING or TIMEOUT.
  std::string priority;  // "0" if it is held.
  std::string reason;    // Why it is waiting.

  bool has_ended() const;
  /// Whether it is running, or is about to start or to end.
  bool is_active() const;
  /// Whether it cannot start until someone releases it, or changes it or the cluster's limits.
  bool is_stuck() const;
};

/// By their ids: "12" for a job, and "12_3" for a task of array 12.
using Jobs = std::map<std::string, Job>;

/// One cluster. Its functions throw InputError, with Slurm's own words, if their command is missing
/// or fails.
struct Cluster {
  std::string name;  // Empty for the cluster of this machine.

  /// The one that $SBATCH_CLUSTERS or $SLURM_CLUSTERS names. \throws InputError if it is several.
  static Cluster from_environment();

  /// The words of a Slurm command, with the option that aims it at this cluster.
  std::vector<std::string> command(std::vector<std::string> words) const;

  /// The most tasks that the cluster allows in an array.
  std::size_t most_array_tasks() const;

  /// Runs sbatch, and returns the id of the job. If it throws, Slurm may yet have taken the job.
  std::string submit(std::vector<std::string> arguments) const;

  /// This user's jobs of that name. Slurm forgets a job some minutes after its end.
  Jobs find_jobs(const std::string& job_name) const;

  /// The id of the job or array among those that was submitted with this script, unless it has
  /// failed.
  std::optional<std::string> find_by_script(const std::string& job_name,
                                            const std::string& script) const;

  /// Cancels a job unless it has started. Returns false, rather than throw, if scancel fails.
  bool cancel_if_pending(const std::string& id) const;
};

}  // namespace halp::sweep::slurm
