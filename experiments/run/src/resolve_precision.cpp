#include "resolve_precision.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/solvers/train.hpp"
#include "model_setup.hpp"
#include "run/layer_roles.hpp"

namespace halp {
namespace {

bool is_native(const Format& format) { return format == formats::fp32 || format == formats::fp64; }

std::size_t index_of(Role role) { return static_cast<std::size_t>(role); }

/// The names do not depend on the data, so the smallest model of the kind tells them.
Model smallest_model(const RunSpec& config) {
  if (config.onnx) return config.onnx->outline(frozen_names(config));
  ModelOptions options{.example = {32, 32, 1}, .outputs = 1, .vocabulary = 1};
  if (config.hidden) options.hidden.assign(config.hidden->size(), 1);
  if (config.data.intake == Intake::text) {
    options = {.example = {2},
               .outputs = 2,
               .vocabulary = 2,
               .transformer = {4, config.transformer.depth, 2, config.transformer.dropout}};
  }
  if (config.resnet.fine_tune) options.fine_tune.emplace();
  return config.named_model().make(options);
}

/// Whether an override holds for one of a model's layers.
bool applies(const LayerOverride& request, std::string_view layer,
             std::span<const std::string> layers) {
  return std::ranges::any_of(request.names, [&](const std::string& name) {
    if (name == "first") return layer == input_layer || name_covers(layers[1], layer);
    if (name == "last") return layer == loss_layer || name_covers(layers.end()[-2], layer);
    return name_covers(name, layer);
  });
}

class Resolver {
 public:
  Resolver(RunSpec& config, std::vector<std::string>& warnings)
      : config_(config),
        request_(config.precision),
        solver_(config.solver.solver),
        policy_(config.solver.precision),
        warnings_(warnings) {}

  void resolve() {
    policy_ = {.master_weights = request_.master_weights};
    refuse_conflicts();
    choose_fixed_point();
    choose_center();
    choose_formats();
    choose_scaling();
    choose_accumulator();
    choose_loss_scaling();
    policy_.delta_rule = request_.delta_rule.value_or(config_.solver.paper ? DeltaRule::subtract
                                                                           : DeltaRule::stable);
    if (request_.random_bits && !made_few_bit_) {
      throw InputError(
          "--random-bits is for the mode stoc, which is not in use: add --rounding stoc");
    }
    warn_of_idle_flags();
    warn_of_idle_formats();
  }

 private:
  bool rounds() const { return !request_.no_rounding; }
  bool fixed_point() const { return config_.solver.fixed_point.has_value(); }
  bool has_delta_pass() const { return solver_.family == Family::bit_centered && !fixed_point(); }

  void warn(std::string warning) {
    if (std::ranges::count(warnings_, warning) == 0) warnings_.push_back(std::move(warning));
  }

  void refuse_conflicts() const {
    const auto given = [](const auto& option) { return option.has_value(); };
    if (request_.no_rounding &&
        (std::ranges::any_of(request_.role_roundings, given) || !request_.layers.empty() ||
         request_.bias || request_.flush_to_zero || request_.mu || request_.fixed_step)) {
      throw InputError(
          "--rounding void does not round, so it excludes a role's rounding, --layer, --bias, "
          "--flush-to-zero, --mu and --fixed-step: use --rounding near");
    }
    if (request_.stoc_variant && !request_.random_bits) {
      throw InputError("--stoc-variant needs --random-bits, without which rounding is unbiased");
    }
    if (const int bits = request_.random_bits.value_or(1); bits < 1 || bits > max_random_bits) {
      throw InputError(
          fmt::format("--random-bits is {}, but must be from 1 to {}", bits, max_random_bits));
    }
  }

  /// `--format` or its default, with `--bias`.
  FormatChoice working_format() const {
    const FormatChoice format =
        request_.format.value_or(solver_.family == Family::plain ? formats::fp32 : formats::fp16);
    if (!request_.bias) return format;
    return FormatChoice::parse(fmt::format("{}:bias={}", format.spec(), *request_.bias));
  }

