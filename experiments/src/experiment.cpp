#include "halp/experiments/experiment.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/available_memory.hpp"
#include "halp/nn/packing.hpp"

namespace halp {
namespace {

/// A format's name as `--format` takes it: without the saturation, which has a flag of its own.
std::string flag_name(const Format& format) {
  const std::string name = format_name(format);
  return name.substr(0, name.find(", saturating"));
}

Model make_model(const TrainConfig& config, const Dataset& data) {
  ModelOptions options{.example = data.example,
                       .outputs = data.outputs,
                       .seed = static_cast<std::uint32_t>(config.solver.seed),
                       .vocabulary = data.vocabulary,
                       .paper = config.solver.paper};
  if (config.hidden) options.hidden = *config.hidden;
  if (config.resnet.fine_tune) {
    options.fine_tune = config.solver.precision;
    options.fine_tune->rounding = Rounding::near;
  }
  return find_model(config.model).make(options);
}

/// A quarter is left for the steps' own tensors, for checkpoints and for other programs.
std::size_t default_cache_limit() { return available_memory() / 4 * 3; }

}  // namespace

Experiment::Experiment(TrainConfig config)
    : config_(std::move(config)),
      warnings_(resolve(config_)),
      engine_(config_.device == Device::cuda ? make_cuda_backend()
                                             : make_cpu_backend(config_.threads)),
      loaded_(config_.resnet.load ? std::optional(load_resnet(config_.resnet)) : std::nullopt),
      data_(load_dataset(engine_, config_.data)),
      model_(make_model(config_, data_)) {
  // The original's LSTM steps across sentences, so there the padding is not at the ends.
  if (config_.data.intake == Intake::words && !config_.data.paper) {
    for (auto* batches : {&data_.train, &data_.test}) {
      for (Batch& batch : *batches) batch = pack_sequences(engine_, batch);
    }
  }
  if (config_.solver.period == 0) config_.solver.period = data_.train.size();
  config_.solver.cache_limit = [given = config_.cache_limit_bytes] {
    return given ? *given : default_cache_limit();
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

std::string Experiment::describe() const {
  const SolverOptions& solver = config_.solver;
  const PrecisionPolicy& policy = solver.precision;
  nlohmann::ordered_json json;
  json["version"] = version();
  json["device"] = device_names.name(config_.device);
  json["device_description"] = device();
  json["dataset"] = config_.data.name;
  json["data_source"] = data_.source;
  json["data_checksum"] = fmt::format("crc32:{:08x}", data_.checksum);
  json["train_size"] = data_.train_size;
  json["test_size"] = data_.test_size;
  if (config_.data.name == "synthetic") {
    const SyntheticOptions& synthetic = config_.data.synthetic;
    json["samples"] = synthetic.samples;
    json["features"] = synthetic.features;
    json["condition_number"] = synthetic.condition_number;
    json["noise"] = synthetic.noise;
    json["data_seed"] = synthetic.seed;
  }
  json["model"] = config_.model;
  if (config_.hidden) json["hidden"] = *config_.hidden;
  if (data_.vocabulary > 0) json["vocabulary"] = data_.vocabulary;
  json["n_classes"] = data_.outputs;
  json["solver"] = solver.solver;
  json["n_epochs"] = solver.epochs;
  json["batch_size"] = config_.data.batch_size;
  json["T"] = solver.period;
  json["alpha"] = solver.learning_rate;
  json["lr_milestones"] = solver.lr_milestones;
  if (!solver.lr_milestones.empty()) json["lr_gamma"] = solver.lr_gamma;
  json["momentum"] = solver.momentum;
  json["reg"] = solver.weight_decay;
  json["seed"] = solver.seed;
  json["shuffle"] = solver.shuffle;
  json["on_site_compute"] = solver.on_site;
  if (config_.cache_limit_bytes) json["cache_limit"] = *config_.cache_limit_bytes;
  if (config_.resnet.save) json["resnet_save_ckpt_epochs"] = config_.resnet.save_epochs;
  if (loaded_) {
    json["resnet_load_ckpt_epoch_id"] = *config_.resnet.load_epoch;
    json["resnet_load_ckpt_checksum"] = fmt::format("crc32:{:08x}", loaded_->checksum);
  }
  if (config_.resnet.fine_tune) json["resnet_fine_tune"] = true;
  json["paper"] = solver.paper;
  json["float_debug"] = config_.float_debug;
  json["double_debug"] = config_.double_debug;
  json["format"] = flag_name(config_.precision.rounding && config_.precision.format
                                 ? *config_.precision.format
                                 : policy[Role::weight].format);
  for (std::size_t role = 0; role < policy.formats.size(); ++role) {
    json[fmt::format("{}_format", role_names.names.at(role))] = flag_name(policy.formats.at(role));
  }
  json["saturate"] = std::any_of(policy.formats.begin(), policy.formats.end(),
                                 [](const Format& format) { return format.saturate; });
  json["rounding"] = config_.precision.rounding ? rounding_names.name(policy.rounding) : "void";
  json["scaling"] = scaling_names.name(policy.scaling);
  json["delta_rule"] = delta_rule_names.name(policy.delta_rule);
  json["center_format"] = format_name(policy.center);
  json["accumulate"] = accumulator_names.name(policy.accumulator);
  json["check_representable"] = solver.check_representable;
  json["full_grad_norm"] = solver.full_gradient_norm;
  // A path need not be valid UTF-8.
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string_view version() { return HALP_VERSION; }

}  // namespace halp
