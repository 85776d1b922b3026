#include "run_title.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace halp {
namespace {

/// Such as "gradient e5m2/stoc", or nothing if the role has the run's own format and mode.
std::string role_override(const RunSettings& settings, Role role) {
  const std::string name(role_names.name(role));
  std::vector<std::string> parts;
  for (const char* what : {"format", "rounding"}) {
    const std::string own = settings.text(name + '_' + what);
    if (!own.empty() && own != settings.text(what)) parts.push_back(own);
  }
  const bool unused = role == Role::momentum && settings.number("momentum") == 0 &&
                      !settings.adamw() && settings.text("update_rule").empty();
  return parts.empty() || unused ? "" : fmt::format("{} {}", name, fmt::join(parts, "/"));
}

std::vector<std::string> overrides(const RunSettings& settings) {
  std::vector<std::string> all;
  const auto add_if = [&all](bool condition, std::string text) {
    if (condition && !text.empty()) all.push_back(std::move(text));
  };
  for (const Role role : all_roles) add_if(true, role_override(settings, role));
  add_if(!settings.text("layer").empty(), "layer " + settings.text("layer"));
  const std::string sums = settings.text("accumulate", "fp32");
  add_if(sums != (settings.text("format") == "fp64" ? "fp64" : "fp32"), "accumulate " + sums);
  add_if(settings.number("master_weights") != 0,
         "master weights in " + settings.text("center_format"));
  add_if(settings.text("loss_scale") == "dynamic", "loss scale dynamic");
  for (const auto& [key, label] :
       {std::pair{"loss_scale", "loss scale"}, {"mu", "mu"}, {"fixed_step", "fixed step"}}) {
    add_if(settings.number(key) != 0, fmt::format("{} {:g}", label, settings.number(key)));
  }
  add_if(settings.number("saturate") != 0, "saturate");
  add_if(settings.number("flush_to_zero") != 0, "flush to zero");
  add_if(settings.bit_centered() && settings.text("delta_rule") == "subtract",
         "delta rule subtract");
  add_if(settings.number("paper") != 0, "the paper's numerics");
  return all;
}

}  // namespace

std::string run_title(const RunSettings& settings) {
  const auto text = [&](const char* key) { return settings.text(key, "?"); };
  std::string line =
      fmt::format("{} on {}: {} in {}, rounding {}, scaling {}", text("model"), text("dataset"),
                  text("solver"), text("format"), text("rounding"), text("scaling"));
  if (settings.adamw()) line += ", AdamW";
  if (!settings.text("update_rule").empty()) line += ", update rule " + text("update_rule");
  if (settings.bit_centered()) line += ", centre " + text("center_format");
  const std::vector<std::string> others = overrides(settings);
  return others.empty() ? line : fmt::format("{}; {}", line, fmt::join(others, ", "));
}

}  // namespace halp
