#include "halp/solvers/options.hpp"

#include <fmt/format.h>

#include <cmath>

#include "built_in.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp {
namespace {

void require(bool holds, std::string_view name, double value, std::string_view rule) {
  if (!holds || !std::isfinite(value)) {
    throw InputError(fmt::format("{} is {}, but must be finite and {}", name, value, rule));
  }
}

/// Why a gradient in this precision never becomes infinite or NaN, if it does not.
std::string why_no_overflow(const Precision& precision) {
  if (precision.scaling != Scaling::none) return "each tensor has a scale of its own";
  if (precision.format.clamps()) return fmt::format("{} clamps", format_spec(precision.format));
  const Rounding mode = precision.rounding;
  if (mode == Rounding::near || mode == Rounding::away || is_stochastic(mode)) return "";
  return fmt::format("rounding {} can stop at the largest value", rounding_name(mode));
}

/// Sums that stop within a gradient format's range would hide its overflow.
void require_overflowing_sums(const Accumulation& sums, const Format& gradient) {
  for (const Format& format : {sums.format, sums.outer.value_or(sums.format)}) {
    const std::string cause = why_no_overflow({format, sums.rounding});
    if (cause.empty() || format.max() > gradient.max()) continue;
    throw InputError(fmt::format(
        "dynamic loss scaling waits for a gradient to overflow, but in the accumulator {}. Use a "
        "static scale, or an accumulator that overflows or has more range than {}",
        cause, format_spec(gradient)));
  }
}

void require_valid(const LossScaling& scaling, const SolverOptions& options) {
  const NamedSolver& solver = options.solver;
  const double scale = scaling.scale;
  require(scale >= formats::fp32.min_normal() && round(scale, formats::fp32) == scale,
          "the loss scale", scale, "a positive, normal value of fp32, such as a power of two");
  if (solver.family == Family::bit_centered) {
    throw InputError(fmt::format(
        "{} takes no loss scale, as its deltas shrink without end: scale each tensor instead",
        solver.name));
  }
  if (!scaling.dynamic) return;
  require(scaling.interval > 0, "the loss scale's interval", static_cast<double>(scaling.interval),
          "positive");
  if (solver.recenters) {
    throw InputError(
        fmt::format("dynamic loss scaling cannot skip a batch of {}'s full gradient: use a static "
                    "scale, or SGD",
                    solver.name));
  }
  for (const Precision& precision : options.precision.all(Role::gradient)) {
    const std::string cause = why_no_overflow(precision);
    if (cause.empty()) continue;
    throw InputError(
        fmt::format("dynamic loss scaling waits for a gradient to overflow, but {}. Use a static "
                    "scale, or unscaled gradients in a format such as fp16 or e5m2, rounded to "
                    "nearest or stochastically",
                    cause));
  }
  for (const Precision& precision : options.precision.all(Role::gradient)) {
    require_overflowing_sums(options.precision.accumulation, precision.format);
  }
}

void require_valid(const FixedPoint& fixed, const SolverOptions& options) {
  const NamedSolver& solver = options.solver;
  const PrecisionPolicy& policy = options.precision;
  require(fixed.mu > 0, "mu", fixed.mu, "positive");
  if (!has_fixed_point_form(solver)) {
    throw InputError(
        fmt::format("{} has no fixed-point form: halp, lp-svrg and lp-sgd do", solver.name));
  }
  if (fixed.step) {
    require(options.learning_rate / *fixed.step < policy.center.max() && *fixed.step > 0,
            "the fixed step", *fixed.step, "positive, with alpha over it in the centre's range");
    if (solver.family == Family::bit_centered) {
      throw InputError(
          "HALP chooses its step from mu at each recentering: only lp-svrg and lp-sgd take a fixed "
          "one");
    }
  }
  const Format& codes = policy[Role::weight].format;
  if (!codes.is_integer() || codes.blocks || codes.min_positive() != 1) {
    throw InputError(fmt::format(
        "the fixed-point solvers, which mu, a fixed step or the paper's numerics choose, "
        "need weights in a plain intB, such as int8, not {}",
        format_name(codes)));
  }
  bool plain = policy.layers.empty() && !policy.master_weights && !policy.emulates_sums() &&
               !options.loss_scaling;
  for (const Role role : {Role::activation, Role::gradient, Role::momentum}) {
    plain = plain && policy[role] == Precision{policy.center};
  }
  if (plain) return;
  throw InputError(
      "the fixed-point solvers hold all but the weights in the centre's format, so they take no "
      "other role's format or rounding, no scaling of tensors or of the loss, no master weights, "
      "no emulated accumulator and no override for a layer. Without mu, a fixed step or the "
      "paper's numerics, intB is an ordinary format");
}

/// The moments are of the gradient without its loss scale. One that underflows is no small error,
/// as Adam's step does not shrink with the gradient until that is below ε.
void require_range_for_moments(const LossScaling& scaling, const SolverOptions& options) {
  const PrecisionPolicy& policy = options.precision;
  const double least_gradient = policy[Role::gradient].format.min_positive() / scaling.scale;
  for (const auto& [format, rounding, own_scale] : policy.all(Role::momentum)) {
    if (own_scale != Scaling::none || format.blocks ||
        format.min_positive() <= std::max(least_gradient, options.adam.epsilon)) {
      continue;
    }
    throw InputError(fmt::format(
        "AdamW's moments in {} would lose the small gradients that the loss scale saves. Use "
        "master weights, or a momentum format with more range, such as bf16",
        format_name(format)));
  }
}

void require_valid(const AdamOptions& adam, const SolverOptions& options) {
  if (options.update_rule) throw InputError("an update rule takes the place of AdamW: give one");
  if (options.momentum != 0) {
    throw InputError("AdamW has beta1 in the place of momentum, so momentum must be 0");
  }
  require(adam.beta1 >= 0 && adam.beta1 < 1, "AdamW's beta1", adam.beta1, "from 0 to below 1");
  require(adam.beta2 >= 0 && adam.beta2 < 1, "AdamW's beta2", adam.beta2, "from 0 to below 1");
  // Below that, the square of a gradient of ε's size underflows in `float` registers.
  require(adam.epsilon >= 1e-18, "AdamW's epsilon", adam.epsilon, "at least 1e-18");
  if (options.loss_scaling) require_range_for_moments(*options.loss_scaling, options);
}

void require_valid_schedule(const SolverOptions& options) {
  require(options.lr_gamma > 0, "lr_gamma", options.lr_gamma, "positive");
  std::size_t previous = 0;
  for (const std::size_t milestone : options.lr_milestones) {
    if (milestone <= previous) {
      throw InputError(fmt::format(
          "lr_milestones must be positive and increasing, but {} follows {}", milestone, previous));
    }
    previous = milestone;
  }
  const double last = learning_rate_at(options, previous);
  require(last > 0, "the learning rate after the last milestone", last, "positive");
  if (options.lr_schedule == LrSchedule::cosine && options.cosine_epochs > 0 &&
      options.cosine_epochs < options.epochs) {
    throw InputError(fmt::format("the cosine reaches 0 after epoch {}, so there cannot be {}",
                                 options.cosine_epochs, options.epochs));
  }
}

void require_valid(const Automatic& automatic, const SolverOptions& options) {
  if (options.solver.make != make_bc_svrg) {
    throw InputError(fmt::format("an automatic step or period is for the solver halp, not for {}",
                                 options.solver.name));
  }
  const PrecisionPolicy& policy = options.precision;
  for (const auto& [given, what] : std::initializer_list<std::pair<bool, const char*>>{
           {policy.center != formats::fp64, "centre but one in fp64"},
           {policy.scaling == Scaling::none, "tensors without scales, as its moves shrink"},
           {policy.delta_rule != DeltaRule::stable, "delta rule but the stable one"},
           {options.paper || options.fixed_point, "fixed-point form, nor the paper's numerics"},
           {options.momentum != 0, "momentum but its own"},
           {options.update_rule || options.optimizer != Optimizer::momentum, "other optimizer"},
           {options.clip_grad_norm.has_value(), "clipping of gradients"},
           {options.on_site, "centres that are computed on site"},
           {!options.lr_milestones.empty() || options.warmup_steps > 0 ||
                options.lr_schedule != LrSchedule::constant,
            "schedule for the learning rate"}}) {
    if (given) throw InputError(fmt::format("an automatic step or period takes no {}", what));
  }
  if (automatic.step) require(*automatic.step > 0, "the step", *automatic.step, "positive");
  const double relative = automatic.relative_tolerance;
  require(relative >= 0, "the relative tolerance", relative, "not negative");
  for (const double x : automatic.penalties) require(x >= 0, "a penalty", x, "not negative");
}

}  // namespace

