/// \file
/// A run that is ready to start: its engine, data and model.
#pragma once

#include "halp/experiments/resnet_checkpoints.hpp"
#include "halp/experiments/train_config.hpp"
#include "halp/solvers/train.hpp"

namespace halp {

/// Everything that one run needs.
class Experiment {
 public:
  /// Resolves the configuration, loads the data and builds the model.
  /// \throws InputError for anything wrong with them.
  explicit Experiment(TrainConfig config);

  /// The configuration, resolved.
  const TrainConfig& config() const { return config_; }
  /// The requests that have no effect.
  const std::vector<std::string>& warnings() const { return warnings_; }
  /// The data.
  const Dataset& data() const { return data_; }
  /// The model.
  const Model& model() const { return model_; }
  /// The engine, model and data together, for other work than run().
  Problem problem() { return {engine_, model_, data_.train, data_.test}; }
  /// The device, for people.
  std::string device() const { return engine_.backend().description(); }

  /// All options as used, the version, the device and the data's checksum, as a JSON object.
  std::string describe() const;
  /// The same for another resolved run, of the same model on the same data, without loading them.
  std::string describe(const TrainConfig& config) const;

  /// Trains: on from a state that the same run saved, or else from the ResNet that was loaded or
  /// the initial values.
  Summary run(std::span<Observer* const> observers = {}, std::optional<SolverState> resumed = {});

 private:
  TrainConfig config_;
  std::vector<std::string> warnings_;
  Engine engine_;
  std::optional<LoadedResnet> loaded_;
  Dataset data_;
  Model model_;
};

/// The version of halp.
std::string_view version();

}  // namespace halp
