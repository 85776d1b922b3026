// halp train
#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>

#include "commands.hpp"
#include "run/reports.hpp"
#include "run_flags.hpp"
#include "support/progress.hpp"
#include "support/stop_signal.hpp"

namespace halp::cli {
namespace {

/// Shows a run on the terminal. Its bar counts batches, of steps and of recenterings alike.
class Terminal final : public ConsoleLog {
  // Ctrl-C and its like end the run at its next batch, with its trace whole. The same signal again
  // ends the program at once.
  void on_loaded(const Experiment& /*experiment*/) override {
    catch_stop_signals({SIGINT, SIGTERM, SIGHUP, SIGPIPE});
  }
  bool should_stop() override { return stop_signalled() || std::ferror(stdout) != 0; }

  void on_start(const Experiment& experiment, std::span<const EpochEvent> earlier) override {
    ConsoleLog::on_start(experiment, earlier);
    const SolverOptions& options = experiment.config().solver;
    const RunOutput& output = experiment.config().output;
    if (!output.json && !output.log_steps) table_ = make_table_report();
    epochs_ = options.epochs;
    epoch_ = earlier.size() + 1;
    const auto batches = static_cast<double>(experiment.data().train.size());
    const double steps = static_cast<double>(epochs_ - earlier.size()) * batches;
    const double periods = std::ceil(steps / static_cast<double>(options.period));
    total_ = steps + (options.solver.recenters ? periods * batches : 0);
    if (options.automatic) total_ = steps;  // A period has one recentering, as a rule.
    // A line for every step is progress enough, and would tear the bar.
    if (output.log_steps && isatty(STDOUT_FILENO) != 0) total_ = 0;
    bar_.emplace();
  }
  void on_full_pass(const FullPassEvent& event) override {
    advance("full gradient {}/{}", event.batches_done, event.batches);
  }
  void on_step(const StepEvent& event) override { advance("loss {:.4g}", event.loss); }
  void on_epoch(const EpochEvent& event) override {
    ++epoch_;
    bar_->clear();
    if (table_) table_->on_epoch(event);
  }
  void on_end(const Summary& summary) override {
    bar_->clear();
    ConsoleLog::on_end(summary);
  }

  void advance(std::string_view label, const auto&... values) {
    ++done_;
    if (!bar_->is_due()) return;
    const std::string detail = fmt::format(fmt::runtime(label), values...);
    bar_->show(fmt::format("epoch {}/{}  {}", epoch_, epochs_, detail), done_, total_);
  }

  std::unique_ptr<Observer> table_;
  std::optional<ProgressBar> bar_;  // Its clock starts with the run.
  std::size_t epochs_ = 0;
  std::size_t epoch_ = 0;
  double total_ = 0;
  double done_ = 0;
};

}  // namespace

Status train_command(std::span<const std::string> arguments) {
  const std::optional<RunSpec> spec = parse_train_flags(arguments);
  if (!spec) return Status::done;
  Terminal terminal;
  const RunResult result = run(*spec, std::array<RunObserver*, 1>{&terminal});
  const Summary& summary = result.summary;
  if (spec->output.weights && summary.outcome != Outcome::finished) {
    terminal.on_warning("the run did not finish, so no weights were saved");
  }
  if (summary.outcome == Outcome::diverged) {
    fmt::print(stderr, "halp: error: the run {}\n", summary.divergence);
    return Status::diverged;
  }
  if (summary.outcome == Outcome::stopped) {
    fmt::print(stderr, "halp: stopped after {} steps{}\n", summary.steps,
               spec->output.checkpoint_dir
                   ? ". Add --resume to go on from the last epoch that was saved"
                   : "");
    return Status::failed;
  }
  if (spec->solver.check_representable) {
    fmt::print(stderr, "representability check passed on {} tensors\n", summary.checks_passed);
  }
  return Status::done;
}

}  // namespace halp::cli
