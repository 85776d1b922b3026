#include "sweep/run_sweep.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <deque>
#include <fstream>
#include <limits>
#include <set>
#include <thread>

#include "halp/analysis/printable.hpp"
#include "halp/emu/error.hpp"
#include "slurm_client.hpp"
#include "slurm_folder.hpp"
#include "support/progress.hpp"
#include "support/shell.hpp"
#include "support/stop_signal.hpp"
#include "support/text.hpp"
#include "sweep/summary.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using slurm::Jobs;
using slurm::Task;

void tell_user(const std::string& text) { fmt::print(stderr, "halp: {}\n", printable(text)); }

void pause_for(Clock::duration time) {
  for (const auto end = Clock::now() + time; Clock::now() < end && !stop_signalled();) {
    std::this_thread::sleep_for(50ms);
  }
}

/// Asking for GPUs and using them are separate choices, and one without the other is a likely slip.
void warn_of_gpus(std::span<const PlannedRun> runs, const SlurmOptions& options) {
  const bool used = std::ranges::any_of(runs, wants_gpu);
  const auto names_gpus = [](const std::string& option) {
    return option.find("gpu") != std::string::npos;
  };
  if (!used && !options.gpus.empty()) {
    tell_user("warning: --gpus reserves GPUs, but no run has the cuda option, so all use the CPU");
  } else if (used && options.gpus.empty() && std::ranges::none_of(options.sbatch, names_gpus)) {
    tell_user("warning: runs have the cuda option, but their tasks ask for no GPU. See --gpus");
  }
}

std::string after_any(const std::set<std::string>& arrays) {
  std::string option = "--dependency=afterany";
  for (const std::string& id : arrays) option += ':' + id;
  return option;
}

/// A task's log ends with the cause of its failure, from halp or, as for a time limit, from Slurm.
std::string last_lines(const fs::path& log) {
  constexpr std::size_t most = 3;  // Slurm may add a line or two as it clears the job away.
  std::deque<std::string> lines;
  std::ifstream file(log);
  for (std::string line; std::getline(file, line);) {
    if (!line.empty()) lines.push_back(line);
    if (lines.size() > most) lines.pop_front();
  }
  return fmt::format("{}", fmt::join(lines, " | "));
}

/// The 12 of the task "12_3". Slurm numbers jobs in the order of their submission.
std::size_t array_of(const std::string& id) { return std::stoul(id); }

/// The jobs of one folder, from their submission to their end.
class Submission {
 public:
  Submission(const fs::path& out, std::span<const PlannedRun> runs) : runs_(runs), folder_(out) {
    if (const std::string& name = cluster_.name; name != slurm::Cluster::from_environment().name) {
      tell_user(fmt::format("this folder has jobs on {}, so the sweep stays there",
                            name.empty() ? "the local cluster" : "the cluster " + name));
    }
    // A task that is being cleared away may be ending or be requeued. That soon shows.
    const auto completing = [](const auto& job) { return job.second.state == "COMPLETING"; };
    for (const auto end = Clock::now() + 30s; Clock::now() < end;
         std::this_thread::sleep_for(500ms)) {
      jobs_ = cluster_.find_jobs(folder_.job_name());
      if (std::none_of(jobs_.begin(), jobs_.end(), completing)) break;
    }
    // After the queue, or a task that ended in between would be taken for lost.
    pending_ = pending_runs(out, runs);
  }

  void submit(const RunnerOptions& runner, const SlurmOptions& options) {
    std::vector<PlannedRun> fresh;
    for (const std::size_t i : pending_) {
      if (!live_task(runs_[i])) fresh.push_back(runs_[i]);
    }
    if (fresh.size() < pending_.size()) {
      tell_user(counted(pending_.size() - fresh.size(), "run") + " in the queue already");
    }
    std::set<std::string> arrays = live_arrays();
    if (!fresh.empty()) submit_arrays(fresh, runner, options, arrays);
    if (!arrays.empty() && (!fresh.empty() || !is_gathering())) submit_gathering(options, arrays);
    folder_.unlock();
  }

  /// Waits until no task is left that can run. Returns false if it was told to stop first.
  bool wait() {
    tell_user("waiting for the jobs. Ctrl-C leaves them running");
    ProgressBar bar;
    while (refresh(bar)) {
      std::size_t left = 0;
      std::size_t running = 0;
      for (const std::size_t i : pending_) {
        const std::optional<Task> task = live_task(runs_[i]);
        left += task ? 1 : 0;
        running += task && jobs_.at(task->id).state == "RUNNING" ? 1 : 0;
      }
      if (left == 0) {
        bar.clear();
        wait_for_files();
        end_gathering(bar);
        return true;
      }
      explain_delays(bar);
      if (is_stalled()) {
        bar.clear();
        tell_user(fmt::format(
            "{} cannot start, so the wait ends. Release or cancel the jobs, and repeat the "
            "command\n"
            "  to release: {}\n  to cancel:  {}",
            counted(left, "task"),
            shell_words(cluster_.command({"scontrol", "release", "jobname=" + folder_.job_name()})),
            for_all_jobs("scancel")));
        wait_for_files();
        return true;
      }
      bar.show(fmt::format("{} running, {} waiting", running, left - running),
               static_cast<double>(pending_.size() - left), static_cast<double>(pending_.size()));
      pause_for(interval());
    }
    return false;
  }