  /// The format that the flags name for a role, if any does.
  std::optional<FormatChoice> asked_for(Role role) {
    std::optional<FormatChoice> format = request_.role_formats.at(index_of(role));
    const bool wide = (role == Role::momentum && request_.master_weights) ||
                      (role != Role::weight && fixed_point());
    if (!format && !wide && (request_.format || rounds())) format = working_format();
    if (!format || rounds() || is_native(*format)) return format;
    warn(fmt::format("--rounding void does not round, so {} is not used", format_name(*format)));
    return std::nullopt;
  }

  void choose_fixed_point() {
    const Format weights = request_.role_formats[index_of(Role::weight)].value_or(working_format());
    const bool as_in_paper = config_.solver.paper && rounds() && weights.is_integer() &&
                             !weights.blocks && has_fixed_point_form(solver_);
    config_.solver.fixed_point.reset();
    if (request_.mu || request_.fixed_step || as_in_paper) {
      config_.solver.fixed_point = {request_.mu.value_or(FixedPoint().mu), request_.fixed_step};
    }
  }

  void choose_center() {
    const auto finer = [](const std::optional<FormatChoice>& format) {
      return format && format->mantissa_bits > formats::fp32.mantissa_bits;
    };
    const bool needs_fp64 =
        std::ranges::any_of(all_roles, [&](Role role) { return finer(asked_for(role)); }) ||
        std::ranges::any_of(request_.layers, finer, &LayerOverride::format);
    policy_.center = request_.center.value_or(needs_fp64 ? formats::fp64 : formats::fp32);
  }

  Rounding with_few_bits(Rounding mode) {
    if (!is_stochastic(mode) || !request_.random_bits) return mode;
    const Rounding asked =
        few_bit(request_.stoc_variant.value_or(StochasticVariant::c), *request_.random_bits);
    if (mode != Rounding::stoc && mode != asked) return mode;  // It names its own bits.
    made_few_bit_ = true;
    return asked;
  }

  /// A role's format and mode as they are used, from those that were asked for.
  Precision finish(Role role, FormatChoice format, std::optional<Rounding> own_mode) {
    // MX's own scale clips a block's largest elements. Master weights are rounded afresh, but any
    // others would be clipped again at every update, and could never grow past a power of two.
    if (role == Role::weight && !request_.master_weights && !format.names_scale &&
        config_.edition != 1 && format.blocks.scale == BlockScale::floor) {
      format.blocks.scale = BlockScale::up;
    }
    const bool apart = (role == Role::momentum && policy_.is_master({format})) ||
                       (role != Role::weight && fixed_point());
    const Rounding mode = with_few_bits(own_mode.value_or(apart ? Rounding::near : common_mode()));
    if (apart || format.is_integer()) return {format, mode};
    // As in the original simulator, stochastic rounding to a narrow format stops at its largest
    // value. But a dynamic loss scale must see gradients overflow.
    const bool saturate =
        request_.saturate || (implies_saturation_ && is_stochastic(mode) && !is_native(format));
    if (saturate && !(role == Role::gradient && request_.dynamic_loss_scale))
      format.saturate = true;
    if (request_.flush_to_zero) format.subnormals = Subnormals::flush;
    return {format, mode};
  }

  Rounding common_mode() const {
    return request_.rounding.value_or(fixed_point() ? Rounding::stoc : Rounding::near);
  }

  /// Twice, as a run must tell the saturation that was asked for from that which `stoc` implies.
  void choose_formats() {
    SolverOptions& options = config_.solver;
    for (const bool implied : {false, true}) {
      implies_saturation_ = implied;
      policy_.layers.clear();
      choose_roles();
      choose_layers();
      if (!implied) options.asked_precision = policy_;
    }
    if (!request_.layers.empty() && policy_.layers.empty()) {
      warn("--layer asks for what those layers have anyway");
    }
    options.check_clamping = config_.edition != 1 && !request_.saturate;
    options.input_advice =
        ". Add --scaling tensor, or rescale your own data: --standardize does so for features";
  }

