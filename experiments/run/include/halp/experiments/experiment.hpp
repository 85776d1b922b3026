/// \file
/// A run that is ready to start: its engine, data and model.
#pragma once

#include "halp/experiments/resnet_checkpoints.hpp"
#include "halp/experiments/run_spec.hpp"
#include "halp/experiments/weights_file.hpp"
#include "halp/solvers/train.hpp"

namespace halp {

/// Everything that one run needs. run() makes one, and adds the files.
class Experiment {
 public:
  /// Loads the data and builds the model. \throws InputError for anything wrong with them.
  explicit Experiment(ResolvedRun config);

  /// The run. Its period is filled in, and its warnings include those about the data.
  const ResolvedRun& config() const { return config_; }
  /// The data.
  const Dataset& data() const { return data_; }
  /// The model.
  const Model& model() const { return model_; }
  /// The engine, model and data together, for other work than train().
  Problem problem() { return {engine_, model_, data_.train, data_.test}; }
  /// The device, for people.
  std::string device() const { return engine_.backend().description(); }

  /// All options as used, the version, the device and the data's checksum, as a JSON object.
  std::string describe() const { return describe(config_); }
  /// The same for another resolved run, of the same model on the same data, without loading them.
  std::string describe(const ResolvedRun& run) const;

  /// Where the run begins: at the weights or the ResNet that were loaded, or the initial values.
  Start start() const;
  /// Trains: on from a state that the same run saved, or else from start().
  Summary train(std::span<Observer* const> observers = {}, std::optional<SolverState> resumed = {});
  /// The parameters and buffers that train() returned, on the host.
  SavedTensors weights(const Summary& summary);

 private:
  void read_initial_weights();

  ResolvedRun config_;
  std::optional<WeightsFile> weights_file_;  // Open only while the experiment is made.
  SavedTensors initial_;                     // From that.
  std::uint32_t initial_checksum_ = 0;
  Engine engine_;
  std::optional<LoadedResnet> loaded_;
  Dataset data_;
  Model model_;
  std::vector<double> feature_sizes_;  // If they are unusual.
};

/// The config for a TraceWriter of a run on the user's own sum, which is to go by `name`.
std::string describe(const std::string& name, const FiniteSum& sum, const SolverOptions& options);

/// The version of halp.
std::string_view version();

}  // namespace halp
