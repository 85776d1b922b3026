// A diagnosis's first line and a run's label name the same overrides, in the same words.
#include "run_title.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "halp/analysis/run_label.hpp"

namespace halp {
namespace {

using Words = std::vector<std::string>;

std::string without(std::string text, std::string_view part) {
  if (const std::size_t at = text.find(part); at != std::string::npos) text.erase(at, part.size());
  return text;
}

/// Whether a role would have this format without a flag of its own. See docs/recipes.md.
bool is_usual(const RunSettings& settings, Role role, std::string own) {
  const bool master = settings.number("master_weights") != 0;
  if ((master && role == Role::momentum) || (settings.fixed_point() && role != Role::weight)) {
    return own == settings.text("center_format");
  }
  std::string common = settings.text("format");
  if (settings.number("flush_to_zero") != 0) {  // That has a word of its own.
    common = without(common, ":ftz");
    own = without(own, ":ftz");
  }
  const bool in_place = role == Role::weight && !master;
  return own == common ||
         own == (in_place ? common + ":scale=up" : without(common, ":scale=floor"));
}

/// Such as "gradients e5m2/stoc".
void add_role(Words& words, const RunSettings& settings, Role role) {
  const bool has_momenta =
      settings.number("momentum") != 0 || settings.adamw() || !settings.text("update_rule").empty();
  if (role == Role::momentum && !has_momenta) return;
  const std::string name(role_names.name(role));
  const std::string format = settings.text(name + "_format");
  const std::string rounding = settings.text(name + "_rounding");
  Words parts;
  if (!format.empty() && !is_usual(settings, role, format)) parts.push_back(format);
  if (!rounding.empty() && rounding != settings.text("rounding")) parts.push_back(rounding);
  if (parts.empty()) return;
  words.push_back(
      fmt::format("{} {}", role == Role::momentum ? "momenta" : name + 's', fmt::join(parts, "/")));
}

/// The options whose default depends on others, if they do not have it.
void add_dependent(Words& words, const RunSettings& settings) {
  const auto add_unless = [&](const char* key, const char* word, const std::string& usual) {
    const std::string value = settings.text(key, usual);
    if (value != usual) words.push_back(fmt::format("{} {}", word, value));
  };
  const std::string format = settings.text("format");
  const bool paper = settings.number("paper") != 0;
  const bool scaled =
      !settings.fixed_point() && (format.starts_with("int") || (settings.bit_centered() && !paper));
  add_unless("accumulate", "accumulate", format == "fp64" ? "fp64" : "fp32");
  add_unless("center_format", "centre", format == "fp64" ? "fp64" : "fp32");
  add_unless("scaling", "scaling", scaled ? "tensor" : "none");
  add_unless("delta_rule", "delta rule", paper ? "subtract" : "stable");
  // Edition 1 recorded the saturation that stochastic rounding implies, too.
  const bool implied =
      settings.number("edition", 1) == 1 && settings.text("rounding").starts_with("stoc");
  if (settings.number("saturate") != 0 && !implied) words.emplace_back("saturate");
}

Words overrides(const RunSettings& settings) {
  Words words;
  for (const Role role : all_roles) add_role(words, settings, role);
  for (const LayerOverride& entry : settings.layer_overrides()) {
    words.push_back(layer_overrides_text({&entry, 1}));
  }
  add_dependent(words, settings);
  if (settings.text("loss_scale") == "dynamic") words.emplace_back("loss scale dynamic");
  const auto spaced = [](std::string key) {
    std::ranges::replace(key, '_', ' ');
    return key;
  };
  for (const char* key : {"loss_scale", "mu", "fixed_step"}) {
    const double value = settings.number(key);
    if (value != 0) words.push_back(fmt::format("{} {}", spaced(key), value));
  }
  for (const char* key : {"master_weights", "flush_to_zero", "paper"}) {
    if (settings.number(key) != 0) words.push_back(spaced(key));
  }
  return words;
}

}  // namespace

std::vector<std::string> label_words(const std::string& config) {
  const RunSettings settings(config);
  Words words{settings.text("solver", "?"), settings.text("format", "?")};
  if (settings.text("rounding", "near") != "near") words.push_back(settings.text("rounding"));
  std::ranges::move(overrides(settings), std::back_inserter(words));
  return words;
}

std::string run_title(const RunSettings& settings) {
  const auto text = [&](const char* key) { return settings.text(key, "?"); };
  Words always{"rounding " + text("rounding"), "scaling " + text("scaling")};
  if (settings.adamw()) always.emplace_back("AdamW");
  if (!settings.text("update_rule").empty()) always.push_back("update rule " + text("update_rule"));
  if (settings.bit_centered()) always.push_back("centre " + text("center_format"));
  Words others = overrides(settings);
  std::erase_if(others, [&](const auto& word) { return std::ranges::count(always, word) > 0; });
  return fmt::format("{} on {}: {} in {}, {}{}{}", text("model"), text("dataset"), text("solver"),
                     text("format"), fmt::join(always, ", "), others.empty() ? "" : "; ",
                     fmt::join(others, ", "));
}

}  // namespace halp
