#include "sweep/slurm_client.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>
#include <sstream>
#include <system_error>

#include "halp/analysis/printable.hpp"
#include "halp/emu/error.hpp"

namespace halp::cli::slurm {
namespace {

/// A nameless file that takes one of a command's streams.
class Capture {
 public:
  Capture() : file_(std::tmpfile(), std::fclose) {
    if (!file_) throw std::system_error(errno, std::generic_category(), "no temporary file");
  }

  int descriptor() const { return fileno(file_.get()); }

  /// Without the last line's end.
  std::string text() const {
    std::string text;
    std::array<char, 1 << 14> block{};
    ssize_t size = 0;
    while ((size = pread(descriptor(), block.data(), block.size(), std::ssize(text))) > 0) {
      text.append(block.data(), static_cast<std::size_t>(size));
    }
    return text.erase(text.find_last_not_of('\n') + 1);
  }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

/// Ours, without the defaults that would hide jobs from squeue or make scancel ask questions.
std::vector<char*> environment() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("SQUEUE_") && !text.starts_with("SCANCEL_")) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

struct Reply {
  std::string output;
  std::string warnings;
};

Reply run(std::vector<std::string> words) {
  std::vector<char*> argv(words.size() + 1);
  std::transform(words.begin(), words.end(), argv.begin(), [](auto& word) { return word.data(); });
  const Capture output;
  const Capture errors;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, output.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, errors.descriptor(), STDERR_FILENO);
  // In a process group of its own, Ctrl-C cannot end sbatch between a submission and its answer.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t child = 0;
  const int fault =
      posix_spawnp(&child, argv[0], &actions, &attributes, argv.data(), environment().data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (fault != 0) {
    throw InputError(fmt::format(
        "cannot run {}: {}. --slurm needs Slurm's sbatch, scancel, scontrol and squeue on the "
        "PATH. Without that flag, the runs are done on this machine",
        words[0], std::strerror(fault)));
  }

  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  Reply reply{output.text(), errors.text()};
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

}  // namespace

bool Job::has_ended() const {
  constexpr std::array ends{"BOOT_FAIL", "CANCELLED",     "COMPLETED", "DEADLINE", "FAILED",
                            "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED",  "TIMEOUT"};
  return std::find(ends.begin(), ends.end(), state) != ends.end();
}

std::size_t most_array_tasks() {
  const std::string config = run({"scontrol", "show", "config"}).output;
  // The first bounds the indices, which we start at 0. The second is among SchedulerParameters.
  const std::optional<std::size_t> size = number_after(config, "MaxArraySize");
  if (!size) throw InputError("`scontrol show config` gives no MaxArraySize: pass --array-size");
  const std::size_t most = std::min(*size, number_after(config, "max_array_tasks").value_or(*size));
  if (most == 0) throw InputError("this cluster allows no job arrays");
  return most;
}

std::string submit(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), {"sbatch", "--parsable"});
  const Reply reply = run(std::move(arguments));
  if (!reply.warnings.empty()) fmt::print(stderr, "{}\n", printable(reply.warnings));
  // The last line is "ID" or "ID;CLUSTER". A site's wrapper may print others before it.
  const std::string line = reply.output.substr(reply.output.rfind('\n') + 1);
  std::string id = line.substr(0, line.find(';'));
  if (id.empty() || id.find_first_not_of("0123456789") != std::string::npos) {
    throw InputError(fmt::format("sbatch gave no job id, but '{}'", reply.output));
  }
  return id;
}

Jobs find_jobs(const std::string& name) {
  std::istringstream lines(
      run({"squeue", "--noheader", "--array", "--all", "--states=all",
           fmt::format("--user={}", getuid()), "--name=" + name, "--format=%i %T %r"})
          .output);
  Jobs jobs;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream fields(line);
    std::string id;
    Job job;
    fields >> id >> job.state >> std::ws;
    std::getline(fields, job.reason);
    // With several clusters there are headings too.
    if (!id.empty() && id[0] >= '0' && id[0] <= '9') jobs[id] = std::move(job);
  }
  return jobs;
}

bool cancel_if_pending(const std::string& id) {
  try {
    run({"scancel", "--state=PENDING", id});
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace halp::cli::slurm
