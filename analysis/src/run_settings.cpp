#include "run_settings.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"

namespace halp {

RunSettings::RunSettings(const std::string& config) {
  const auto settings = nlohmann::json::parse(config, nullptr, false);
  if (!settings.is_object()) throw InputError("the trace is damaged: its config is no JSON object");
  for (const auto& [key, value] : settings.items()) {
    if (value.is_string()) texts_[key] = value;
    if (value.is_number()) numbers_[key] = value;
    if (value.is_boolean()) numbers_[key] = value == true ? 1 : 0;
  }
  own_data_ = settings.contains("data_notes");
  for (const nlohmann::json& size : settings.value("feature_sizes", nlohmann::json())) {
    if (size.is_number()) feature_sizes_.push_back(size);
  }
  schedule_.learning_rate = number("alpha", 1);
  const auto count = [this](const char* key, double least) {
    return static_cast<std::size_t>(std::clamp(number(key), least, 0x1p32));
  };
  schedule_.lr_gamma = number("lr_gamma");
  schedule_.warmup_steps = count("warmup_steps", 0);
  schedule_.cosine_epochs = count("cosine_epochs", 1);
  if (text("lr_schedule") == "cosine") schedule_.lr_schedule = LrSchedule::cosine;
  for (const nlohmann::json& epoch : settings.value("lr_milestones", nlohmann::json())) {
    if (epoch.is_number_unsigned()) schedule_.lr_milestones.push_back(epoch);
  }
  try {
    if (!numbers_.contains("bit_centered")) {  // Traces of halp 0.1 hold only the solver's name.
      const NamedSolver& solver = find_solver(text("solver"));
      numbers_["bit_centered"] = solver.family == Family::bit_centered ? 1 : 0;
      numbers_["reduces_variance"] = solver.reduces_variance ? 1 : 0;
    }
    if (texts_.contains("layer")) overrides_ = parse_layer_overrides(text("layer"));
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
    // A name that this release does not know counts as missing.
  }
}

bool RunSettings::formats_among(std::initializer_list<std::string_view> names) const {
  std::vector formats{text("weight_format"), text("activation_format"), text("gradient_format")};
  for (const LayerOverride& entry : overrides_) {
    if (entry.format) formats.push_back(entry.format->spec());
  }
  return std::ranges::all_of(formats, [&](const std::string& format) {
    return std::ranges::count(names, format.substr(0, format.find(":sat"))) > 0;
  });
}

bool RunSettings::full_gradient_in_fp64() const {
  if (bit_centered() || fixed_point()) return text("center_format") == "fp64";
  return formats_among({"fp64"}) && text("accumulate").starts_with("fp64");
}

}  // namespace halp
