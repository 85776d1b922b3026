// The lines that say what a run is about to do.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "halp/analysis/printable.hpp"
#include "halp/emu/names.hpp"
#include "run/reports.hpp"

namespace halp {
namespace {

void row(std::string_view label, const std::string& text) {
  fmt::print(stderr, "  {:12}{}\n", label, text);
}

std::string range_text(const Format& format) {
  if (format.blocks) {
    return fmt::format("{}: {:g} bits a value, blocks of {}, elements from {:g} to {:g}",
                       format_name(format), format.bits_per_value(), format.blocks.size,
                       format.min_positive(), format.max());
  }
  if (format.is_integer()) {
    return fmt::format("{}: {} bits, from {} to {} in steps of {}", format_name(format),
                       format.bits(), format.lowest(), format.max(), format.min_positive());
  }
  return fmt::format("{}: {} bits, max {:g}, min normal {:g}, min positive {:g}, epsilon {:g}",
                     format_name(format), format.bits(), format.max(), format.min_normal(),
                     format.min_positive(), format.epsilon());
}

void print_formats(const PrecisionPolicy& policy) {
  const auto like_weights = [&](Role role) { return policy[role] == policy[Role::weight]; };
  const auto text = [&](Role role) {
    const auto [format, rounding, scaling] = policy[role];
    return range_text(format) +
           (rounding == policy.rounding ? "" : ", rounding " + rounding_name(rounding));
  };
  if (std::ranges::all_of(all_roles, like_weights)) return row("format", text(Role::weight));
  for (const Role role : all_roles) row(role_names.name(role), text(role));
}

/// A row for each layer that has overrides. Roles in a row that are alike are named together.
void print_layers(const PrecisionPolicy& policy) {
  std::string text;
  for (auto at = policy.layers.begin(); at != policy.layers.end(); ++at) {
    const auto next = at + 1;
    const bool goes_on = next != policy.layers.end() && next->layers == at->layers;
    text += role_names.name(at->role);
    if (goes_on && next->format == at->format && next->rounding == at->rounding) {
      text += ", ";
      continue;
    }
    text += fmt::format(" in {}/{}{}", format_spec(at->format), rounding_name(at->rounding),
                        goes_on ? "; " : "");
    if (!goes_on) row("layer", fmt::format("{}: {}", at->layers, std::exchange(text, {})));
  }
}

/// Says which MX scale the weights have where they are updated in place, as that is not always the
/// one that the format's plain name stands for.
void print_block_scales(const PrecisionPolicy& policy) {
  if (policy.master_weights) return;
  const auto used = [weights = policy.all(Role::weight)](BlockScale scale) {
    return std::ranges::any_of(weights, [scale](const Precision& precision) {
      return precision.format.blocks.scale == scale;
    });
  };
  if (used(BlockScale::up)) {
    row("MX scale", "weights that are updated in place take scale=up, which clips nothing");
  }
  if (used(BlockScale::floor)) {
    row("MX scale", "scale=floor clips a block's largest weights at every update");
  }
}

/// Scaled factors move an accumulator's range, and so the unit of one in fixed point.
void print_sums(const PrecisionPolicy& policy) {
  const Accumulation sums = policy.accumulation;
  const std::optional<AccumulationPlan> longest = plan_product(
      sums, policy[Role::activation], policy[Role::weight], std::numeric_limits<int>::max());
  const Format asked = sums.output.value_or(sums.format);
  if (!longest || (sums.cores && !sums.output) || longest->format == asked) return;
  row("sums",
      fmt::format("the range of {} is raised where a sum of scaled factors could overflow it",
                  format_spec(asked)));
}

void print_recipe(const SolverOptions& options) {
  const PrecisionPolicy& policy = options.precision;
  if (policy.master_weights) row("master", "weights in " + format_name(policy.center));
  if (const auto& scaling = options.loss_scaling; scaling && scaling->dynamic) {
    row("loss scale",
        fmt::format("dynamic: from {}, halved on overflow, doubled after {} clean steps",
                    scaling->scale, scaling->interval));
  } else if (scaling) {
    row("loss scale", fmt::format("{}", scaling->scale));
  }
  const Format& weights = policy[Role::weight].format;
  if (const auto& fixed = options.fixed_point) {
    row("fixed point", fmt::format("the solver of 2018, with {} {}; all but its integers in {}",
                                   fixed->step ? "step" : "mu", fixed->step.value_or(fixed->mu),
                                   format_name(policy.center)));
  } else if (weights.is_integer() && !weights.blocks) {
    row("fixed point", "an ordinary format; --mu chooses the solvers of 2018");
  }
}

void print_precision(const RunSpec& config, const NamedSolver& solver) {
  const PrecisionPolicy& policy = config.solver.precision;
  print_formats(policy);
  print_layers(policy);
  print_block_scales(policy);
  row("precision",
      fmt::format("rounding {}, scaling {}, accumulate {}{}",
                  config.precision.no_rounding ? "void" : rounding_name(policy.rounding),
                  scaling_names.name(policy.scaling), accumulation_name(policy.accumulation),
                  config.solver.paper ? ", the paper's numerics" : ""));
  print_sums(policy);
  print_recipe(config.solver);
  if (config.solver.fixed_point) return;
  if (solver.family == Family::bit_centered) {
    row("centre", fmt::format("{}, delta rule {}, {}", format_name(policy.center),
                              delta_rule_names.name(policy.delta_rule),
                              config.solver.on_site ? "computed on site" : "cached"));
  } else if (solver.recenters) {
    row("snapshot", fmt::format("full gradient summed in {}",
                                format_name(snapshot_sum_precision(config.solver).format)));
  }
}

void print_solver(const RunSpec& config, std::size_t batches) {
  const SolverOptions& options = config.solver;
  const NamedSolver& solver = options.solver;
  if (const auto& automatic = options.automatic) {
    row("solver", fmt::format("{}: at most {} periods, batch {}, alpha {}, reg {}, T {}",
                              solver.name, options.epochs, config.data.batch_size,
                              automatic->step ? fmt::format("{}", *automatic->step) : "auto",
                              options.weight_decay,
                              options.period > 0 ? std::to_string(options.period) : "auto"));
  } else {
    row("solver",
        fmt::format("{}: {} epochs of {} steps, batch {}, alpha {}, momentum {}, reg {}{}",
                    solver.name, options.epochs, batches, config.data.batch_size,
                    options.learning_rate, options.momentum, options.weight_decay,
                    solver.recenters ? fmt::format(", T {}", options.period) : ""));
  }
  if (options.tolerance) row("tolerance", fmt::format("a gradient norm of {}", *options.tolerance));
}

void print_optimizer(const SolverOptions& options) {
  if (options.optimizer == Optimizer::adamw) {
    row("optimizer",
        fmt::format("AdamW: betas {} and {}, epsilon {}, moments in {}; reg is in no loss",
                    options.adam.beta1, options.adam.beta2, options.adam.epsilon,
                    format_name(options.precision[Role::momentum].format)));
  }
  if (options.clip_grad_norm)
    row("clipping", fmt::format("to a norm of {}", *options.clip_grad_norm));
  if (options.warmup_steps > 0)
    row("schedule", fmt::format("a warm-up of {} steps", options.warmup_steps));
  if (options.lr_schedule == LrSchedule::cosine) {
    row("schedule", fmt::format("a cosine, to 0 after epoch {}", options.cosine_epochs));
  }
  if (!options.lr_milestones.empty()) {
    row("schedule", fmt::format("alpha times {} after epochs {}", options.lr_gamma,
                                fmt::join(options.lr_milestones, ", ")));
  }
}

}  // namespace

void ConsoleLog::on_start(const Experiment& experiment, std::span<const EpochEvent> /*earlier*/) {
  const RunSpec& config = experiment.config();
  const SolverOptions& options = config.solver;
  const Dataset& data = experiment.data();
  const NamedSolver& solver = options.solver;
  std::size_t weights = 0;
  for (const Parameter& parameter : experiment.model().parameters()) {
    weights += parameter.shape.size();
  }

  fmt::print(stderr, "halp {} on {}\n", version(), experiment.device());
  row("data",
      fmt::format("{} ({}): {} training and {} test examples{}", printable(config.data.name),
                  data.folder.empty() ? data.source : printable(data.folder.string()),
                  data.train_size, data.test_size, options.shuffle ? ", shuffled" : ""));
  for (const std::string& note : data.notes) row("", note);
  row("model",
      fmt::format("{}: {} parameters, seed {}", printable(config.model), weights, options.seed));
  for (const std::string& note : experiment.config().notes) row("", note);
  if (config.model == "transformer") {
    const auto [width, depth, heads, dropout] = config.transformer;
    row("", fmt::format("context {}, width {}, depth {}, heads {}, dropout {}", config.data.context,
                        width, depth, heads, dropout));
  }
  print_solver(config, data.train.size());
  print_optimizer(options);
  if (config.init_weights) row("start", printable(config.init_weights->string()));
  if (config.resnet.load) {
    row("start", resnet_checkpoint_path(config.resnet, *config.resnet.load_epoch).string());
  }
  print_precision(config, solver);
  for (const std::string& warning : experiment.config().warnings) on_warning(warning);
}

void ConsoleLog::on_warning(const std::string& text) { on_note("warning: " + text); }

void ConsoleLog::on_note(const std::string& text) { fmt::print(stderr, "halp: {}\n", text); }

void ConsoleLog::on_end(const Summary& summary) {
  const std::map<std::string, double>& numbers = summary.numbers;
  if (numbers.contains("loss_scale")) {
    fmt::print(stderr, "the loss scale ended at {}, and {} of {} steps were skipped\n",
               numbers.at("loss_scale"), numbers.at("skipped_steps"), summary.steps);
  }
  if (numbers.contains("fixed_step")) {
    fmt::print(stderr, "the last fixed-point step was {}\n", numbers.at("fixed_step"));
  }
}

}  // namespace halp
