#include "halp/experiments/experiment.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/nn/packing.hpp"
#include "model_setup.hpp"
#include "run/feature_sizes.hpp"
#include "support/available_memory.hpp"
#include "support/checksum.hpp"

namespace halp {
namespace {

std::optional<WeightsFile> open_initial_weights(RunSpec& config) {
  if (!config.init_weights) return std::nullopt;
  WeightsFile file(*config.init_weights);
  file.adapt(config);
  return file;
}

/// Puts a batch in the form in which this run's model reads it.
void lay_out(Engine& engine, const RunSpec& config, Batch& batch) {
  // The original's LSTM steps across sentences, so there the padding is not at the ends.
  if (config.data.intake == Intake::words && !config.data.paper)
    batch = pack_sequences(engine, batch);
  if (takes_flat_examples(config)) batch.inputs = flat_examples(batch.inputs);
}

/// A quarter is left for the steps' own tensors, for checkpoints and for other programs.
std::size_t default_cache_limit(const Backend& backend) {
  return backend.available_memory().value_or(available_memory()) / 4 * 3;
}

}  // namespace

Experiment::Experiment(ResolvedRun config)
    : config_(std::move(config)),
      weights_file_(open_initial_weights(config_)),
      engine_(make_backend(config_.device, config_.threads)),
      loaded_(config_.resnet.load ? std::optional(load_resnet(config_.resnet)) : std::nullopt),
      data_(load_dataset(engine_, config_.data)),
      model_(make_model(config_, data_)),
      feature_sizes_(unusual_feature_sizes(engine_, config_, data_)) {
  config_.data.poll = nullptr;  // It need not outlive the loading.
  std::ranges::copy(data_.warnings, std::back_inserter(config_.warnings));
  for (auto* batches : {&data_.train, &data_.test}) {
    for (Batch& batch : *batches) lay_out(engine_, config_, batch);
  }
  if (data_.train.at(0).sparse) {
    config_.data.batch_size = config_.data.sparse_batch_size.value_or(config_.data.batch_size);
  }
  if (config_.solver.period == 0 && !config_.solver.automatic) {
    config_.solver.period = data_.train.size();
  }
  config_.solver.cache_limit = [given = config_.cache_limit_bytes, &backend = engine_.backend()] {
    return given ? *given : default_cache_limit(backend);
  };
  if (const std::size_t steps = config_.solver.epochs * data_.train.size();
      config_.solver.warmup_steps > steps) {
    config_.warnings.push_back(
        fmt::format("the run ends after {} steps, before --warmup-steps {} is over", steps,
                    config_.solver.warmup_steps));
  }
  if (weights_file_) read_initial_weights();
  try {
    if (loaded_) require_fitting(loaded_->start, problem());
  } catch (const InputError& error) {
    throw InputError(fmt::format("the checkpoint '{}' does not fit the model: {}",
                                 loaded_->path.string(), error.what()));
  }
}

// The checksum is of the numbers, whatever type the file holds them in.
void Experiment::read_initial_weights() {
  initial_ = weights_file_->read(model_);
  for (const auto& [name, tensor] : initial_) {
    initial_checksum_ = crc_after(initial_checksum_, tensor.elements);
  }
  std::ranges::copy(weights_file_->compare(data_), std::back_inserter(config_.warnings));
  weights_file_.reset();
}

SavedTensors Experiment::weights(const Summary& summary) {
  SavedTensors saved;
  const auto add = [&](std::span<const Parameter> names, std::span<const Tensor> tensors) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      saved[names[i].name] = {names[i].shape, engine_.values(tensors[i])};
    }
  };
  add(model_.parameters(), summary.parameters);
  add(model_.buffers(), summary.buffers);
  return saved;
}

Start Experiment::start() const {
  if (loaded_) return loaded_->start;
  return initial_.empty() ? Start() : WarmStart{initial_, {}};
}

Summary Experiment::train(std::span<Observer* const> observers,
                          std::optional<SolverState> resumed) {
  return halp::train(problem(), config_.solver, observers,
                     resumed ? Start(std::move(*resumed)) : start());
}

}  // namespace halp
