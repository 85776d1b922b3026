// The files that a run writes: its trace, its checkpoints and its weights.
#pragma once

#include "halp/analysis/trace.hpp"
#include "halp/experiments/run.hpp"
#include "weights_saver.hpp"

namespace halp {

/// No existing file is changed until every one of them has been accepted.
class RunFiles {
 public:
  /// Refuses what it can without loading the data.
  explicit RunFiles(RunSpec spec);

  /// The edition of the defaults in the checkpoint to resume, or nothing if there is none.
  std::optional<int> stored_edition() const {
    return folder_ ? folder_->stored_edition() : std::nullopt;
  }

  /// Whether it resumes a run whose examples were dense, as they must then be again.
  bool resumes_dense() const { return folder_ && folder_->stored_dense(); }

  /// Refuses the rest, and adds the writers to `observers`. Returns the state to resume from.
  std::optional<SolverState> open(Experiment& experiment, std::vector<Observer*>& observers);
  /// Says what resuming found, for a run of so many epochs.
  void report_start(RunObserver& observer, std::size_t epochs) const;
  /// Saves the weights of a run that has finished, if they are wanted.
  void finish(Experiment& experiment, const Summary& summary) const;
  /// The trace up to the last checkpoint.
  const TraceRows& saved_rows() const { return folder_ ? folder_->rows() : no_rows_; }

 private:
  void check_weights(const RunSpec& config);

  RunOutput output_;
  TraceRows no_rows_;
  std::optional<CheckpointFolder> folder_;
  std::optional<ResnetSaver> resnet_;
  std::optional<WeightsSaver> weights_;
  std::optional<TracePlace> trace_place_;
  std::optional<TraceWriter> trace_;
  std::size_t epochs_done_ = 0;
};

}  // namespace halp
