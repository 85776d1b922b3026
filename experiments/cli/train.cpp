// halp train
#include <fmt/format.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "commands.hpp"
#include "reports.hpp"
#include "stop_signal.hpp"
#include "train_files.hpp"
#include "train_flags.hpp"
#include "train_header.hpp"
#include "train_progress.hpp"

namespace halp::cli {
namespace {

/// Ends the run at its next batch, with its trace whole, on Ctrl-C, SIGTERM, a hang-up or a closed
/// pipe. The same signal again ends the program at once.
class StopOnSignal final : public Observer {
 public:
  StopOnSignal() { catch_stop_signals({SIGINT, SIGTERM, SIGHUP, SIGPIPE}); }

  bool should_stop() override { return stop_signalled() || std::ferror(stdout) != 0; }
};

/// Says so if the centre cache does not fit.
class CacheNotice final : public Observer {
  static std::string size_text(std::size_t bytes) {
    constexpr std::array units{"bytes", "KiB", "MiB", "GiB", "TiB"};
    auto size = static_cast<double>(bytes);
    std::size_t unit = 0;
    for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
    return fmt::format("{:.4g} {}", size, units.at(unit));
  }

  void on_cache(const CacheEvent& event) override {
    if (event.fits()) return;
    fmt::print(stderr,
               "halp: warning: the centre cache needs {} but may take only {}, so centres are "
               "computed on site. The results are the same. See --cache-limit\n",
               size_text(event.bytes), size_text(event.limit_bytes));
  }
};

std::unique_ptr<Observer> make_report(const TrainRequest& request, const Experiment& experiment) {
  if (request.log_steps) return make_original_log(experiment);
  return request.json ? make_json_report() : make_table_report();
}

}  // namespace

Status train_command(std::span<const std::string> arguments) {
  std::optional<TrainRequest> request = parse_train_flags(arguments);
  if (!request) return Status::done;
  RunFiles files(*request);
  if (!request->config.edition) request->config.edition = files.stored_edition();
  Experiment experiment(request->config);

  StopOnSignal stop;
  CacheNotice cache_notice;
  std::vector<Observer*> observers{&stop, &cache_notice};
  std::optional<SolverState> resumed = files.open(experiment, observers);
  print_header(experiment);
  files.print_start();
  TrainProgress progress(experiment, resumed ? resumed->epochs : 0);
  // A line for every step is progress enough, and would tear the bar.
  if (!request->log_steps || isatty(STDOUT_FILENO) == 0) observers.push_back(&progress);
  const std::unique_ptr<Observer> report = make_report(*request, experiment);
  observers.push_back(report.get());

  const Summary summary = experiment.run(observers, std::move(resumed));
  print_numbers(summary);
  if (summary.outcome == Outcome::diverged) {
    fmt::print(stderr, "halp: error: the run {}\n", summary.divergence);
    return Status::diverged;
  }
  if (summary.outcome == Outcome::stopped) {
    fmt::print(stderr, "halp: stopped after {} steps{}\n", summary.steps,
               request->checkpoint_dir
                   ? ". Add --resume to go on from the last epoch that was saved"
                   : "");
    return Status::failed;
  }
  if (experiment.config().solver.check_representable) {
    fmt::print(stderr, "representability check passed on {} tensors\n", summary.checks_passed);
  }
  return Status::done;
}

}  // namespace halp::cli