  void choose_roles() {
    policy_.rounding = with_few_bits(common_mode());
    for (const Role role : all_roles) {
      const std::size_t i = index_of(role);
      const Precision used =
          finish(role, asked_for(role).value_or(policy_.center), request_.role_roundings.at(i));
      policy_.formats.at(i) = used.format;
      if (used.rounding != policy_.rounding) policy_.roundings.at(i) = used.rounding;
    }
  }

  /// One row for each layer and role that differs from what the rows before it give.
  void choose_layers() {
    if (request_.layers.empty()) return;
    const Model model = smallest_model(config_);
    const std::vector<std::string> layers = model.layer_names();
    for (LayerOverride& entry : config_.precision.layers) {
      if (entry.rounding) entry.rounding = with_few_bits(*entry.rounding);
      if (config_.edition == 1 && entry.format) entry.format->names_scale = false;  // As recorded.
      for (const std::string& name : entry.names) {
        if (name != "first" && name != "last") require_layer(name, layers);
      }
      warn_if_idle(entry, model, layers);
    }
    // A module's row covers those within it too, so theirs may have to come again.
    for (std::size_t rows = SIZE_MAX;
         std::exchange(rows, policy_.layers.size()) != policy_.layers.size();) {
      for (const std::string& layer : layers) {
        for (const Role role : all_roles) {
          if (!has_role(layer, role)) continue;
          const Precision used = in_layer(layer, role, layers);
          if (used != policy_.at(layer, role)) {
            policy_.layers.push_back({layer, role, used.format, used.rounding});
          }
        }
      }
    }
  }

  void warn_if_idle(const LayerOverride& entry, const Model& model,
                    std::span<const std::string> layers) {
    const auto reaches = [&](const std::string& layer) {
      return applies(entry, layer, layers) && stores(model, layer, *entry.role);
    };
    if (!entry.role || std::ranges::any_of(layers, reaches)) return;
    warn(fmt::format("--layer {} has no effect, as that layer holds no {}",
                     layer_overrides_text({&entry, 1}), role_names.name(*entry.role)));
  }

  Precision in_layer(std::string_view layer, Role role, std::span<const std::string> layers) {
    FormatChoice format = asked_for(role).value_or(policy_.center);
    std::optional<Rounding> mode = request_.role_roundings.at(index_of(role));
    const bool by_default = role != Role::momentum || !request_.master_weights;
    for (const LayerOverride& entry : request_.layers) {
      if (!applies(entry, layer, layers)) continue;
      if (entry.role ? entry.role != role : !by_default) continue;
      format = entry.format.value_or(format);
      if (entry.rounding) mode = entry.rounding;
    }
    return finish(role, format, mode);
  }

  /// The first format of any role in any layer for which `holds` does.
  std::optional<Format> find_format(bool (*holds)(const Format&)) const {
    for (const Role role : all_roles) {
      for (const Precision& precision : policy_.all(role)) {
        if (holds(precision.format)) return precision.format;
      }
    }
    return std::nullopt;
  }

  void choose_scaling() {
    const bool integers =
        find_format([](const Format& f) { return f.is_integer() && !f.blocks; }).has_value();
    const bool scaled = (integers && !fixed_point()) || (has_delta_pass() && !config_.solver.paper);
    policy_.scaling = request_.scaling.value_or(scaled ? Scaling::tensor : Scaling::none);
  }

