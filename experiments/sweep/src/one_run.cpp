#include "sweep/one_run.hpp"

#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "halp/emu/error.hpp"
#include "records.hpp"
#include "run/record.hpp"
#include "run/reports.hpp"
#include "support/staged_file.hpp"
#include "support/stop_signal.hpp"
#include "support/text.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;

/// The record of a checkpoint's run, and its length.
struct Saved {
  std::string record;
  std::size_t epochs;
};

/// Nothing if there is no checkpoint, or it is damaged. One that only cannot be read now fails the
/// run, and is there for the next attempt.
std::optional<Saved> read_saved(const fs::path& checkpoint) try {
  if (!fs::exists(checkpoint)) return std::nullopt;
  const Checkpoint saved = load_checkpoint(checkpoint);
  return Saved{saved.config, saved.state.epochs};
} catch (const DamagedCheckpoint&) {
  return std::nullopt;
}

void take_share(const RunShare& share, RunSpec& spec) {
  if (spec.device != Device::cpu) return;
  if (spec.threads == 0) spec.threads = static_cast<int>(share.threads);
  const SolverOptions solver = ResolvedRun(spec).solver;
  const bool caches =
      solver.solver.family == Family::bit_centered && !solver.on_site && !solver.fixed_point;
  if (caches && !spec.cache_limit_bytes && share.cache_bytes > 0) {
    spec.cache_limit_bytes = share.cache_bytes;
  }
}

/// Checks that the run is the one that was planned, and keeps its epochs.
struct Supervisor final : ConsoleLog {
  struct OtherCheckpoint {};

  Supervisor(const std::string& planned, const RunSpec& spec) : id(planned), asked(spec) {}

  void on_loaded(const Experiment& experiment) override {
    const std::string record = experiment.describe();
    if (run_id(record, asked) != id) {
      throw InputError("the data, or halp itself, have changed since the sweep began");
    }
    if (saved && !run_differences(saved->record, record).empty()) throw OtherCheckpoint();
  }
  void on_start(const Experiment& experiment, std::span<const EpochEvent> earlier) override {
    ConsoleLog::on_start(experiment, earlier);
    epochs.assign(earlier.begin(), earlier.end());
  }
  // An epoch in which the run diverges has no state.
  bool wants_state(std::size_t /*epochs*/) override { return true; }
  void on_state(const EpochEvent& event, const SolverState& /*state*/) override {
    epochs.push_back(event);
  }
  // A run that tunes itself saves no state, and cannot diverge.
  void on_epoch(const EpochEvent& event) override {
    if (automatic) epochs.push_back(event);
  }
  bool should_stop() override { return stop_signalled(); }

  const std::string& id;
  const RunSpec& asked;
  bool automatic = asked.auto_alpha || asked.auto_period;
  std::optional<Saved> saved;
  std::vector<EpochEvent> epochs;
};

void train_and_record(const RunPaths& paths, const std::string& id, const RunSpec& asked,
                      const RunShare& share) {
  RunSpec spec = asked;
  spec.output = {paths.trace, paths.folder, /*resume=*/true, /*force=*/true, /*json=*/true};
  spec.output.watch = asked.output.watch;
  if (spec.resnet.save) spec.resnet.folder = paths.folder;
  Supervisor supervisor(id, asked);
  if (supervisor.automatic) {
    fs::create_directories(paths.folder);
    spec.output.checkpoint_dir.reset();
    spec.output.resume = false;
  }
  take_share(share, spec);
  supervisor.saved = read_saved(paths.checkpoint);
  // A longer run that was cut short may have passed the end of this one.
  if (supervisor.saved) spec.solver.epochs = std::max(spec.solver.epochs, supervisor.saved->epochs);

  const std::array<RunObserver*, 1> observers{&supervisor};
  const RunResult result = [&] {
    try {
      if (supervisor.saved || !fs::exists(paths.checkpoint)) return run(spec, observers);
    } catch (const Supervisor::OtherCheckpoint&) {
      supervisor.saved.reset();
    }
    supervisor.on_warning("the checkpoint cannot be used, so the run starts afresh");
    spec.output.resume = false;
    return run(spec, observers);
  }();
  const Summary& summary = result.summary;
  if (summary.outcome == Outcome::stopped) return;
  const RunStatus status =
      summary.outcome == Outcome::diverged ? RunStatus::diverged : RunStatus::finished;
  const bool is_final = summary.certificate && summary.certificate->limit != Limit::budget;
  write_file(paths.result,
             result_record(id, {status, supervisor.epochs, summary.divergence, is_final}));
}

}  // namespace

std::vector<std::string> child_arguments(const fs::path& out, const PlannedRun& run,
                                         const RunShare& share) {
  std::vector<std::string> words{out.string(), run.id, std::to_string(getpid()),
                                 std::to_string(share.threads), std::to_string(share.cache_bytes)};
  for (const Setting& setting : run.settings) words.push_back(setting.flag());
  return words;
}

void run_in_child(std::span<const std::string> arguments) {
  constexpr std::size_t own = 5;  // The arguments before the run's settings.
  prctl(PR_SET_NAME, "halp");
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // First, in case the parent dies just now.
  if (arguments.size() < own || arguments[2] != std::to_string(getppid())) {
    throw InputError("halp sweep-run is started by halp sweep, and not by hand");
  }
  catch_stop_signals({SIGINT, SIGTERM, SIGHUP, SIGUSR1});
  const RunPaths paths(arguments[0], arguments[1]);
  try {
    Settings settings;
    for (const std::string& word : arguments.subspan(own)) settings.push_back(parse_setting(word));
    train_and_record(paths, arguments[1], make_spec(settings),
                     {parse_count(arguments[3]), parse_seed(arguments[4])});
  } catch (const std::bad_alloc&) {
    write_file(paths.failure, "out of memory\n");
    throw;
  } catch (const std::exception& error) {
    write_file(paths.failure, std::string(error.what()) + '\n');
    throw;
  }
}

}  // namespace halp::sweep
