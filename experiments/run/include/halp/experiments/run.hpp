/// \file
/// Carries out a run, with its trace and checkpoints. The program, Python and sweeps all call this.
///
///     RunSpec spec{.model = "linreg", .data = {.name = "synthetic"}};
///     spec.solver.solver = "halp";
///     spec.precision.format = formats::e4m3;
///     spec.output.trace = "run.h5";
///     const double loss = run(spec).summary.last_epoch->train_loss;
#pragma once

#include "halp/analysis/trace_reader.hpp"
#include "halp/experiments/experiment.hpp"

namespace halp {

/// An Observer that also hears of what comes before the first step. should_stop() is asked while
/// the data load, too.
class RunObserver : public Observer {
 public:
  /// Called once the data are loaded, and before any file is replaced.
  virtual void on_loaded(const Experiment& /*experiment*/) {}
  /// Called once nothing can refuse the run. `earlier` are the epochs that it resumes after.
  virtual void on_start(const Experiment& /*experiment*/, std::span<const EpochEvent> /*earlier*/) {
  }
  /// Called with what the user should know, beyond ResolvedRun::warnings.
  virtual void on_warning(const std::string& /*text*/) {}
  /// Called with what resuming found.
  virtual void on_note(const std::string& /*text*/) {}
};

/// What a run leaves in memory.
struct RunResult {
  std::unique_ptr<Experiment> experiment;  ///< Null if the run was stopped while its data loaded.
  Summary summary;                         ///< Its tensors are on the experiment's engine.
  std::optional<Trace> trace;              ///< If RunOutput::keep_trace asks for it.
};

/// Checks a run, loads its data, trains and writes what RunSpec::output asks for. An epoch is in
/// the files before `observers` hear of it. Divergence is an Outcome, not an exception. \throws
/// InputError, before any file is replaced, for a bad option or file.
RunResult run(RunSpec spec, std::span<RunObserver* const> observers = {});

}  // namespace halp
