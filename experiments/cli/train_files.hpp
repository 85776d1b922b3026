// The files that halp train writes: its trace and its checkpoints.
#pragma once

#include "halp/analysis/trace.hpp"
#include "halp/experiments/experiment.hpp"
#include "train_flags.hpp"

namespace halp::cli {

/// \throws InputError for additions to a trace that cannot be made as they are asked for.
void require_valid_extras(const TrainRequest& request);

/// No existing file is changed until every one of them has been accepted.
class RunFiles {
 public:
  /// Refuses what it can without loading the data.
  explicit RunFiles(const TrainRequest& request);

  /// The edition of the defaults in the checkpoint to resume, or nothing if there is none.
  std::optional<int> stored_edition() const {
    return folder_ ? folder_->stored_edition() : std::nullopt;
  }

  /// Refuses the rest, and adds the writers to `observers`. Returns the state to resume from.
  std::optional<SolverState> open(const Experiment& experiment, std::vector<Observer*>& observers);
  /// What the user must be told, if --resume has cost the trace something.
  std::optional<std::string> warning() const;
  /// Says on standard error what --resume found.
  void print_start() const;
  /// The trace up to the last checkpoint. Requires --checkpoint-dir.
  const TraceRows& saved_rows() const { return folder_->rows(); }

 private:
  const TrainRequest& request_;
  std::optional<CheckpointFolder> folder_;
  std::optional<ResnetSaver> resnet_;
  std::optional<TracePlace> trace_place_;
  std::optional<TraceWriter> trace_;
  std::size_t epochs_done_ = 0;
};

}  // namespace halp::cli
