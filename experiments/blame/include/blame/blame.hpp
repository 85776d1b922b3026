// Finds what holds a run back by experiment. A run is deterministic, so a trial that repeats its
// first steps with one thing changed differs from it by that change alone. docs/blame.md gives the
// order of the trials.
//
//     spec.output.keep_trace = true;
//     const Blame found = blame(spec, *run(spec).trace, default_blame_budget, observer);
#pragma once

#include "halp/analysis/diagnosis.hpp"
#include "halp/experiments/run_spec.hpp"

namespace halp {

/// In multiples of the run's own cost.
inline constexpr double default_blame_budget = 5;

/// One trial, beside the run over the same steps.
struct TrialResult {
  std::string change;  // Its options as flags, or "all in fp64".
  std::size_t steps = 0;
  double loss = 0;  // The mean of the last quarter. Infinite if it diverged.
  double run_loss = 0;
  std::optional<double> gradient_norm{};  // The last, if the run measured it.
  std::optional<double> run_gradient_norm{};
  std::string refusal{};  // Why it could not start, if so.
};

/// A cause that a trial has shown. Its advice is a change that was seen to work.
struct Culprit {
  Finding finding;
  /// The factor by which the loss, or else the gradient norm, falls without the cause. It is
  /// infinite if the run diverged.
  double effect = 1;
  std::size_t steps = 0;              // Over which the advice was seen to work.
  std::vector<Role> roles{};          // Of the tensors at fault, if any are.
  std::vector<std::string> layers{};  // Their layers.
};

struct Blame {
  Diagnosis diagnosis;            // The trace's, with the trials' headline and notes.
  std::vector<Culprit> culprits;  // The greatest effect first.
  std::vector<TrialResult> trials;
  double budget = 0;  // In multiples of the run's cost,
  double cost = 0;    // and so is what was spent.
};

class BlameObserver {
 public:
  virtual ~BlameObserver() = default;
  /// Called after each trial.
  virtual void on_trial(const TrialResult& /*trial*/) {}
  /// Asked before each batch, and while data load. It may throw to abandon the search.
  virtual void poll() {}
};

/// Runs the trials on the run that `spec` asks for, and that left `trace`. It writes no file, and
/// draws a progress bar if standard error is a terminal.
/// \throws InputError for a bad budget, a run that tunes itself, or one that is not the trace's.
Blame blame(RunSpec spec, const Trace& trace, double budget, BlameObserver& observer);

/// A trace's file, and how to repeat its run.
struct TraceToBlame {
  std::filesystem::path path;
  std::filesystem::path data_directory{};  // Empty for the default.
  int threads = 0;
  std::optional<Device> device{};  // By default the run's.
};

/// The same for a run that is rebuilt from its trace. \throws InputError if it cannot be.
Blame blame(const TraceToBlame& file, double budget, BlameObserver& observer);

}  // namespace halp
