#include "sweep/runner.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <deque>
#include <list>
#include <system_error>

#include "halp/numerics/gpu.hpp"
#include "halp/numerics/threads.hpp"
#include "support/available_memory.hpp"
#include "support/file_lock.hpp"
#include "support/process.hpp"
#include "support/progress.hpp"
#include "support/staged_file.hpp"
#include "support/stop_signal.hpp"
#include "sweep/one_run.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;

/// Each job takes two descriptors, of which a process may usually have 1024.
constexpr std::size_t most_jobs = 500;

[[noreturn]] void fail_to_start() {
  throw std::system_error(errno, std::generic_category(), "cannot start a run");
}

/// A run's process. It is killed if this ends first.
struct Child {
  /// The child inherits the lock, so the run stays locked for as long as either process lives.
  Child(const std::string& program, std::vector<std::string> words, const fs::path& log,
        Descriptor run_lock)
      : lock(std::move(run_lock)) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_to_start();
    output = Descriptor(ends[0]);
    const Descriptor theirs(ends[1]);
    const Descriptor errors(open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (errors.number() < 0) fail_to_start();
    process = std::make_unique<Process>(ProcessOptions{.program = program,
                                                       .words = std::move(words),
                                                       .output = theirs.number(),
                                                       .errors = errors.number(),
                                                       .inherited = lock.number()});
  }

  Descriptor lock;
  Descriptor output;
  std::unique_ptr<Process> process;
};

/// Why a process ended without a result, or nothing if it was told to stop.
std::optional<std::string> failure_of(int status, const std::string& recorded) {
  if (WIFSIGNALED(status)) {
    const int number = WTERMSIG(status);
    if (number == SIGINT || number == SIGTERM || number == SIGHUP || number == SIGUSR1) return {};
    return fmt::format("ended by signal {} ({}){}", number, strsignal(number),
                       number == SIGKILL ? ", perhaps for want of memory: try fewer --jobs" : "");
  }
  if (WEXITSTATUS(status) == 0) return {};
  return recorded.empty() ? fmt::format("ended with status {}", WEXITSTATUS(status)) : recorded;
}

class Runner {
 public:
  Runner(const fs::path& out, std::deque<const PlannedRun*> waiting, const RunnerOptions& options)
      : out_(out), waiting_(std::move(waiting)), runs_(waiting_.size()), options_(options) {
    const bool gpu = std::ranges::any_of(waiting_, [](auto* run) { return wants_gpu(*run); });
    if (gpu) require_gpu();  // To be refused once, and not by every run.
    const std::size_t cores = thread_count(0);
    const std::size_t fitting = gpu ? 1 : cores / std::max<std::size_t>(options.threads, 1);
    jobs_ = std::clamp<std::size_t>(options.jobs > 0 ? options.jobs : fitting, 1,
                                    std::min(runs_, most_jobs));
    share_.threads =
        options.threads > 0 ? options.threads : std::max<std::size_t>(cores / jobs_, 1);
    // Runs that start together would each see all the memory as free. Half is left for their data.
    share_.cache_bytes = jobs_ > 1 ? available_memory() / 2 / jobs_ : 0;
    for (const PlannedRun* run : waiting_) epochs_ += double(run->epochs);
  }

  void run() {
    while (!active_.empty() || !waiting_.empty()) {
      if ((options_.should_stop ? options_.should_stop() : stop_signalled()) &&
          !std::exchange(stopping_, true)) {
        waiting_.clear();
        // Not SIGTERM: they may have had that too, and a second would end them at once.
        for (const Active& active : active_) active.child->process->signal(SIGUSR1);
      }
      for (std::size_t tries = waiting_.size(); tries > 0 && active_.size() < jobs_; --tries) {
        start_next();
      }
      if (active_.empty() && waiting_.empty()) break;
      if (active_.empty() && !std::exchange(said_waiting_, true)) {
        say("halp: waiting for runs that another sweep is doing");
      }
      listen();
      if (bar_.is_due()) {
        bar_.show(fmt::format("{}/{} runs", ended_, runs_), epochs_done_, epochs_);
      }
    }
  }

