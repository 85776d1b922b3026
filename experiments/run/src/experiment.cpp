#include "halp/experiments/experiment.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/nn/packing.hpp"
#include "support/available_memory.hpp"

namespace halp {
namespace {

/// A frozen trunk must give the same features in every pass, so it rounds to nearest.
PrecisionPolicy trunk_policy(const SolverOptions& solver) {
  PrecisionPolicy policy = solver.fixed_point ? solver.precision.at_center() : solver.precision;
  policy.rounding = Rounding::near;
  policy.roundings = {};
  for (LayerPrecision& row : policy.layers) row.rounding = Rounding::near;
  return policy;
}

/// Refuses dense layers that cannot fit, before any is built. It counts only what every solver
/// holds: each weight's initial double, its value and its gradient, and a batch's activations.
void require_room(const RunSpec& config, const Dataset& data) {
  if (config.data.intake != Intake::features || config.own_model) return;
  std::vector<std::size_t> widths = config.hidden.value_or(std::vector<std::size_t>());
  widths.push_back(data.outputs);
  const auto batch = static_cast<double>(std::min(config.data.batch_size, data.train_size));
  auto inputs = static_cast<double>(data.example.size());
  double weights = 0;
  double activations = 0;
  for (const std::size_t width : widths) {
    weights += std::exchange(inputs, static_cast<double>(width)) * static_cast<double>(width);
    activations += config.device == Device::cpu ? batch * static_cast<double>(width) : 0;
  }
  const double bytes = weights * (sizeof(double) + 2 * sizeof(float)) + activations * sizeof(float);
  const auto available = static_cast<double>(available_memory());
  if (bytes <= available) return;
  throw InputError(fmt::format(
      "{} has {:.2g} weights and needs over {:.1f} GB, but {:.1f} GB are available. Lower {}",
      config.model, weights, bytes / 1e9, available / 1e9,
      config.hidden ? "--hidden or --batch-size" : "--n-classes or --batch-size"));
}

Model make_model(const RunSpec& config, const Dataset& data) {
  require_room(config, data);
  ModelOptions options{.example = data.example,
                       .outputs = data.outputs,
                       .seed = static_cast<std::uint32_t>(config.solver.seed),
                       .vocabulary = data.vocabulary,
                       .paper = config.solver.paper};
  if (config.hidden) options.hidden = *config.hidden;
  if (config.resnet.fine_tune) options.fine_tune = trunk_policy(config.solver);
  return config.named_model().make(options);
}

/// Puts a batch in the form in which this run's model reads it.
void lay_out(Engine& engine, const RunSpec& config, Batch& batch) {
  const Intake intake = config.data.intake;
  // The original's LSTM steps across sentences, so there the padding is not at the ends.
  if (intake == Intake::words && !config.data.paper) batch = pack_sequences(engine, batch);
  // Or each pixel would be a block of its own, and be rounded again for the first product.
  if (intake == Intake::features &&
      config.solver.precision.at(input_layer, Role::activation).format.blocks) {
    const std::size_t examples = batch.inputs.shape()[0];
    batch.inputs = batch.inputs.reshaped({examples, batch.inputs.size() / examples});
  }
}

/// A quarter is left for the steps' own tensors, for checkpoints and for other programs.
std::size_t default_cache_limit(const Backend& backend) {
  return backend.available_memory().value_or(available_memory()) / 4 * 3;
}

}  // namespace

Experiment::Experiment(ResolvedRun config)
    : config_(std::move(config)),
      engine_(make_backend(config_.device, config_.threads)),
      loaded_(config_.resnet.load ? std::optional(load_resnet(config_.resnet)) : std::nullopt),
      data_(load_dataset(engine_, config_.data)),
      model_(make_model(config_, data_)) {
  config_.data.poll = nullptr;  // It need not outlive the loading.
  std::ranges::copy(data_.warnings, std::back_inserter(config_.warnings));
  for (auto* batches : {&data_.train, &data_.test}) {
    for (Batch& batch : *batches) lay_out(engine_, config_, batch);
  }
  if (config_.solver.period == 0) config_.solver.period = data_.train.size();
  config_.solver.cache_limit = [given = config_.cache_limit_bytes, &backend = engine_.backend()] {
    return given ? *given : default_cache_limit(backend);
  };
  try {
    if (loaded_) require_fitting(loaded_->start, problem());
  } catch (const InputError& error) {
    throw InputError(fmt::format("the checkpoint '{}' does not fit the model: {}",
                                 loaded_->path.string(), error.what()));
  }
}

Summary Experiment::train(std::span<Observer* const> observers,
                          std::optional<SolverState> resumed) {
  Start start;
  if (resumed) {
    start = std::move(*resumed);
  } else if (loaded_) {
    start = loaded_->start;
  }
  return halp::train(problem(), config_.solver, observers, std::move(start));
}

}  // namespace halp
