#include "precision_flags.hpp"

#include <fmt/format.h>

#include <charconv>

#include "flag_setters.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::cli {
namespace {

std::optional<Rounding> parse_rounding_or_void(const std::string& text) {
  if (lower_case(text).starts_with("stoc-")) return parse_rounding(text);
  std::vector<std::string_view> names(rounding_names.names.begin(), rounding_names.names.end());
  names.emplace_back("void");
  const std::size_t index = find_name("rounding", text, names);
  return names[index] == "void" ? std::nullopt : std::optional(static_cast<Rounding>(index));
}

int parse_integer(const std::string& text) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec == std::errc{} && result.ptr == end) return value;
  throw InputError(fmt::format("'{}' is not a whole number", text));
}

double parse_loss_scale(const std::string& text) {
  try {
    return parse_positive(text);
  } catch (const InputError&) {
    throw InputError(fmt::format("'{}' is neither a positive number nor 'dynamic'", text));
  }
}

void add_format_flags(CommandLine& line, PrecisionRequest& precision) {
  line.group("Formats");
  line.option("--format", "F", "Working format (default fp16 for lp-* and bc-*, else fp32)",
              [&precision](const std::string& text) {
                precision.format = parse_format(text);
                precision.scale_given = names_scale(text);
              });
  for (std::size_t role = 0; role < role_names.names.size(); ++role) {
    const std::string_view name = role_names.names.at(role);
    line.option(fmt::format("--{}-format", name), "F",
                fmt::format("Format of the {} tensors alone", name),
                [&precision, role](const std::string& text) {
                  precision.role_formats.at(role) = parse_format(text);
                  if (all_roles.at(role) == Role::weight)
                    precision.weight_scale_given = names_scale(text);
                });
  }
  line.repeated("--layer", "NAMES[:ROLE]=F",
                "An exception, such as first,last=fp16 or fc2:gradient=e5m2/stoc",
                [&precision](const std::string& text) {
                  for (LayerRequest& request : parse_layer_requests(text)) {
                    precision.layers.push_back(std::move(request));
                  }
                });
  line.option("--bias", "N", "Exponent bias of --format (default: its own)",
              into(precision.bias, parse_integer));
  line.flag("--flush-to-zero", "Make subnormal results zero, in every working format",
            precision.flush_to_zero);
  line.flag("--saturate", "Clamp instead of overflowing, even inputs or a blow-up",
            precision.saturate);
  line.option("--scaling", "S", "Power-of-two scales: tensor (default for bc-* and intB) or none",
              choice_into(precision.scaling, scaling_names));
}

void add_rounding_flags(CommandLine& line, PrecisionRequest& precision) {
  line.group("Rounding");
  line.option("--rounding", "R",
              "near (default), away, zero, up, down, odd, stoc, or void for none",
              [&precision](const std::string& text) {
                precision.rounding = parse_rounding_or_void(text);
                precision.rounding_given = true;
              });
  for (std::size_t role = 0; role < role_names.names.size(); ++role) {
    const std::string_view name = role_names.names.at(role);
    line.option(fmt::format("--{}-rounding", name), "R",
                fmt::format("Rounding of the {} tensors alone", name),
                into(precision.role_roundings.at(role), parse_rounding));
  }
  line.option("--random-bits", "N", "Give stoc only N random bits",
              into(precision.random_bits, parse_integer));
  line.option("--stoc-variant", "V", "P3109's rule for those bits: A, B or C (default)",
              choice_into(precision.stoc_variant, stochastic_variant_names));
}

void add_accumulator_flags(CommandLine& line, PrecisionRequest& precision) {
  line.group("Sums in matrix products");
  line.option("--accumulate", "A", "fp32 (default), fp64, any format, v100, a100, h100 or b200",
              into(precision.accumulation, parse_accumulation));
  line.option("--accumulate-rounding", "R", "Rounding of each partial sum (default near)",
              into(precision.accumulate_rounding, parse_rounding));
  line.option("--accumulate-chunk", "N", "Sum each N terms apart, then add those sums",
              count_into(precision.accumulate_chunk));
  line.flag("--accumulate-unfused", "Round each product before it is added",
            precision.accumulate_unfused);
}

void add_recipe_flags(CommandLine& line, PrecisionRequest& precision) {
  line.group("Mixed precision, for SGD and SVRG");
  line.flag("--master-weights",
            "Keep weights and momenta in --center-format; round a copy for each step",
            precision.master_weights);
  line.option("--loss-scale", "X",
              "Multiply the loss by X, or `dynamic` to find X as GradScaler does",
              [&precision](const std::string& text) {
                precision.dynamic_loss_scale = lower_case(text) == "dynamic";
                precision.loss_scale.reset();
                if (!precision.dynamic_loss_scale) precision.loss_scale = parse_loss_scale(text);
              });
  line.option("--loss-scale-init", "X", "The first dynamic scale (default 65536)",
              into(precision.loss_scale_init, parse_positive));
  line.option("--loss-scale-interval", "N",
              "Double it after N steps without overflow (default 2000)",
              count_into(precision.loss_scale_interval));

  line.group("The fixed-point solvers of 2018: halp, lp-svrg or lp-sgd, with --format intB");
  line.option("--mu", "X", "Strong convexity, which sets the step (default with --paper: 0.1)",
              into(precision.mu, parse_positive));
  line.option("--fixed-step", "X",
              "The step of lp-* (default: from mu and the first full gradient)",
              into(precision.fixed_step, parse_positive));
}

}  // namespace

void add_precision_flags(CommandLine& line, TrainConfig& config) {
  PrecisionRequest& precision = config.precision;
  add_format_flags(line, precision);
  add_rounding_flags(line, precision);
  add_accumulator_flags(line, precision);
  add_recipe_flags(line, precision);
  line.group("Centre and checks");
  line.option("--center-format", "F", "Centre and recentering pass: fp32 (default) or fp64",
              into(precision.center, parse_format));
  line.option("--delta-rule", "R", "stable (default) or subtract",
              choice_into(precision.delta_rule, delta_rule_names));
  line.flag("--paper", "Use the original simulator's numerics", config.solver.paper);
  line.flag("--check-representable", "Verify that each step's tensors hold only working values",
            config.solver.check_representable);
  line.flag("--float-debug", "Three batches and T = 3. Needs --rounding near", config.float_debug);
  line.flag("--double-debug", "The same in fp64. Needs --rounding void", config.double_debug);
}

}  // namespace halp::cli
