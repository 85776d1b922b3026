#include "halp/experiments/experiment.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "describe_precision.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/available_memory.hpp"
#include "halp/nn/packing.hpp"

namespace halp {
namespace {

/// A path or a label need not be valid UTF-8.
std::string text_of(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Each key is there only if it is used, so that older checkpoints are of the same run.
void describe_recipe(const SolverOptions& solver, nlohmann::ordered_json& json) {
  if (solver.precision.master_weights) json["master_weights"] = true;
  if (const auto& scaling = solver.loss_scaling; scaling && scaling->dynamic) {
    json["loss_scale"] = "dynamic";
    json["loss_scale_init"] = scaling->scale;
    json["loss_scale_interval"] = scaling->interval;
  } else if (scaling) {
    json["loss_scale"] = scaling->scale;
  }
  if (const auto& fixed = solver.fixed_point) {
    json[fixed->step ? "fixed_step" : "mu"] = fixed->step.value_or(fixed->mu);
  }
}

/// The flags that were given for a data file, and what they found.
void describe_data_file(const DataFileOptions& file, const Dataset& data,
                        nlohmann::ordered_json& json) {
  if (!file.test_data.empty()) json["test_data"] = file.test_data.filename().string();
  if (file.test_fraction) json["test_fraction"] = *file.test_fraction;
  if (file.split_seed) json["split_seed"] = *file.split_seed;
  if (file.standardize) json["standardize"] = true;
  if (file.text_labels) json["text_labels"] = true;
  if (file.format) json["data_format"] = data_format_names.name(*file.format);
  if (!file.label_column.empty()) json["label_column"] = file.label_column;
  if (!file.ignore_columns.empty()) json["ignore_columns"] = file.ignore_columns;
  if (!file.keep_columns.empty()) json["keep_columns"] = file.keep_columns;
  if (file.index_base) json["index_base"] = *file.index_base;
  if (file.delimiter) json["delimiter"] = delimiter_names.name(*file.delimiter);
  if (file.decimal) json["decimal"] = decimal_mark_names.name(*file.decimal);
  if (file.header) json["header"] = header_names.name(*file.header);
  if (file.skip_lines) json["skip_lines"] = *file.skip_lines;
  if (!file.encoding.empty()) json["encoding"] = file.encoding;
  if (!file.arrays.empty()) json["arrays"] = file.arrays;
  json["data_notes"] = data.notes;
  // A checkpoint holds the whole configuration in one attribute, of under 64 KiB.
  const nlohmann::ordered_json names = data.class_names;
  if (!names.empty() && text_of(names).size() <= 1U << 15) json["class_names"] = names;
}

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
void require_room(const TrainConfig& config, const Dataset& data) {
  if (config.data.intake != Intake::features) return;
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

Model make_model(const TrainConfig& config, const Dataset& data) {
  require_room(config, data);
  ModelOptions options{.example = data.example,
                       .outputs = data.outputs,
                       .seed = static_cast<std::uint32_t>(config.solver.seed),
                       .vocabulary = data.vocabulary,
                       .paper = config.solver.paper};
  if (config.hidden) options.hidden = *config.hidden;
  if (config.resnet.fine_tune) options.fine_tune = trunk_policy(config.solver);
  return find_model(config.model).make(options);
}

/// Puts a batch in the form in which this run's model reads it.
void lay_out(Engine& engine, const TrainConfig& config, Batch& batch) {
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

Experiment::Experiment(TrainConfig config)
    : config_(std::move(config)),
      warnings_(resolve(config_)),
      engine_(make_backend(config_.device, config_.threads)),
      loaded_(config_.resnet.load ? std::optional(load_resnet(config_.resnet)) : std::nullopt),
      data_(load_dataset(engine_, config_.data)),
      model_(make_model(config_, data_)) {
  warnings_.insert(warnings_.end(), data_.warnings.begin(), data_.warnings.end());
  for (auto* batches : {&data_.train, &data_.test}) {
    for (Batch& batch : *batches) lay_out(engine_, config_, batch);
  }
  if (config_.solver.period == 0) config_.solver.period = data_.train.size();
  config_.solver.cache_limit = [given = config_.cache_limit_bytes, &backend = engine_.backend()] {
    return given ? *given : default_cache_limit(backend);
  };
  try {
    if (loaded_) require_fitting(loaded_->start, model_);
  } catch (const InputError& error) {
    throw InputError(fmt::format("the checkpoint '{}' does not fit the model: {}",
                                 loaded_->path.string(), error.what()));
  }
}

Summary Experiment::run(std::span<Observer* const> observers, std::optional<SolverState> resumed) {
  Start start;
  if (resumed) {
    start = std::move(*resumed);
  } else if (loaded_) {
    start = loaded_->start;
  }
  return train({engine_, model_, data_.train, data_.test}, config_.solver, observers,
               std::move(start));
}

std::string Experiment::describe() const { return describe(config_); }

std::string Experiment::describe(const TrainConfig& config) const {
  const SolverOptions& solver = config.solver;
  nlohmann::ordered_json json;
  json["version"] = version();
  if (config.edition > 1) json["edition"] = *config.edition;
  json["device"] = device_names.name(config.device);
  json["device_description"] = device();
  for (const auto& [name, text] : engine_.backend().versions())
    json["device_versions"][name] = text;
  json["dataset"] = std::filesystem::path(config.data.name).filename().string();
  json["data_source"] = data_.source;
  json["data_checksum"] = fmt::format("crc32:{:08x}", data_.checksum);
  json["train_size"] = data_.train_size;
  json["test_size"] = data_.test_size;
  if (config.data.name == "synthetic") {
    const SyntheticOptions& synthetic = config.data.synthetic;
    json["samples"] = synthetic.samples;
    json["features"] = synthetic.features;
    json["condition_number"] = synthetic.condition_number;
    json["noise"] = synthetic.noise;
    json["data_seed"] = synthetic.seed;
  }
  if (!data_.notes.empty()) describe_data_file(config.data.file, data_, json);
  json["model"] = config.model;
  if (config.hidden) json["hidden"] = *config.hidden;
  if (data_.vocabulary > 0) json["vocabulary"] = data_.vocabulary;
  json["n_classes"] = data_.outputs;
  json["solver"] = solver.solver;
  json["n_epochs"] = solver.epochs;
  json["batch_size"] = config.data.batch_size;
  json["T"] = solver.period == 0 ? data_.train.size() : solver.period;
  json["alpha"] = solver.learning_rate;
  json["lr_milestones"] = solver.lr_milestones;
  if (!solver.lr_milestones.empty()) json["lr_gamma"] = solver.lr_gamma;
  json["momentum"] = solver.momentum;
  json["reg"] = solver.weight_decay;
  json["seed"] = solver.seed;
  json["shuffle"] = solver.shuffle;
  json["on_site_compute"] = solver.on_site;
  if (config.cache_limit_bytes) json["cache_limit"] = *config.cache_limit_bytes;
  if (config.resnet.save) json["resnet_save_ckpt_epochs"] = config.resnet.save_epochs;
  if (loaded_) {
    json["resnet_load_ckpt_epoch_id"] = *config.resnet.load_epoch;
    json["resnet_load_ckpt_checksum"] = fmt::format("crc32:{:08x}", loaded_->checksum);
  }
  if (config.resnet.fine_tune) json["resnet_fine_tune"] = true;
  json["paper"] = solver.paper;
  json["float_debug"] = config.float_debug;
  json["double_debug"] = config.double_debug;
  describe_precision(config, json);
  describe_recipe(solver, json);
  json["check_representable"] = solver.check_representable;
  json["full_grad_norm"] = solver.full_gradient_norm;
  if (solver.train_accuracy) json["train_accuracy"] = true;
  return text_of(json);
}

std::string_view version() { return HALP_VERSION; }

}  // namespace halp
