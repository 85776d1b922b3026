#include "halp/experiments/train_config.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/solvers/train.hpp"

namespace halp {
namespace {

bool is_native(const Format& format) { return format == formats::fp32 || format == formats::fp64; }

void resolve_debug(TrainConfig& config) {
  if (!config.float_debug && !config.double_debug) return;
  PrecisionRequest& request = config.precision;
  if (config.float_debug && config.double_debug) {
    throw InputError("--float-debug and --double-debug exclude each other");
  }
  if (config.float_debug && request.rounding != Rounding::near) {
    throw InputError("--float-debug needs --rounding near");
  }
  if (config.double_debug) {
    if (request.rounding) throw InputError("--double-debug needs --rounding void");
    if (request.center.value_or(formats::fp64) != formats::fp64 ||
        request.format == formats::fp32 ||
        std::count(request.role_formats.begin(), request.role_formats.end(), formats::fp32) > 0) {
      throw InputError("--double-debug runs in fp64, so it excludes any other format");
    }
    request.center = formats::fp64;
  }
  constexpr std::size_t batches = 3;
  const std::size_t examples = batches * config.data.batch_size;
  config.data.train_limit = std::min(examples, config.data.train_limit.value_or(examples));
  config.data.test_limit = std::min(examples, config.data.test_limit.value_or(examples));
  config.solver.period = batches;
}

/// Sets the working formats and the centre's.
void resolve_formats(const PrecisionRequest& request, Family family, PrecisionPolicy& policy,
                     std::vector<std::string>& warnings) {
  std::array<std::optional<Format>, 4> asked = request.role_formats;
  bool finer_than_fp32 = false;
  for (auto& format : asked) {
    if (!format) format = request.format;
    if (format && !request.rounding && !is_native(*format)) {
      const std::string warning = fmt::format("--rounding void does not round, so {} is not used",
                                              format_name(*std::exchange(format, {})));
      if (warnings.empty() || warnings.back() != warning) warnings.push_back(warning);
    }
    finer_than_fp32 |= format && format->mantissa_bits > formats::fp32.mantissa_bits;
  }
  policy.center = request.center.value_or(finer_than_fp32 ? formats::fp64 : formats::fp32);

  Format fallback = family == Family::plain ? formats::fp32 : formats::fp16;
  if (!request.rounding) fallback = policy.center;
  for (std::size_t role = 0; role < asked.size(); ++role) {
    const Format format = asked.at(role).value_or(fallback);
    // As in the original simulator, stochastic rounding to a narrow format stops at its largest
    // value.
    const bool saturate =
        request.saturate || (request.rounding == Rounding::stoc && !is_native(format));
    policy.formats.at(role) = saturate ? format.saturating() : format;
  }
}

void resolve_hidden(TrainConfig& config, std::vector<std::string>& warnings) {
  if (config.model != "mlp") {
    if (std::exchange(config.hidden, {})) {
      warnings.push_back(
          fmt::format("--hidden is for mlp, so it has no effect on {}", config.model));
    }
    return;
  }
  if (!config.hidden) config.hidden = ModelOptions().hidden;
  if (config.hidden->empty()) throw InputError("--hidden needs at least one width");
  constexpr std::size_t widest = std::size_t{1} << 16;
  for (const std::size_t width : *config.hidden) {
    if (width == 0 || width > widest) {
      throw InputError(
          fmt::format("--hidden has the width {}, but each must be from 1 to {}", width, widest));
    }
  }
}

void resolve_resnet(TrainConfig& config, std::vector<std::string>& warnings) {
  ResnetOptions& resnet = config.resnet;
  if (resnet.save && resnet.load) {
    throw InputError("--resnet-save-ckpt and --resnet-load-ckpt exclude each other");
  }
  if ((resnet.save || resnet.load || resnet.fine_tune) && config.model != "resnet") {
    const char* flag = resnet.load ? "load-ckpt" : "fine-tune";
    throw InputError(fmt::format("--resnet-{} needs --model resnet, not {}",
                                 resnet.save ? "save-ckpt" : flag, config.model));
  }
  const auto warn_if = [&warnings](bool condition, const char* warning) {
    if (condition) warnings.emplace_back(warning);
  };
  warn_if(resnet.folder && !resnet.save && !resnet.load,
          "--resnet-save-ckpt-path has no effect without --resnet-save-ckpt or --resnet-load-ckpt");
  warn_if(!resnet.save_epochs.empty() && !resnet.save,
          "--resnet-save-ckpt-epochs has no effect without --resnet-save-ckpt");
  warn_if(resnet.load_epoch && !resnet.load,
          "--resnet-load-ckpt-epoch-id has no effect without --resnet-load-ckpt");
  warn_if(resnet.fine_tune && !resnet.load,
          "--resnet-fine-tune without --resnet-load-ckpt trains on a random trunk");
  if (resnet.save || resnet.load) resnet.folder = resnet.folder.value_or(".");
  if (resnet.load) resnet.load_epoch = resnet.load_epoch.value_or(0);
  if (!resnet.save) return;
  if (config.solver.lr_milestones.empty()) config.solver.lr_milestones = {150, 250};
  if (resnet.save_epochs.empty()) resnet.save_epochs = {1, 300};
  for (const std::size_t epoch : resnet.save_epochs) {
    if (epoch <= config.solver.epochs) continue;
    warnings.push_back(fmt::format(
        "the run ends after epoch {}, so epoch {} will not be saved. See --resnet-save-ckpt-epochs",
        config.solver.epochs, epoch));
  }
}

PrecisionPolicy resolve_precision(const TrainConfig& config, std::vector<std::string>& warnings) {
  const PrecisionRequest& request = config.precision;
  const Family family = find_solver(config.solver.solver).family;
  const bool paper = config.solver.paper;
  PrecisionPolicy policy;
  resolve_formats(request, family, policy, warnings);
  policy.rounding = request.rounding.value_or(Rounding::near);
  policy.delta_rule = request.delta_rule.value_or(paper ? DeltaRule::subtract : DeltaRule::stable);
  policy.scaling = request.scaling.value_or(
      family == Family::bit_centered && !paper ? Scaling::tensor : Scaling::none);

  const auto wide = std::find_if(policy.formats.begin(), policy.formats.end(),
                                 [](const Format& format) { return !format.fits_in<float>(); });
  const bool has_wide = wide != policy.formats.end();
  if (has_wide && request.accumulator == Accumulator::fp32) {
    throw InputError(
        fmt::format("--accumulate fp32 cannot hold the values of {}: use --accumulate fp64",
                    format_name(*wide)));
  }
  policy.accumulator =
      request.accumulator.value_or(has_wide ? Accumulator::fp64 : Accumulator::fp32);

  if (family != Family::bit_centered && (request.delta_rule || config.solver.on_site)) {
    warnings.push_back(fmt::format("{} has no centre, so {} has no effect", config.solver.solver,
                                   request.delta_rule ? "--delta-rule" : "--on-site-compute"));
  }
  if (request.center && request.rounding && !find_solver(config.solver.solver).recenters) {
    warnings.push_back(
        fmt::format("{} has no centre, so --center-format has no effect", config.solver.solver));
  }
  if (config.cache_limit_bytes && (family != Family::bit_centered || config.solver.on_site)) {
    warnings.emplace_back("this run caches no centres, so --cache-limit has no effect");
  }
  return policy;
}

}  // namespace

std::vector<std::string> resolve(TrainConfig& config) {
  std::vector<std::string> warnings;
  const NamedModel& model = find_model(config.model);
  config.model = model.name;
  config.solver.solver = find_solver(config.solver.solver).name;
  config.data.name = lower_case(config.data.name);
  config.data.prediction = model.prediction;
  config.data.intake = model.intake;
  config.data.paper = config.solver.paper;
  if (config.data.directory.empty()) config.data.directory = default_data_directory();
  if (config.solver.shuffle) config.data.shuffle_seed = config.solver.seed;
  if (config.solver.seed > std::numeric_limits<std::uint32_t>::max()) {
    throw InputError(fmt::format("--seed is {}, but must be below 2^32", config.solver.seed));
  }
  // The published accuracies of the tagger are those on its training set.
  if (config.solver.paper && config.data.name == "conll2000") config.solver.train_accuracy = true;
  if (config.data.name != "synthetic" &&
      std::exchange(config.data.synthetic, {}) != SyntheticOptions()) {
    warnings.push_back(
        fmt::format("the flags for synthetic data have no effect on {}", config.data.name));
  }
  if (model.prediction == Prediction::numbers && config.data.classes) {
    warnings.push_back(fmt::format("--n-classes has no effect on {}", config.model));
  }
  resolve_hidden(config, warnings);
  resolve_resnet(config, warnings);
  if (config.solver.lr_milestones.empty() && config.solver.lr_gamma != SolverOptions().lr_gamma) {
    warnings.emplace_back("--lr-gamma has no effect without --lr-milestones");
  }
  resolve_debug(config);
  config.solver.precision = resolve_precision(config, warnings);
  require_valid(config.solver);
  require_valid(config.data);
  return warnings;
}

}  // namespace halp
