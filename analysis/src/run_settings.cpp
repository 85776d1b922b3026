#include "run_settings.hpp"

#include <algorithm>

#include "halp/emu/names.hpp"

namespace halp {
namespace {

/// Takes what comes before the first `separator`, and that, off the front of `text`.
std::string take_until(std::string& text, char separator) {
  std::string head = text.substr(0, text.find(separator));
  text.erase(0, head.size() + 1);
  return head;
}

bool is_rounding(const std::string& word) {
  return word.starts_with("stoc") || std::ranges::count(rounding_names.names, word) > 0;
}

}  // namespace

// NAME[,NAME...][:ROLE]=FORMAT[/ROUNDING], or with the rounding alone, joined with commas.
std::vector<LayerException> RunSettings::layer_exceptions() const {
  std::vector<LayerException> all;
  for (std::string rest = text("layer"); !rest.empty();) {
    LayerException& exception = all.emplace_back();
    exception.role = take_until(rest, '=');
    for (std::string names = take_until(exception.role, ':'); !names.empty();) {
      exception.names.push_back(take_until(names, ','));
    }
    exception.rounding = take_until(rest, ',');
    if (!is_rounding(exception.rounding)) exception.format = take_until(exception.rounding, '/');
  }
  return all;
}

bool RunSettings::formats_among(std::initializer_list<std::string_view> names) const {
  std::vector formats{text("weight_format"), text("activation_format"), text("gradient_format")};
  for (const LayerException& exception : layer_exceptions()) {
    if (!exception.format.empty()) formats.push_back(exception.format);
  }
  return std::ranges::all_of(formats, [&](const std::string& format) {
    return std::ranges::count(names, format.substr(0, format.find(":sat"))) > 0;
  });
}

bool RunSettings::full_gradient_in_fp64() const {
  if (bit_centered() || fixed_point()) return text("center_format") == "fp64";
  return formats_among({"fp64"}) && text("accumulate").starts_with("fp64");
}

double RunSettings::learning_rate(double epochs) const {
  double rate = number("alpha", 1);
  for (const double milestone : milestones_) rate *= milestone <= epochs ? number("lr_gamma") : 1;
  return rate;
}

}  // namespace halp
