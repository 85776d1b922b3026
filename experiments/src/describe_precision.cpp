#include "describe_precision.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "halp/emu/names.hpp"

namespace halp {
namespace {

/// Whether the configuration says `saturate`, rather than `:sat` in its formats' names: if that was
/// asked for. In edition 1 also if one mode serves the whole run, and it or a format's plain name
/// implies it.
bool says_saturate(const TrainConfig& config) {
  if (config.edition != 1) return config.precision.saturate;
  const PrecisionPolicy& policy = config.solver.precision;
  const auto implied = [&](const Format& format) {
    return format.saturate && !format.blocks &&
           (is_stochastic(policy.rounding) || format_spec(format).find(':') == std::string::npos);
  };
  const bool one_mode = policy.layers.empty() && policy.roundings == PrecisionPolicy().roundings;
  return config.precision.saturate || (one_mode && std::ranges::any_of(policy.formats, implied));
}

}  // namespace

void describe_precision(const TrainConfig& config, nlohmann::ordered_json& json) {
  const PrecisionRequest& request = config.precision;
  const PrecisionPolicy& policy = config.solver.precision;
  const bool saturate = says_saturate(config);
  const auto name = [&](Format used, const std::optional<Format>& asked, bool with_scale) {
    if (config.edition != 1) {
      used.saturate = used.blocks || (used.saturate && asked && asked->saturate);
      return format_spec_with_scale(used, with_scale);
    }
    std::string text = format_spec(used);
    const std::size_t at = text.find(":sat");
    const bool implied = saturate || !asked || !asked->saturate;
    return implied && at != std::string::npos ? text.erase(at, 4) : text;
  };
  const bool as_asked = request.rounding && request.format && !request.bias;
  // Weights that are updated in place have the floor scale only where it is named.
  const bool in_place = !policy.master_weights;
  json["format"] = as_asked ? name(*request.format, request.format, request.scale_given)
                            : name(policy[Role::weight].format, request.format, in_place);
  for (const Role role : all_roles) {
    const auto& own = request.role_formats.at(static_cast<std::size_t>(role));
    json[fmt::format("{}_format", role_names.name(role))] =
        name(policy[role].format, own ? own : request.format, role == Role::weight && in_place);
  }
  json["saturate"] = saturate;
  if (request.flush_to_zero) json["flush_to_zero"] = true;
  json["rounding"] = request.rounding ? rounding_name(policy.rounding) : "void";
  for (const Role role : all_roles) {
    if (!request.role_roundings.at(static_cast<std::size_t>(role))) continue;
    json[fmt::format("{}_rounding", role_names.name(role))] = rounding_name(policy[role].rounding);
  }
  if (!request.layers.empty()) json["layer"] = layer_requests_text(request.layers);
  json["scaling"] = scaling_names.name(policy.scaling);
  json["delta_rule"] = delta_rule_names.name(policy.delta_rule);
  json["center_format"] = format_name(policy.center);
  json["accumulate"] = accumulation_name(policy.inner_accumulation());
}

}  // namespace halp
