#include "trials.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"
#include "recorder.hpp"
#include "run/record.hpp"
#include "run/reports.hpp"

namespace halp::blaming {
namespace {

/// A search needs about four times the stretch that it examines.
constexpr double budget_for_whole_run = 4;

}  // namespace

Trials::Trials(RunSpec spec, const Trace& trace, double budget, BlameObserver& observer)
    : observer_(observer),
      spec_(std::move(spec)),
      experiment_(ResolvedRun(spec_)),
      run_(history_of(trace, experiment_)),
      length_(run_.diverged ? config().solver.epochs * experiment_.data().train.size()
                            : run_.losses.size()),
      horizon_(static_cast<std::size_t>(
          std::ceil(static_cast<double>(length_) * std::min(budget / budget_for_whole_run, 1.0)))),
      budget_(budget) {
  spec_.onnx = config().onnx;  // Or each trial would read its file again.
  require_recorded(trace.config, experiment_);
  if (length_ == 0) throw InputError("the run has not taken a step, so there is none to repeat");
  require_same_start(trace);
}

// The record vouches for the data and the options. This does so for the initial weights, and for
// any change in halp itself.
void Trials::require_same_start(const Trace& trace) {
  if (run_.losses.empty() || cost(1) > left()) return;
  const History again = train(experiment_, config().solver, 1);
  const bool same_device =
      config().device == Device::cpu && nlohmann::json::parse(trace.config)["device"] != "cuda";
  const double now = again.losses.empty() ? NAN : again.losses[0];
  // Another device sums in another order, which a narrow format's rounding can magnify.
  if (now == run_.losses[0] || (!same_device && std::abs(now / run_.losses[0] - 1) < 0.1)) return;
  throw InputError(
      fmt::format("the run cannot be repeated: its first loss was {}, but comes out as {}. Its "
                  "initial weights may have changed",
                  run_.losses[0], now));
}

double Trials::passes(const SolverOptions& options, std::size_t steps) const {
  const NamedSolver& solver = options.solver;
  const std::size_t batches = experiment_.data().train.size();
  const std::size_t period = options.period > 0 ? options.period : batches;
  const bool centered = solver.family == Family::bit_centered && !options.fixed_point;
  const std::size_t each_step = (centered ? options.on_site : solver.reduces_variance) ? 2 : 1;
  std::size_t full_passes = solver.recenters ? (steps + period - 1) / period : 0;
  if (options.full_gradient_norm || options.tolerance) full_passes += steps / batches;
  return static_cast<double>(each_step * steps + full_passes * batches);
}

RunSpec Trials::changed(const Changes& changes) const {
  RunSpec spec = spec_;
  for (const auto& [name, value] : changes) find_option(name)->set(spec, value);
  return spec;
}

Experiment& Trials::experiment_for(const Trial& trial, const RunSpec& spec) {
  // The frozen trunk of a ResNet is built in the run's formats.
  const bool always = spec.resnet.fine_tune;
  Changes needs;
  std::ranges::copy_if(trial.changes, std::back_inserter(needs), [](const Advice& change) {
    return (find_option(change.option)->ignored_by & loading) == 0;
  });
  if (needs.empty() && !always) return experiment_;
  if (!reloaded_ || needs != reloaded_for_ || always) reloaded_.emplace(ResolvedRun(spec));
  reloaded_for_ = needs;
  return *reloaded_;
}

History Trials::train(Experiment& experiment, SolverOptions options, std::size_t steps) {
  options.cache_limit = experiment.config().solver.cache_limit;
  options.full_gradient_norm |= std::exchange(options.tolerance, {}).has_value();
  options.train_accuracy = options.check_representable = false;
  Problem problem = experiment.problem();
  if (!run_.diverged) problem.test = {};  // Else it may be their evaluation that overflowed.

  Recorder recorder(options, problem.train.size(), steps, [&](std::size_t taken) {
    observer_.poll();
    if (bar_.is_due()) bar_.show("of the budget", spent_ + cost(options, taken), budget_);
  });
  recorder.history.first_steps = run_.first_steps;
  halp::train(problem, options, std::array<Observer*, 1>{&recorder}, experiment.start());
  spent_ += cost(options, std::min(recorder.history.losses.size() + 1, steps));
  bar_.clear();
  return std::move(recorder.history);
}

const Trial* Trials::attempt(Trial trial, const RunSpec& spec, double reserve) {
  for (const Trial& earlier : trials_) {
    if (earlier.label == trial.label && (earlier.steps >= trial.steps || earlier.history.diverged))
      return &earlier;
  }
  std::string refusal;
  try {
    const SolverOptions options = ResolvedRun(spec).solver;
    if (cost(options, trial.steps) > left() - reserve) {
      ran_short_ = true;
      return nullptr;
    }
    trial.history = train(experiment_for(trial, spec), options, trial.steps);
  } catch (const InputError& error) {
    refusal = error.what();
    trial.history.diverged = true;
  }
  const std::size_t steps = trial.steps;
  results_.push_back({trial.label, steps, trial.history.loss(steps), run_.loss(steps),
                      trial.history.gradient_norm(steps), run_.gradient_norm(steps), refusal});
  observer_.on_trial(results_.back());
  return &trials_.emplace_back(std::move(trial));
}

const Trial* Trials::attempt(const Changes& changes, std::size_t steps, double reserve) {
  return attempt({advice_flags(changes), changes, steps}, changed(changes), reserve);
}

const Trial* Trials::twin() {
  RunSpec spec = spec_;
  spec.precision = {.format = formats::fp64,
                    .no_rounding = spec.precision.no_rounding,
                    .center = formats::fp64,
                    .delta_rule = DeltaRule::stable,
                    .scaling = Scaling::none};
  return attempt({"all in fp64", {}, horizon_}, spec, 0);
}

std::size_t Trials::affordable_steps(const Changes& changes) const {
  const SolverOptions options = ResolvedRun(changed(changes)).solver;
  std::size_t steps = horizon_;
  while (steps > 0 && cost(options, steps) > left()) --steps;
  return steps;
}

}  // namespace halp::blaming
