// Fills in the defaults of a RunSpec.
#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/experiments/run_spec.hpp"
#include "resolve_precision.hpp"

namespace halp {
namespace {

void resolve_debug(RunSpec& config) {
  if (!config.float_debug && !config.double_debug) return;
  PrecisionRequest& request = config.precision;
  if (config.float_debug && config.double_debug) {
    throw InputError("--float-debug and --double-debug exclude each other");
  }
  if (config.float_debug &&
      (request.no_rounding || request.rounding.value_or(Rounding::near) != Rounding::near)) {
    throw InputError("--float-debug needs --rounding near");
  }
  if (config.double_debug) {
    if (!request.no_rounding) throw InputError("--double-debug needs --rounding void");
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

/// Paths become absolute, so that they mean the same in any working folder.
void resolve_data_name(DataOptions& data) {
  if (data.arrays || !is_data_file(data.name)) {
    data.name = lower_case(data.name);
    DataFileOptions idle = data.file;
    if (data.arrays) {  // These three bear on the numbers, not on how a file spells them.
      idle.standardize = false;
      idle.ignore_columns = idle.keep_columns = "";
    }
    if (idle == DataFileOptions()) return;
    if (!data.arrays) require_valid(data);  // The name may be misspelt.
    throw InputError(fmt::format(
        "the flags for your own data, such as --test-data and --standardize, need a file as "
        "--dataset, not {}",
        data.name));
  }
  data.name = std::filesystem::absolute(data.name).string();
  std::filesystem::path& test = data.file.test_data;
  if (!test.empty()) test = std::filesystem::absolute(test);
}

void resolve_own_model(RunSpec& config) {
  if (!config.takes_onnx()) {
    if (!config.loss && config.freeze.empty()) return;
    throw InputError(fmt::format("--{} is for a model of your own, not for {}",
                                 config.loss ? "loss" : "freeze", config.model));
  }
  if (!config.onnx) config.onnx.emplace(config.model);
  config.loss = config.named_model().prediction;
  config.data.as_given = true;
  config.data.ids = config.onnx->takes_ids();
  if (config.data.ids && !config.data.arrays && !is_data_file(config.data.name)) {
    throw InputError(
        fmt::format("the model takes whole numbers, such as token ids, so --dataset must be a file "
                    "of them, not {}",
                    config.data.name));
  }
}

/// Whichever of the step and the period is not given as a number is automatic too.
void resolve_automatic(RunSpec& config) {
  SolverOptions& options = config.solver;
  if (config.auto_period) options.period = 0;
  if ((config.auto_alpha || config.auto_period) && !options.automatic) options.automatic.emplace();
  if (!options.automatic) return;
  const auto named = [&](const char* name) { return config.named.contains(name); };
  if (named("alpha") && !config.auto_alpha) options.automatic->step = options.learning_rate;
  if (!named("solver") && options.solver.name == SolverOptions().solver.name)
    options.solver = "halp";
  if (!named("n_epochs") && options.epochs == SolverOptions().epochs) options.epochs = 300;
  // Each batch makes a whole gradient, which for a few sparse examples costs far more than they do.
  if (!options.automatic->step && options.period == 0 && !named("batch_size") &&
      config.data.batch_size == DataOptions().batch_size) {
    config.data.sparse_batch_size = 8192;
  }
  PrecisionRequest& precision = config.precision;
  if (!precision.center) precision.center = formats::fp64;
  if (!precision.rounding && !precision.no_rounding) precision.rounding = Rounding::stoc;
  const RunOutput& output = config.output;
  for (const auto& [given, flag] :
       {std::pair{output.checkpoint_dir.has_value(), "--checkpoint-dir"},
        {output.log_steps, "--log-steps"},
        {output.watch.error_budget, "--error-budget"},
        {config.resnet.save, "--resnet-save-ckpt"}}) {
    if (!given) continue;
    throw InputError(fmt::format("{} is for fixed steps and periods, not for `auto`", flag));
  }
}

/// A sparse product follows neither an accumulator nor blocks.
void resolve_sparse(RunSpec& config) {
  DataOptions& data = config.data;
  const PrecisionPolicy& policy = config.solver.precision;
  if (config.sparse) data.sparse = config.sparse == Header::yes;
  const auto in_blocks = [&](Role role) {
    return std::ranges::any_of(policy.all(role), [](auto x) { return bool(x.format.blocks); });
  };
  for (const auto& [holds, what] : std::initializer_list<std::pair<bool, const char*>>{
           {data.intake != Intake::features || config.onnx || config.own_model,
            "any model but logreg, linreg and mlp"},
           {data.file.standardize || !data.scales.empty(), "--standardize"},
           {!data.file.ignore_columns.empty(), "--ignore-columns"},
           {policy.emulates_sums(), "an emulated accumulator"},
           {std::ranges::any_of(all_roles, in_blocks), "block formats"},
           {config.solver.paper || config.edition == 1, "--paper and --edition 1"}}) {
    if (!holds) continue;
    if (data.sparse == true) throw InputError(fmt::format("--sparse yes excludes {}", what));
    data.sparse = false;
  }
}

void resolve_hidden(RunSpec& config, std::vector<std::string>& warnings) {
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

void resolve_transformer(RunSpec& config, std::vector<std::string>& warnings) {
  const TransformerOptions& size = config.transformer;
  if (config.data.intake != Intake::text) {
    const std::size_t usual = DataOptions().context;
    const bool has_context = std::exchange(config.data.context, usual) != usual;
    if (std::exchange(config.transformer, {}) != TransformerOptions() || has_context) {
      warnings.push_back(
          fmt::format("the flags for the transformer have no effect on {}", config.model));
    }
    return;
  }
  constexpr std::size_t deepest = 1024;
  if (size.depth > deepest) {
    throw InputError(fmt::format("--depth is {}, but must be at most {}", size.depth, deepest));
  }
  if (size.heads == 0 || size.width % size.heads != 0) {
    throw InputError(
        fmt::format("--heads is {}, but must divide --width, which is {}", size.heads, size.width));
  }
  if (!(size.dropout >= 0 && size.dropout < 1)) {
    throw InputError(fmt::format("--dropout is {}, but must be from 0 to below 1", size.dropout));
  }
}

void resolve_optimizer(SolverOptions& options, std::vector<std::string>& warnings) {
  if (options.lr_milestones.empty() && options.lr_gamma != SolverOptions().lr_gamma) {
    warnings.emplace_back("--lr-gamma has no effect without --lr-milestones");
  }
  if (options.optimizer != Optimizer::adamw && std::exchange(options.adam, {}) != AdamOptions()) {
    warnings.emplace_back("the flags for AdamW have no effect without --optimizer adamw");
  }
  // The cosine's length is recorded, as it bears on every step, while the run's own does not.
  if (options.lr_schedule == LrSchedule::cosine) {
    if (options.cosine_epochs == 0) options.cosine_epochs = options.epochs;
  } else if (std::exchange(options.cosine_epochs, 0) != 0) {
    warnings.emplace_back("--cosine-epochs has no effect without --lr-schedule cosine");
  }
}

void resolve_resnet(RunSpec& config, std::vector<std::string>& warnings) {
  ResnetOptions& resnet = config.resnet;
  if (resnet.save && resnet.load) {
    throw InputError("--resnet-save-ckpt and --resnet-load-ckpt exclude each other");
  }
  if (resnet.load && config.init_weights) {
    throw InputError("--resnet-load-ckpt and --init-weights exclude each other");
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
  warn_if(resnet.fine_tune && !resnet.load && !config.init_weights,
          "--resnet-fine-tune without --resnet-load-ckpt trains on a random trunk");
  if (resnet.save || resnet.load) resnet.folder = resnet.folder.value_or(".");
  if (resnet.load) resnet.load_epoch = resnet.load_epoch.value_or(0);
  if (!resnet.save) return;
  if (config.solver.lr_milestones.empty()) config.solver.lr_milestones = {150, 250};
  if (resnet.save_epochs.empty()) {
    resnet.save_epochs = {1, 300};
    resnet.save_last = true;
  }
  if (resnet.save_last) return;
  for (const std::size_t epoch : resnet.save_epochs) {
    if (epoch <= config.solver.epochs) continue;
    warnings.push_back(fmt::format(
        "the run ends after epoch {}, so epoch {} will not be saved. See --resnet-save-ckpt-epochs",
        config.solver.epochs, epoch));
  }
}

void resolve(RunSpec& config, std::vector<std::string>& warnings) {
  if (const SolverOptions& solver = config.solver;
      solver.precision != PrecisionPolicy() || solver.loss_scaling || solver.fixed_point) {
    throw InputError(
        "a RunSpec asks for formats, loss scaling and fixed point in its `precision`, from which "
        "those of its `solver` follow");
  }
  const NamedModel model = config.named_model();
  if (!config.takes_onnx()) config.model = model.name;
  resolve_own_model(config);
  config.solver.step_accuracy |= config.output.log_steps;
  resolve_data_name(config.data);
  config.data.prediction = model.prediction;
  config.data.intake = model.intake;
  config.data.paper = config.solver.paper;
  if (config.data.directory.empty()) config.data.directory = default_data_directory();
  config.edition = config.data.edition = config.edition.value_or(current_edition);
  if (config.edition < 1 || config.edition > current_edition) {
    throw InputError(fmt::format("--edition is {}, but this halp knows 1 to {}", *config.edition,
                                 current_edition));
  }
  const bool own_data = config.data.arrays || is_data_file(config.data.name);
  // In order, a batch of a text would be one scene.
  const bool mixed = (own_data && config.edition > 1) || model.intake == Intake::text;
  config.solver.shuffle = config.shuffle.value_or(config.solver.shuffle || mixed);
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
  if (model.prediction == Prediction::numbers && config.data.file.text_labels) {
    warnings.push_back(fmt::format("--text-labels has no effect on {}", config.model));
  }
  if (model.prediction == Prediction::numbers && config.data.classes) {
    warnings.push_back(fmt::format("--n-classes has no effect on {}", config.model));
  }
  if (model.prediction == Prediction::numbers && std::exchange(config.solver.train_accuracy, {})) {
    warnings.push_back(fmt::format("--train-accuracy has no effect on {}", config.model));
  }
  resolve_hidden(config, warnings);
  resolve_transformer(config, warnings);
  resolve_resnet(config, warnings);
  resolve_optimizer(config.solver, warnings);
  if (config.device == Device::cuda && config.threads != 0) {
    warnings.emplace_back("--threads has no effect on a GPU");
  }
  resolve_automatic(config);
  resolve_debug(config);
  resolve_precision(config, warnings);
  resolve_sparse(config);
  require_valid(config.solver);
  require_valid(config.data);
}

}  // namespace

ResolvedRun::ResolvedRun(RunSpec asked) : RunSpec(std::move(asked)) { resolve(*this, warnings); }

void require_valid(const RunOutput& output) {
  const Watch& watch = output.watch;
  if (output.json && output.log_steps) {
    throw InputError("--json and --log-steps both write to standard output: choose one");
  }
  if (output.resume && !output.checkpoint_dir) throw InputError("--resume needs --checkpoint-dir");
  if (!output.trace && (watch.snapshots || (watch.error_budget && !output.keep_trace))) {
    throw InputError(fmt::format("{} needs --trace FILE",
                                 watch.snapshots ? "--trace-snapshots" : "--error-budget"));
  }
  if (watch.every != 1 && !watch.snapshots && !watch.error_budget) {
    throw InputError("--trace-every needs --trace-snapshots or --error-budget");
  }
}

}  // namespace halp
