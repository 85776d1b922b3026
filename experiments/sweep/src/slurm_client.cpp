#include "slurm_client.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <memory>
#include <sstream>
#include <system_error>

#include "halp/analysis/printable.hpp"
#include "halp/emu/error.hpp"
#include "support/descriptor.hpp"
#include "support/process.hpp"

namespace halp::sweep::slurm {
namespace {

/// A nameless file that takes one of a command's streams.
Descriptor capture() {
  Descriptor file(memfd_create("halp", MFD_CLOEXEC));
  if (file.number() < 0)
    throw std::system_error(errno, std::generic_category(), "no temporary file");
  return file;
}

/// Without the last line's end.
std::string text_in(const Descriptor& file) {
  std::string text = file.read_at(0, file.size());
  return text.erase(text.find_last_not_of('\n') + 1);
}

struct Reply {
  std::string output;
  std::string warnings;
};

Reply run(const std::vector<std::string>& words) {
  const Descriptor output = capture();
  const Descriptor errors = capture();
  int status = 0;
  try {
    status = Process({.program = words[0],
                      .words = words,
                      .output = output.number(),
                      .errors = errors.number(),
                      // These would hide jobs from squeue, or make a command ask or wait.
                      .unset = {"SQUEUE_", "SCANCEL_", "SBATCH_ARRAY_INX=", "SBATCH_WAIT=",
                                "SBATCH_CLUSTERS=", "SLURM_CLUSTERS="},
                      // Ctrl-C must not end sbatch between a submission and its answer.
                      .own_group = true})
                 .wait();
  } catch (const std::system_error& error) {
    throw InputError(fmt::format(
        "{}. --slurm needs Slurm's sbatch, scancel, scontrol and squeue on the PATH. Without that "
        "flag, the runs are done on this machine",
        error.what()));
  }
  Reply reply{text_in(output), text_in(errors)};
  if (status == 0) return reply;
  throw InputError(fmt::format("{} failed: {}", words[0],
                               reply.warnings.empty() ? reply.output : reply.warnings));
}

/// The number that follows `key`, past any spaces and an equals sign.
std::optional<std::size_t> number_after(std::string_view text, std::string_view key) {
  const std::size_t found = text.find(key);
  if (found == std::string_view::npos) return std::nullopt;
  text.remove_prefix(std::min(text.find_first_not_of(" =", found + key.size()), text.size()));
  std::size_t number = 0;
  const bool read = std::from_chars(text.begin(), text.end(), number).ec == std::errc{};
  return read ? std::optional(number) : std::nullopt;
}

bool is_among(std::string_view code, std::initializer_list<std::string_view> codes) {
  return std::ranges::find(codes, code) != codes.end();
}

bool is_job_id(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string list_jobs(const Cluster& cluster, const std::string& job_name,
                      const std::string& format) {
  return run(cluster.command({"squeue", "--noheader", "--array", "--all", "--states=all",
                              fmt::format("--user={}", getuid()), "--name=" + job_name,
                              "--format=" + format}))
      .output;
}

}  // namespace

// The states and reasons are the codes that the manual of squeue lists.

bool Job::has_ended() const {
  return is_among(state, {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL",
                          "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"});
}

bool Job::is_active() const {
  return is_among(state,
                  {"COMPLETING", "CONFIGURING", "RESIZING", "RUNNING", "SIGNALING", "STAGE_OUT"});
}

bool Job::is_stuck() const {
  if (state != "PENDING") return is_among(state, {"REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"});
  // A limit for each job, such as QOSMaxWallDurationPerJobLimit, does not ease as others end.
  return priority == "0" || reason.find("PerJob") != std::string::npos ||
         is_among(reason, {"AccountNotAllowed", "BadConstraints", "DependencyNeverSatisfied",
                           "InvalidAccount", "InvalidQOS", "MaxMemPerLimit", "PartitionConfig",
                           "PartitionTimeLimit", "QOSNotAllowed"});
}

Cluster Cluster::from_environment() {
  for (const char* variable : {"SBATCH_CLUSTERS", "SLURM_CLUSTERS"}) {
    const char* value = std::getenv(variable);
    const std::string name = value == nullptr ? "" : value;
    if (name == "all" || name.find(',') != std::string::npos) {
      throw InputError(fmt::format(
          "{} is '{}', but a sweep's jobs wait for each other, so they need one cluster. Set "
          "SBATCH_CLUSTERS to its name",
          variable, name));
    }
    if (!name.empty()) return {name};
  }
  return {};
}

std::vector<std::string> Cluster::command(std::vector<std::string> words) const {
  if (!name.empty()) words.insert(words.begin() + 1, "--clusters=" + name);
  return words;
}

std::size_t Cluster::most_array_tasks() const {
  const std::string config = run(command({"scontrol", "show", "config"})).output;
  // The first bounds the indices, which we start at 0. The second is among SchedulerParameters.
  const std::optional<std::size_t> size = number_after(config, "MaxArraySize");
  if (!size) throw InputError("`scontrol show config` gives no MaxArraySize: pass --array-size");
  const std::size_t most = std::min(*size, number_after(config, "max_array_tasks").value_or(*size));
  if (most == 0) throw InputError("this cluster allows no job arrays");
  return most;
}

std::string Cluster::submit(std::vector<std::string> arguments) const {
  arguments.insert(arguments.begin(), {"sbatch", "--parsable"});
  const Reply reply = run(command(std::move(arguments)));
  if (!reply.warnings.empty()) fmt::print(stderr, "{}\n", printable(reply.warnings));
  // The last line is "ID" or "ID;CLUSTER". A site's wrapper may print others before it.
  const std::string line = reply.output.substr(reply.output.rfind('\n') + 1);
  std::string id = line.substr(0, line.find(';'));
  if (!is_job_id(id)) {
    throw InputError(fmt::format("sbatch gave no job id, but '{}'", reply.output));
  }
  return id;
}

Jobs Cluster::find_jobs(const std::string& job_name) const {
  std::istringstream lines(list_jobs(*this, job_name, "%i %T %Q %r"));
  Jobs jobs;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::string id;
    Job job;
    fields >> id >> job.state >> job.priority >> std::ws;
    std::getline(fields, job.reason);
    // Under --clusters there is a heading too.
    if (!id.empty() && id[0] >= '0' && id[0] <= '9') jobs[id] = std::move(job);
  }
  return jobs;
}

std::optional<std::string> Cluster::find_by_script(const std::string& job_name,
                                                   const std::string& script) const {
  // A path may hold line breaks, so the list is searched as a whole.
  const std::string list = list_jobs(*this, job_name, "%F %T %o");
  for (std::size_t at = 0; (at = list.find(' ' + script, at)) != std::string::npos; ++at) {
    const std::size_t first = list.rfind('\n', at) + 1;
    std::string id;
    std::string state;
    std::istringstream(list.substr(first, at - first)) >> id >> state;
    // Slurm lists some jobs that it has refused, as FAILED.
    if (is_job_id(id) && state != "FAILED") return id;
  }
  return std::nullopt;
}

bool Cluster::cancel_if_pending(const std::string& id) const {
  try {
    run(command({"scancel", "--state=PENDING", id}));
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace halp::sweep::slurm
