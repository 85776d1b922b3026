#include "model_setup.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "support/available_memory.hpp"
#include "support/text.hpp"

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

/// The least that a model holds.
struct Size {
  double weights = 0;
  double activations = 0;  // Of one example.
  const char* flags = "";  // Those that make it smaller.
};

Size dense_size(const RunSpec& config, const Dataset& data) {
  std::vector<std::size_t> widths = config.hidden.value_or(std::vector<std::size_t>());
  widths.push_back(data.outputs);
  Size size{.flags = config.hidden ? "--hidden" : "--n-classes"};
  auto inputs = static_cast<double>(data.example.size());
  for (const std::size_t width : widths) {
    size.weights += std::exchange(inputs, static_cast<double>(width)) * static_cast<double>(width);
    size.activations += static_cast<double>(width);
  }
  return size;
}

// A block has 12·width² weights. For each character, its backward pass needs 12 rows of that width
// or more, and each head's attention.
Size transformer_size(const RunSpec& config, const Dataset& data) {
  const auto width = static_cast<double>(config.transformer.width);
  const auto depth = static_cast<double>(config.transformer.depth);
  const auto context = static_cast<double>(config.data.context);
  const auto characters = static_cast<double>(data.vocabulary);
  const double attention = static_cast<double>(config.transformer.heads) * context;
  return {(12 * depth * width + characters + context) * width,
          context * (depth * (12 * width + attention) + characters), "--width, --depth, --context"};
}

/// Refuses a model that cannot fit, before it is built. It counts only what every solver holds:
/// each weight's initial double, its value and its gradient, and a batch's activations.
void require_room(const RunSpec& config, const Dataset& data) {
  const Intake intake = config.data.intake;
  if (config.own_model || config.onnx || (intake != Intake::features && intake != Intake::text))
    return;
  const Size size =
      intake == Intake::text ? transformer_size(config, data) : dense_size(config, data);
  const std::size_t batch = std::min(config.data.batch_size, data.train_size);
  const double activations =
      config.device == Device::cpu ? static_cast<double>(batch) * size.activations : 0;
  const double bytes =
      size.weights * (sizeof(double) + 2 * sizeof(float)) + activations * sizeof(float);
  const auto available = static_cast<double>(available_memory());
  if (bytes <= available) return;
  throw InputError(
      fmt::format("{} has {:.2g} weights and needs over {:.1f} GB, but {:.1f} GB are available. "
                  "Lower {} or --batch-size",
                  config.model, size.weights, bytes / 1e9, available / 1e9, size.flags));
}

}  // namespace

ModelOptions model_options(const RunSpec& config, const Dataset& data) {
  require_room(config, data);
  ModelOptions options{.example = data.example,
                       .outputs = data.outputs,
                       .seed = static_cast<std::uint32_t>(config.solver.seed),
                       .vocabulary = data.vocabulary,
                       .paper = config.solver.paper,
                       .transformer = config.transformer};
  if (config.hidden) options.hidden = *config.hidden;
  if (config.resnet.fine_tune) options.fine_tune = trunk_policy(config.solver);
  return options;
}

OnnxTask onnx_task(const RunSpec& config, const Dataset& data) {
  const auto sizes = [](const std::vector<Batch>& batches) {
    if (batches.empty()) return graph::Dims();
    return graph::Dims{batches.front().inputs.shape()[0], batches.back().inputs.shape()[0]};
  };
  const bool named = !config.data.arrays && !is_data_file(config.data.name);
  return {.example = dims_of(data.example),
          .channels_last = named && data.example.rank() == 3,
          .target = dims_of(data.target),
          .prediction = config.data.prediction,
          .batch_sizes = sizes(data.train),
          .test_batch_sizes = sizes(data.test),
          .frozen = frozen_names(config),
          .classes = data.outputs,
          .ids = data.id_range};
}

std::vector<std::string> frozen_names(const RunSpec& config) {
  return config.freeze.empty() ? std::vector<std::string>() : split(config.freeze, ',');
}

Model make_model(ResolvedRun& config, const Dataset& data) {
  if (!config.onnx) return config.named_model().make(model_options(config, data));
  FittedModel fitted = config.onnx->fit(onnx_task(config, data));
  config.notes = std::move(fitted.notes);
  std::ranges::move(fitted.warnings, std::back_inserter(config.warnings));
  return std::move(fitted.model);
}

bool takes_flat_examples(const RunSpec& config) {
  return config.data.intake == Intake::features &&
         config.solver.precision.at(input_layer, Role::activation).format.blocks;
}

Tensor flat_examples(const Tensor& inputs) {
  return inputs.reshaped({inputs.shape()[0], inputs.size() / inputs.shape()[0]});
}

}  // namespace halp
