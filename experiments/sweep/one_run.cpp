#include "sweep/one_run.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "commands.hpp"
#include "halp/emu/error.hpp"
#include "reports.hpp"
#include "src/same_run.hpp"
#include "stop_signal.hpp"
#include "support/staged_file.hpp"
#include "sweep/records.hpp"
#include "train_files.hpp"
#include "train_header.hpp"

namespace halp::cli {
namespace {

namespace fs = std::filesystem;

class StopWhenTold final : public Observer {
  bool should_stop() override { return stop_signalled(); }
};

std::vector<EpochEvent> epochs_of(const TraceRows& rows) {
  const auto column = [&rows](std::string_view path) -> const std::vector<double>& {
    return std::ranges::find(rows.columns(), path, &TraceRows::Column::path)->values;
  };
  std::vector<EpochEvent> epochs;
  for (std::size_t i = 0; i < column("epochs/epoch").size(); ++i) {
    const auto number = [&](std::string_view path) {
      return std::isnan(column(path)[i]) ? std::nullopt : std::optional(column(path)[i]);
    };
    epochs.push_back({i, column("epochs/train_loss")[i], number("epochs/test_loss"),
                      number("epochs/test_accuracy"), column("epochs/train_seconds")[i],
                      number("epochs/full_grad_norm"), number("epochs/train_accuracy")});
  }
  return epochs;
}

/// The options of a checkpoint's run, and its length. Nothing if there is none, or it is damaged.
/// One that only cannot be read now fails the run, and is there for the next attempt.
std::optional<TraceOutline> outline_of(const fs::path& checkpoint) {
  if (!fs::exists(checkpoint)) return std::nullopt;
  try {
    const Checkpoint saved = load_checkpoint(checkpoint);
    return TraceOutline{saved.config, saved.state.epochs};
  } catch (const DamagedCheckpoint&) {
    return std::nullopt;
  }
}

void take_share(const RunShare& share, TrainConfig& config) {
  TrainConfig resolved = config;
  resolve(resolved);
  if (config.device != Device::cpu) return;
  if (config.threads == 0) config.threads = static_cast<int>(share.threads);
  const SolverOptions& solver = resolved.solver;
  const bool caches = find_solver(solver.solver).family == Family::bit_centered &&
                      !solver.on_site && !solver.fixed_point;
  if (caches && !config.cache_limit_bytes && share.cache_bytes > 0) {
    config.cache_limit_bytes = share.cache_bytes;
  }
}

void train_and_record(const RunPaths& paths, const std::string& id, const TrainRequest& asked,
                      const RunShare& share) {
  TrainRequest request = asked;
  request.trace = paths.trace;
  request.checkpoint_dir = paths.folder;
  request.resume = request.force = true;
  if (request.config.resnet.save) request.config.resnet.folder = paths.folder;
  take_share(share, request.config);
  const std::optional<TraceOutline> saved = outline_of(paths.checkpoint);
  // A longer run that was cut short may have passed the end of this one.
  std::size_t& epochs = request.config.solver.epochs;
  if (saved) epochs = std::max(epochs, saved->epochs);

  Experiment experiment(request.config);
  const std::string description = experiment.describe();
  if (run_id(description, asked) != id) {
    throw InputError("the data, or halp itself, have changed since the sweep began");
  }
  if (fs::exists(paths.checkpoint) &&
      (!saved || !run_differences(saved->config, description).empty())) {
    fmt::print(stderr, "halp: warning: the checkpoint cannot be used, so the run starts afresh\n");
    request.resume = false;
  }

  RunFiles files(request);
  StopWhenTold stop;
  const std::unique_ptr<Observer> report = make_json_report();
  std::vector<Observer*> observers{&stop};
  std::optional<SolverState> resumed = files.open(experiment, observers);
  observers.push_back(report.get());
  print_header(experiment);
  if (resumed) files.print_start();
  const Summary summary = experiment.run(observers, std::move(resumed));
  if (summary.outcome == Outcome::stopped) return;
  const RunResult result{
      summary.outcome == Outcome::diverged ? RunStatus::diverged : RunStatus::finished,
      epochs_of(files.saved_rows()), summary.divergence};
  write_file(paths.result, result_record(id, result));
}

}  // namespace

std::vector<std::string> run_command_line(const fs::path& out, const PlannedRun& run,
                                          const RunShare& share) {
  std::vector<std::string> words{"halp",
                                 "sweep-run",
                                 out.string(),
                                 run.id,
                                 std::to_string(getpid()),
                                 std::to_string(share.threads),
                                 std::to_string(share.cache_bytes)};
  words.insert(words.end(), run.flags.begin(), run.flags.end());
  return words;
}

Status sweep_run_command(std::span<const std::string> arguments) {
  constexpr std::size_t own = 5;  // The arguments before the run's flags.
  if (arguments.size() < own || arguments[2] != std::to_string(getppid())) {
    throw InputError("halp sweep-run is started by halp sweep, and not by hand");
  }
  prctl(PR_SET_NAME, "halp");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (arguments[2] != std::to_string(getppid())) return Status::failed;  // It died meanwhile.
  catch_stop_signals({SIGINT, SIGTERM, SIGHUP, SIGUSR1});
  const std::optional<TrainRequest> request = parse_train_flags(arguments.subspan(own));
  if (!request) return Status::bad_input;
  train_and_record(RunPaths(arguments[0], arguments[1]), arguments[1], *request,
                   {parse_count(arguments[3]), parse_seed(arguments[4])});
  return Status::done;
}

}  // namespace halp::cli