  void choose_accumulator() {
    const auto wide = find_format([](const Format& format) { return !format.fits_in<float>(); });
    const Accumulation fp64{formats::fp64};
    Accumulation sums = request_.accumulation.value_or(wide ? fp64 : Accumulation());
    sums.rounding = with_few_bits(request_.accumulate_rounding.value_or(sums.rounding));
    sums.chunk = request_.accumulate_chunk.value_or(sums.chunk);
    sums.fused = sums.fused && !request_.accumulate_unfused;
    if (wide && sums == Accumulation()) {
      throw InputError(
          fmt::format("--accumulate fp32 cannot hold the values of {}: use --accumulate fp64",
                      format_name(*wide)));
    }
    policy_.accumulation = sums;
  }

  void choose_loss_scaling() {
    std::optional<LossScaling>& scaling = config_.solver.loss_scaling;
    scaling.reset();
    if (request_.dynamic_loss_scale) {
      scaling = {request_.loss_scale_init.value_or(LossScaling().scale), true,
                 request_.loss_scale_interval.value_or(LossScaling().interval)};
    } else if (request_.loss_scale_init || request_.loss_scale_interval) {
      throw InputError("--loss-scale-init and --loss-scale-interval need --loss-scale dynamic");
    } else if (request_.loss_scale) {
      scaling = {*request_.loss_scale};
    }
  }

  void warn_of_idle_flags() {
    const SolverOptions& options = config_.solver;
    if (!has_delta_pass() && (request_.delta_rule || options.on_site)) {
      warn(fmt::format("{} has no {}, so {} has no effect", solver_.name,
                       fixed_point() ? "delta pass in fixed point" : "centre",
                       request_.delta_rule ? "--delta-rule" : "--on-site-compute"));
    }
    if (request_.center && rounds() && !solver_.recenters && !request_.master_weights &&
        !fixed_point()) {
      warn(fmt::format("{} has no centre, so --center-format has no effect", solver_.name));
    }
    if (config_.cache_limit_bytes && (!has_delta_pass() || options.on_site)) {
      warn("this run caches no centres, so --cache-limit has no effect");
    }
    if (request_.mu && request_.fixed_step) warn("--mu has no effect with --fixed-step");
  }

  void warn_of_idle_formats() {
    const auto own = [&](Role role) {
      return request_.role_formats.at(index_of(role)).has_value();
    };
    if (request_.bias && std::ranges::any_of(all_roles, own)) {
      warn(
          "--bias is for --format, not for a role's own format, which takes it as in e5m2:bias=16");
    }
    if (fixed_point() && request_.format && own(Role::weight) &&
        *request_.format != policy_[Role::weight].format && *request_.format != policy_.center) {
      warn(fmt::format("in fixed point only the weights are narrow, so --format {} has no effect",
                       format_spec(*request_.format)));
    }
    if (request_.flush_to_zero &&
        !find_format([](const Format& f) { return f.subnormals == Subnormals::flush; })) {
      warn("intB has no subnormal numbers, so --flush-to-zero has no effect");
    }
    const SolverOptions& options = config_.solver;
    if (options.momentum == 0 && options.optimizer == Optimizer::momentum && !options.update_rule &&
        asks_for_momenta()) {
      warn("without --momentum there are no momenta, so their format and rounding have no effect");
    }
  }

  /// Whether a flag sets the momenta apart from what they would be anyway.
  bool asks_for_momenta() const {
    const std::size_t i = index_of(Role::momentum);
    const Precision used = policy_[Role::momentum];
    const bool apart = used != policy_[Role::weight] && used.format != policy_.center;
    return ((request_.role_formats.at(i) || request_.role_roundings.at(i)) && apart) ||
           std::ranges::count(request_.layers, Role::momentum, &LayerOverride::role) > 0;
  }

  RunSpec& config_;
  const PrecisionRequest request_;
  const NamedSolver& solver_;
  PrecisionPolicy& policy_;
  std::vector<std::string>& warnings_;
  bool made_few_bit_ = false;
  bool implies_saturation_ = true;
};

}  // namespace

void resolve_precision(RunSpec& config, std::vector<std::string>& warnings) {
  Resolver(config, warnings).resolve();
}

}  // namespace halp