bool has_fixed_point_form(const NamedSolver& solver) {
  const bool plain = solver.make == make_sgd || solver.make == make_svrg;
  return (plain && solver.family == Family::low_precision) || solver.make == make_bc_svrg;
}

const NamedSolver& find_solver(std::string_view name) {
  static const std::array table{
      // Name, factory, family, whether it recenters, whether it reduces variance.
      NamedSolver{"sgd", make_sgd, Family::plain, false, false},
      NamedSolver{"svrg", make_svrg, Family::plain, true, true},
      NamedSolver{"lp-sgd", make_sgd, Family::low_precision, false, false},
      NamedSolver{"lp-svrg", make_svrg, Family::low_precision, true, true},
      NamedSolver{"bc-sgd", make_bc_sgd, Family::bit_centered, true, false},
      NamedSolver{"bc-svrg", make_bc_svrg, Family::bit_centered, true, true},
      NamedSolver{"halp", make_bc_svrg, Family::bit_centered, true, true},
  };
  return find_row("solver", name, table);
}

double learning_rate_at(const SolverOptions& options, std::size_t epoch) {
  double rate = options.learning_rate;
  for (const std::size_t milestone : options.lr_milestones) {
    if (milestone <= epoch) rate *= options.lr_gamma;
  }
  return rate;
}

