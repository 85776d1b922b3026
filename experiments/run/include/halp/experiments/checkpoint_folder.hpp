/// \file
/// The folder in which a run is saved after each epoch, and from which it is resumed.
#pragma once

#include <memory>
#include <optional>

#include "halp/experiments/checkpoint.hpp"

namespace halp {

/// What to do about a checkpoint that is already in the folder.
enum class IfSaved : std::uint8_t { refuse, replace, resume };

/// An observer that saves the run after each epoch. It has the folder to itself while it lives.
///
/// Construct it, call match(), and when nothing can refuse the run any more, call begin(). A
/// checkpoint that is to be replaced stays whole until the first epoch is saved.
class CheckpointFolder final : public Observer {
 public:
  /// Makes the folder if there is none, locks it, and to resume reads its checkpoint.
  /// \throws InputError if the folder cannot be written or is in use, or the checkpoint is refused.
  CheckpointFolder(std::filesystem::path folder, IfSaved if_saved);
  /// Unlocks the folder.
  ~CheckpointFolder() override;

  /// The checkpoint's file.
  std::filesystem::path path() const { return folder_ / "checkpoint.h5"; }
  /// Whether `file` is one of those that the folder keeps for itself.
  bool uses(const std::filesystem::path& file) const;

  /// The edition of the defaults under which the checkpoint to resume was made, if there is one.
  std::optional<int> stored_edition() const { return stored_edition_; }
  /// Whether there is a checkpoint to resume, whose run held its examples dense.
  bool stored_dense() const { return stored_dense_; }
  /// Whether the folder has noted that its run's trace is at this path.
  bool expects_trace(const std::filesystem::path& trace) const;

  /// Takes the run's Experiment::describe and length. Returns the state to go on from, if any.
  /// \throws InputError if the checkpoint is of another run, or is further on than `epochs`.
  std::optional<SolverState> match(std::string config, std::size_t epochs);
  /// Whether an existing trace, damaged or not, is this run's, and so may be written anew.
  bool owns_trace(const std::filesystem::path& trace) const;
  /// Notes where the trace goes: at once, or when the checkpoint that is there has been replaced.
  void begin(const std::optional<std::filesystem::path>& trace);
  /// The trace so far.
  const TraceRows& rows() const { return rows_; }

  /// It keeps the statistics even if there is no trace, as one may be asked for on resuming.
  Watch watch() const override { return {.statistics = true}; }
  void on_statistics(const StatisticsEvent& event) override { rows_.on_statistics(event); }
  void on_recentering(const RecenteringEvent& event) override { rows_.on_recentering(event); }
  void on_step(const StepEvent& event) override { rows_.on_step(event); }
  bool wants_state(std::size_t /*epochs*/) override { return true; }
  void on_state(const EpochEvent& event, const SolverState& state) override;

 private:
  std::filesystem::path note_path() const { return folder_ / "trace-path"; }
  std::string note_for(const std::filesystem::path& trace) const;
  void write_note() const;

  struct Files;
  std::filesystem::path folder_;
  IfSaved if_saved_;
  std::unique_ptr<Files> files_;
  std::optional<std::string> note_;
  bool has_saved_ = false;
  std::optional<int> stored_edition_;
  bool stored_dense_ = false;
  std::optional<Checkpoint> saved_;
  std::string config_;
  std::size_t saved_epochs_ = 0;
  TraceRows rows_;
};

}  // namespace halp