  std::string advice() const {
    return fmt::format(
        "the jobs go on, and the last writes the summary. Repeat the command to wait for them\n"
        "  to watch:  {}\n  to cancel: {}",
        for_all_jobs("squeue"), for_all_jobs("scancel"));
  }

  /// Names each task that has ended without a result, and how it ended.
  void report_losses(std::string_view when) const {
    for (const std::size_t i : pending_runs(folder_.out(), runs_)) {
      const std::vector<Task> tasks = folder_.tasks_for(runs_[i]);
      if (tasks.empty() || live_task(runs_[i])) continue;
      const Task& task = tasks.front();
      const bool started = fs::exists(task.log);
      std::string end = started ? "ended without a result" : "never started, as when cancelled";
      if (jobs_.contains(task.id)) end = "ended as " + jobs_.at(task.id).state;
      if (started) end += ". See " + task.log.string();
      if (const std::string error = last_lines(task.log); !error.empty()) end += ": " + error;
      const std::string name = runs_[i].labels.empty() ? runs_[i].id : labels_text(runs_[i].labels);
      tell_user(one_line(fmt::format("{}task {} ({}) {}", when, task.id, name, end)));
    }
  }

 private:
  std::string for_all_jobs(const std::string& program) const {
    return shell_words(cluster_.command({program, "--name=" + folder_.job_name()}));
  }

  void submit_arrays(std::span<const PlannedRun> runs, const RunnerOptions& runner,
                     const SlurmOptions& options, std::set<std::string>& arrays) {
    const std::size_t size =
        options.array_size > 0 ? options.array_size : cluster_.most_array_tasks();
    // Slurm limits each array by itself. So under a limit, an array waits for all before it.
    for (std::size_t first = 0; first < runs.size(); first += size) {
      const auto part = runs.subspan(first, std::min(size, runs.size() - first));
      std::vector<std::string> words = options.sbatch;
      if (!options.gpus.empty()) words.push_back("--gres=gpu:" + options.gpus);
      if (runner.threads > 0) words.push_back(fmt::format("--cpus-per-task={}", runner.threads));
      if (runner.jobs > 0 && !arrays.empty()) words.push_back(after_any(arrays));
      try {
        const std::string id =
            folder_.submit_array({part.begin(), part.end()}, runner.jobs, std::move(words));
        tell_user(fmt::format("submitted {} as job array {}", counted(part.size(), "run"), id));
        arrays.insert(id);
      } catch (const InputError& error) {
        if (first == 0) throw;
        throw std::runtime_error(fmt::format(
            "{}\n{} of {} runs were submitted, and go on. Repeat the command later for the rest, "
            "or cancel them: {}",
            error.what(), first, runs.size(), for_all_jobs("scancel")));
      }
    }
  }

  void submit_gathering(const SlurmOptions& options, const std::set<std::string>& arrays) const {
    std::vector<std::string> words = options.sbatch;
    words.push_back(after_any(arrays));
    try {
      folder_.submit_gathering(std::move(words));
    } catch (const InputError& error) {  // As where a partition takes only jobs with GPUs.
      tell_user(fmt::format(
          "warning: no job will write the summary, but this command does when it finds the runs "
          "done. {}",
          error.what()));
    }
  }

  std::optional<Task> live_task(const PlannedRun& run) const {
    for (const Task& task : folder_.tasks_for(run)) {
      const auto job = jobs_.find(task.id);
      if (job != jobs_.end() && !job->second.has_ended()) return task;
    }
    return std::nullopt;
  }

  std::set<std::string> live_arrays() const {
    std::set<std::string> arrays;
    for (const auto& [id, job] : jobs_) {
      const std::size_t end = id.find('_');
      if (end != std::string::npos && !job.has_ended()) arrays.insert(id.substr(0, end));
    }
    return arrays;
  }

  bool is_gathering() const {
    return std::any_of(jobs_.begin(), jobs_.end(), [](const auto& job) {
      return job.first.find('_') == std::string::npos && !job.second.has_ended();
    });
  }

  /// Whether each task that is left is stuck, or waits for an earlier array with one that is.
  bool is_stalled() const {
    std::size_t first_stuck = std::numeric_limits<std::size_t>::max();
    for (const auto& [id, job] : jobs_) {
      const bool is_task = id.find('_') != std::string::npos;
      if (is_task && job.is_stuck()) first_stuck = std::min(first_stuck, array_of(id));
    }
    return std::ranges::all_of(pending_, [&](std::size_t i) {
      const std::optional<Task> task = live_task(runs_[i]);
      if (!task) return true;
      const slurm::Job& job = jobs_.at(task->id);
      return job.is_stuck() || (job.reason == "Dependency" && array_of(task->id) > first_stuck);
    });
  }

