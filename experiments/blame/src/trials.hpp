// Repeats the first steps of a run with some options changed, within a budget.
#pragma once

#include <deque>

#include "blame/blame.hpp"
#include "halp/experiments/experiment.hpp"
#include "history.hpp"
#include "support/progress.hpp"

namespace halp::blaming {

using Changes = std::vector<Advice>;

struct Trial {
  std::string label;
  Changes changes;
  std::size_t steps = 0;  // That it was to take.
  History history{};      // If it was refused, as if it had diverged at once.
};

/// Costs are counted in passes of one batch forward and back, and given as multiples of the run's.
/// A run that diverged counts as it was planned.
class Trials {
 public:
  /// Loads the data. \throws InputError unless the run is the trace's.
  Trials(RunSpec spec, const Trace& trace, double budget, BlameObserver& observer);

  Experiment& experiment() { return experiment_; }
  const ResolvedRun& config() const { return experiment_.config(); }
  /// The run itself, from its trace.
  const History& run() const { return run_; }
  /// The steps of the run.
  std::size_t length() const { return length_; }
  /// Those that are examined: all, unless the budget is small.
  std::size_t horizon() const { return horizon_; }

  /// The trial, which may have been run before; or null if it would leave less than `reserve`.
  const Trial* attempt(const Changes& changes, std::size_t steps, double reserve = 0);
  /// The same for the run in fp64 throughout, to the horizon.
  const Trial* twin();
  /// The most steps, up to the horizon, for which a trial can still be paid for.
  std::size_t affordable_steps(const Changes& changes) const;

  /// Of so many steps of the run as it was.
  double cost(std::size_t steps) const { return cost(config().solver, steps); }
  double spent() const { return spent_; }
  double left() const { return budget_ - spent_; }
  /// Whether a trial was left out for want of budget.
  bool ran_short() const { return ran_short_; }
  const std::deque<Trial>& all() const { return trials_; }
  const std::vector<TrialResult>& results() const { return results_; }

 private:
  double passes(const SolverOptions& options, std::size_t steps) const;
  double cost(const SolverOptions& options, std::size_t steps) const {
    return passes(options, steps) / passes(config().solver, length_);
  }
  RunSpec changed(const Changes& changes) const;
  Experiment& experiment_for(const Trial& trial, const RunSpec& spec);
  History train(Experiment& experiment, SolverOptions options, std::size_t steps);
  const Trial* attempt(Trial trial, const RunSpec& spec, double reserve);
  void require_same_start(const Trace& trace);

  BlameObserver& observer_;
  RunSpec spec_;
  Experiment experiment_;
  std::optional<Experiment> reloaded_;  // For trials that change the data or the model,
  Changes reloaded_for_;                // in this way.
  History run_;
  std::size_t length_;
  std::size_t horizon_;
  double budget_;
  double spent_ = 0;
  bool ran_short_ = false;
  std::deque<Trial> trials_;  // Pointers to them stay valid.
  std::vector<TrialResult> results_;
  ProgressBar bar_;
};

}  // namespace halp::blaming
