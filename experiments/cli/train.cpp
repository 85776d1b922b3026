// halp train
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "commands.hpp"
#include "halp/analysis/trace.hpp"
#include "progress.hpp"
#include "reports.hpp"
#include "train_flags.hpp"
#include "train_header.hpp"

namespace halp::cli {
namespace {

volatile std::sig_atomic_t stop_signal = 0;

/// Ends the run at its next step, with its trace whole, on Ctrl-C, SIGTERM, a hang-up or a closed
/// pipe. The same signal again ends the program at once.
class StopOnSignal final : public Observer {
 public:
  StopOnSignal() {
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
      struct sigaction action {};
      sigaction(number, nullptr, &action);
      if (action.sa_handler == SIG_IGN) continue;  // As under nohup.
      action.sa_handler = [](int caught) { stop_signal = caught; };
      action.sa_flags = static_cast<int>(number == SIGPIPE ? 0 : SA_RESETHAND | SA_RESTART);
      sigaction(number, &action, nullptr);
    }
  }

  bool should_stop() override { return stop_signal != 0 || std::ferror(stdout) != 0; }
};

/// Comes before the reports, to take the bar away while they print.
class Progress final : public Observer {
 public:
  explicit Progress(const Experiment& experiment)
      : epochs_(experiment.config().solver.epochs), batches_(experiment.data().train.size()) {}

 private:
  void on_step(const StepEvent& event) override {
    if (!bar_.is_due()) return;
    bar_.show(fmt::format("epoch {}/{}  loss {:.4g}", event.epoch + 1, epochs_, event.loss),
              static_cast<double>(event.epoch * batches_ + event.iteration + 1),
              static_cast<double>(epochs_ * batches_));
  }
  void on_epoch(const EpochEvent& /*event*/) override { bar_.clear(); }
  void on_end(const Summary& /*summary*/) override { bar_.clear(); }

  std::size_t epochs_;
  std::size_t batches_;
  ProgressBar bar_;
};

std::unique_ptr<Observer> make_report(const TrainRequest& request, const Experiment& experiment) {
  if (request.log_steps) return make_original_log(experiment);
  return request.json ? make_json_report() : make_table_report();
}

}  // namespace

Status train_command(std::span<const std::string> arguments) {
  const std::optional<TrainRequest> request = parse_train_flags(arguments);
  if (!request) return Status::done;
  const IfExists if_exists = request->force ? IfExists::replace : IfExists::refuse;
  if (request->trace) require_writable_trace(*request->trace, if_exists);
  Experiment experiment(request->config);

  StopOnSignal stop;
  std::vector<Observer*> observers{&stop};
  std::optional<TraceWriter> trace;
  if (request->trace) {
    observers.push_back(&trace.emplace(*request->trace, experiment.describe(), if_exists));
  }
  print_header(experiment);
  Progress progress(experiment);
  // A line for every step is progress enough, and would tear the bar.
  if (!request->log_steps || isatty(STDOUT_FILENO) == 0) observers.push_back(&progress);
  const std::unique_ptr<Observer> report = make_report(*request, experiment);
  observers.push_back(report.get());

  const Summary summary = experiment.run(observers);
  if (summary.outcome == Outcome::diverged) {
    fmt::print(stderr, "halp: error: the run {}\n", summary.divergence);
    return Status::diverged;
  }
  if (summary.outcome == Outcome::stopped) {
    fmt::print(stderr, "halp: stopped after {} steps\n", summary.steps);
    return Status::failed;
  }
  if (experiment.config().solver.check_representable) {
    fmt::print(stderr, "representability check passed on {} tensors\n", summary.checks_passed);
  }
  return Status::done;
}

}  // namespace halp::cli