  /// Short sweeps end promptly, and long ones spare the controller.
  Clock::duration interval() const {
    return std::clamp<Clock::duration>((Clock::now() - start_) / 10, 250ms, 30s);
  }

  /// Asks for the queue until Slurm answers, as a controller may be busy or restarting. Returns
  /// false if it was told to stop first.
  bool refresh(ProgressBar& bar) {
    for (bool warned = false; !stop_signalled(); pause_for(interval())) {
      try {
        Jobs now = cluster_.find_jobs(folder_.job_name());
        std::erase_if(jobs_, [](const auto& job) { return !job.second.has_ended(); });
        now.merge(jobs_);  // The ends that Slurm has forgotten.
        jobs_ = std::move(now);
        return true;
      } catch (const InputError& error) {
        bar.clear();
        if (!std::exchange(warned, true))
          tell_user(fmt::format("warning: {}. Trying on", error.what()));
      }
    }
    return false;
  }

  /// Says once each why tasks wait, where they might do so for ever.
  void explain_delays(ProgressBar& bar) {
    for (const auto& [id, job] : jobs_) {
      if (job.has_ended() || job.is_active()) continue;
      std::string reason = job.state == "PENDING" ? job.reason : job.state;
      if (job.state != "PENDING" && job.reason != "None") reason += ", " + job.reason;
      if (job.is_stuck()) reason.insert(0, "cannot start: ");
      if (!reasons_.insert(reason).second) continue;
      bar.clear();
      tell_user(fmt::format("job {} {}{}", id, job.is_stuck() ? "" : "is waiting: ", reason));
    }
  }

  /// NFS may take a minute to show this machine a file that another has written.
  void wait_for_files() const {
    const auto is_late = [this](std::size_t i) {
      const std::vector<Task> tasks = folder_.tasks_for(runs_[i]);
      const auto job = tasks.empty() ? jobs_.end() : jobs_.find(tasks.front().id);
      return job != jobs_.end() && job->second.state == "COMPLETED" &&
             !read_result(folder_.out(), runs_[i]).is_done();
    };
    const auto end = Clock::now() + 70s;
    for (const std::size_t i : pending_) {
      while (Clock::now() < end && !stop_signalled() && is_late(i)) pause_for(1s);
    }
  }

  /// The caller is about to write the summary, so no job need do it, and none should later.
  void end_gathering(ProgressBar& bar) {
    if (!live_arrays().empty()) return;  // Those of another sweep still need it.
    for (const auto& [id, job] : jobs_) {
      if ((job.state == "PENDING" || job.is_stuck()) && !cluster_.cancel_if_pending(id)) return;
    }
    const auto is_active = [](const auto& job) { return job.second.is_active(); };
    while (refresh(bar) && std::ranges::any_of(jobs_, is_active) && live_arrays().empty()) {
      pause_for(250ms);
    }
  }

  std::span<const PlannedRun> runs_;
  slurm::Folder folder_;
  const slurm::Cluster& cluster_ = folder_.cluster();
  Jobs jobs_;
  std::vector<std::size_t> pending_;  // The runs that had no result at the start.
  Clock::time_point start_ = Clock::now();
  // Why jobs wait: the ordinary reasons, and those that have been told.
  std::set<std::string> reasons_{"BeginTime", "Dependency", "JobArrayTaskLimit",
                                 "None",      "Priority",   "Resources"};
};

std::optional<std::vector<RunRecord>> run_on_slurm(const fs::path& out,
                                                   std::span<const PlannedRun> runs,
                                                   const RunnerOptions& runner,
                                                   const SlurmOptions& options) {
  if (pending_runs(out, runs).empty()) return read_results(out, runs);

  warn_of_gpus(runs, options);
  Submission submission(out, runs);
  submission.report_losses("earlier, ");
  catch_stop_signals({SIGINT, SIGTERM, SIGHUP});
  submission.submit(runner, options);
  if (options.no_wait || !submission.wait()) {
    tell_user(submission.advice());
    return std::nullopt;
  }
  submission.report_losses("");
  return read_results(out, runs);
}

}  // namespace

std::optional<std::vector<RunRecord>> run_sweep(const fs::path& out, const Plan& plan,
                                                const RunnerOptions& runner,
                                                const SlurmOptions& slurm) {
  const std::vector<RunRecord> earlier = read_results(out, plan.runs);
  print_count(plan, earlier);
  write_summary(out, plan, earlier);
  std::optional results = slurm.enabled ? run_on_slurm(out, plan.runs, runner, slurm)
                                        : run_locally(out, plan.runs, runner);
  if (results) write_summary(out, plan, *results);
  return results;
}

}  // namespace halp::sweep