Precision snapshot_sum_precision(const SolverOptions& options) {
  const Precision gradient = options.precision[Role::gradient];
  if (options.paper && !options.precision.master_weights) return gradient;
  return {gradient.wide() ? formats::fp64 : options.precision.center};
}

void require_valid(const SolverOptions& options) {
  if (options.solver.make == nullptr) throw InputError("the solver has no factory");
  if (options.update_rule && options.momentum != 0) {
    throw InputError("an update rule takes the place of momentum, so momentum must be 0");
  }
  require_valid(options.precision);
  require(options.epochs > 0, "epochs", static_cast<double>(options.epochs), "positive");
  require(options.learning_rate > 0, "learning_rate", options.learning_rate, "positive");
  require(options.momentum >= 0, "momentum", options.momentum, "not negative");
  require(options.weight_decay >= 0, "weight_decay", options.weight_decay, "not negative");
  if (const auto limit = options.clip_grad_norm) {
    require(*limit > 0, "clip_grad_norm", *limit, "positive");
  }
  if (const auto tolerance = options.tolerance) {
    require(*tolerance >= 0, "tolerance", *tolerance, "not negative");
  }
  if (options.automatic) require_valid(*options.automatic, options);
  require_valid_schedule(options);
  if (options.fixed_point) require_valid(*options.fixed_point, options);
  if (options.loss_scaling) require_valid(*options.loss_scaling, options);
  if (options.optimizer == Optimizer::adamw) require_valid(options.adam, options);
  if (options.precision.master_weights && options.solver.family == Family::bit_centered) {
    throw InputError(fmt::format(
        "{} takes no master weights, as its centre is already wide: they are for SGD and SVRG",
        options.solver.name));
  }
}

}  // namespace halp
