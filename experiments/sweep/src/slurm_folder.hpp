// What a sweep's folder remembers of its job arrays. docs/slurm.md gives the layout.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "slurm_client.hpp"
#include "support/file_lock.hpp"
#include "support/staged_file.hpp"
#include "sweep/plan.hpp"

namespace halp::sweep::slurm {

/// A task that was submitted for a run.
struct Task {
  std::string id;  // Slurm's, such as "12_3".
  std::size_t epochs = 0;
  std::filesystem::path log;
};

/// The folder `slurm` of a sweep. It holds a numbered folder for each array.
class Folder {
 public:
  /// Makes it, and waits until no other process is submitting from it.
  explicit Folder(const std::filesystem::path& out);
  /// Lets others submit.
  void unlock() { lock_.reset(); }

  const std::filesystem::path& path() const { return path_; }
  /// The sweep's folder, by a path that holds in any working directory.
  const std::filesystem::path& out() const { return out_; }
  /// The name of all its jobs, which is safe to paste into a shell.
  std::string job_name() const;
  /// Where its jobs are: on the cluster that was asked for, unless another still has some.
  const Cluster& cluster() const { return cluster_; }

  /// Submits an array with a task for each run, and returns its id. `options` are for sbatch.
  std::string submit_array(std::vector<PlannedRun> runs, std::size_t most_at_once,
                           std::vector<std::string> options);
  /// Submits the job that gathers the summary.
  void submit_gathering(std::vector<std::string> options) const;

  /// All the tasks ever submitted that do as much as this run, the latest first.
  std::vector<Task> tasks_for(const PlannedRun& run) const;

 private:
  void choose_cluster();
  /// The id of an array, if Slurm has taken it.
  std::optional<std::string> id_of(const std::filesystem::path& array) const;
  void remember(const std::filesystem::path& array, const std::string& id,
                std::span<const PlannedRun> runs);
  /// `arguments` are for the job script.
  std::string submit_job(std::vector<std::string> options, const std::filesystem::path& script,
                         const std::vector<std::string>& arguments) const;

  std::filesystem::path out_;
  std::filesystem::path path_;
  Cluster cluster_ = Cluster::from_environment();
  std::optional<Descriptor> lock_;
  std::size_t arrays_ = 0;
  std::multimap<std::string, Task> tasks_;  // By their runs' ids, the earliest first.
};

}  // namespace halp::sweep::slurm
