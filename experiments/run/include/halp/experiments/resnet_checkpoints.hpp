/// \file
/// The checkpoints of the `--resnet-*` flags, which hand a model from one run to another.
#pragma once

#include <map>

#include "halp/experiments/checkpoint_folder.hpp"
#include "halp/experiments/run_spec.hpp"

namespace halp {

/// The file for the model after this many epochs. Here and below, `options` are resolved.
std::filesystem::path resnet_checkpoint_path(const ResnetOptions& options, std::size_t epochs);

/// A saved model, ready to start from.
struct LoadedResnet {
  std::filesystem::path path;  ///< Its file.
  WarmStart start;             ///< Its weights, statistics and momenta.
  std::uint32_t checksum;      ///< Its file's.
};

/// \throws InputError if the file is damaged, or is missing, naming those that there are.
LoadedResnet load_resnet(const ResnetOptions& options);

/// An observer that saves the model at the chosen epochs.
class ResnetSaver final : public Observer {
 public:
  /// For the run that `config` describes, as Experiment::describe does, and that is to take it from
  /// `first_epoch` completed epochs to `last_epoch`. Resuming replaces only that run's own files.
  /// \throws InputError if the folder cannot be written, or holds a file that may not be replaced.
  ResnetSaver(ResnetOptions options, std::string config, std::size_t first_epoch,
              std::size_t last_epoch, IfSaved if_saved);

  /// Whether `file` is one of those that the run is to save.
  bool uses(const std::filesystem::path& file) const;
  /// Saves the state that a run is resumed from, if its epoch is a chosen one that has no file yet.
  void catch_up(const SolverState& state);

  bool wants_state(std::size_t epochs) override;
  void on_state(const EpochEvent& event, const SolverState& state) override;

 private:
  ResnetOptions options_;
  std::string config_;
  std::map<std::size_t, std::string> stamps_;  // By epoch, of the files that may be replaced.
};

}  // namespace halp