 private:
  struct Active {
    const PlannedRun* run;
    std::unique_ptr<Child> child;
    std::size_t epochs = 0;  // Those that it has reported.
  };

  void start_next() {
    const PlannedRun& run = *waiting_.front();
    waiting_.pop_front();
    const RunPaths paths(out_, run.id);
    fs::create_directories(paths.folder);
    std::optional<Descriptor> lock = lock_file(paths.lock, false);
    if (!lock) {
      waiting_.push_back(&run);
    } else if (read_result(out_, run).is_done()) {  // By another sweep, meanwhile.
      ++ended_;
      epochs_ -= double(run.epochs);
    } else {
      fs::remove(paths.failure);
      std::vector<std::string> words = options_.words;
      std::ranges::copy(child_arguments(out_, run, share_), std::back_inserter(words));
      active_.push_back({&run, std::make_unique<Child>(options_.program, std::move(words),
                                                       paths.log, std::move(*lock))});
    }
  }

  /// Waits a moment for the runs to report epochs, or to end.
  void listen() {
    std::vector<pollfd> outputs;
    for (const Active& active : active_) {
      outputs.push_back({active.child->output.number(), POLLIN, 0});
    }
    if (poll(outputs.data(), outputs.size(), 100) <= 0) return;
    auto next = active_.begin();
    for (const pollfd& output : outputs) {
      const auto active = next++;
      if (output.revents == 0) continue;
      std::array<char, 4096> buffer{};
      const ssize_t bytes = read(output.fd, buffer.data(), buffer.size());
      if (bytes == 0) {
        finish(*active);
        active_.erase(active);
      } else if (bytes > 0) {
        const auto lines = std::count(buffer.begin(), buffer.begin() + bytes, '\n');
        active->epochs += lines;
        epochs_done_ += double(lines);
      }
    }
  }

  void finish(Active& active) {
    const int status = active.child->process->wait();
    const PlannedRun& run = *active.run;
    const RunPaths paths(out_, run.id);
    ++ended_;
    // It may have been resumed, or have diverged. The time left goes by the epochs really run.
    epochs_ += double(active.epochs) - double(run.epochs);
    const RunRecord result = read_result(out_, run);
    const std::string name = run.labels.empty() ? run.id : labels_text(run.labels);
    if (result.is_done()) {
      if (on_terminal_) return;
      say(fmt::format("[{}/{}] {}: {}", ended_, runs_, name, run_status_names.name(result.status)));
    } else if (const std::optional<std::string> failure = failure_of(status, result.message)) {
      say(fmt::format("halp: error: the run {} failed: {}", name, one_line(*failure)));
      write_file(paths.failure, *failure + '\n');
    }
  }

  void say(const std::string& line) {
    bar_.clear();
    std::fprintf(stderr, "%s\n", line.c_str());
  }

  const fs::path& out_;
  std::deque<const PlannedRun*> waiting_;
  std::list<Active> active_;
  std::size_t runs_;
  const RunnerOptions& options_;
  std::size_t ended_ = 0;
  std::size_t jobs_ = 1;
  RunShare share_{};
  double epochs_ = 0;
  double epochs_done_ = 0;
  ProgressBar bar_;
  bool on_terminal_ = bar_.is_due();
  bool stopping_ = false;
  bool said_waiting_ = false;
};

}  // namespace

bool wants_gpu(const PlannedRun& run) { return make_spec(run.settings).device == Device::cuda; }

std::vector<RunRecord> run_locally(const fs::path& out, std::span<const PlannedRun> runs,
                                   const RunnerOptions& options) {
  make_sweep_folder(out);
  std::deque<const PlannedRun*> waiting;
  for (const std::size_t i : pending_runs(out, runs)) waiting.push_back(&runs[i]);
  if (!waiting.empty() && !stop_signalled()) {
    if (!options.should_stop) catch_stop_signals({SIGINT, SIGTERM, SIGHUP});
    Runner(out, std::move(waiting), options).run();
  }
  return read_results(out, runs);
}

}  // namespace halp::sweep
