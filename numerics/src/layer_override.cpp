#include "halp/numerics/layer_override.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp {
namespace {

/// Takes what comes before the first `separator`, and that, off the front of `text`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

void parse_value(std::string_view text, LayerOverride& entry) {
  const std::string first = lower_case(take_until(text, '/'));
  if (text.empty() &&
      (first.starts_with("stoc") || std::ranges::count(rounding_names.names, first) > 0)) {
    entry.rounding = parse_rounding(first);
    return;
  }
  entry.format = FormatChoice::parse(first);
  if (!text.empty()) entry.rounding = parse_rounding(text);
}

}  // namespace

FormatChoice FormatChoice::parse(std::string_view name) {
  return {parse_format(name), lower_case(name).find(":scale=") != std::string::npos};
}

std::string FormatChoice::spec() const {
  const bool floor = blocks.scale == BlockScale::floor;
  return format_spec(*this) + (floor && names_scale ? ":scale=floor" : "");
}

std::vector<LayerOverride> parse_layer_overrides(std::string_view text) {
  const auto malformed = [text] {
    return InputError(
        fmt::format("'{}' is not of the form NAME[,NAME...][:ROLE]=FORMAT[/ROUNDING], "
                    "such as first,last=fp16 or fc2:gradient=e5m2/stoc",
                    text));
  };
  std::vector<LayerOverride> overrides;
  do {
    std::string_view target = take_until(text, '=');
    std::string_view names = take_until(target, ':');
    const std::string_view value = take_until(text, ',');
    if (value.empty() || value.ends_with('/') || names.ends_with(',')) throw malformed();
    LayerOverride& entry = overrides.emplace_back();
    do {
      if (entry.names.emplace_back(lower_case(take_until(names, ','))).empty()) throw malformed();
    } while (!names.empty());
    if (!target.empty()) entry.role = role_names.parse(target);
    parse_value(value, entry);
  } while (!text.empty());
  return overrides;
}

std::string layer_overrides_text(std::span<const LayerOverride> overrides) {
  std::string text;
  for (const auto& [names, role, format, rounding] : overrides) {
    text += fmt::format("{}{}{}{}={}{}{}", text.empty() ? "" : ",", fmt::join(names, ","),
                        role ? ":" : "", role ? role_names.name(*role) : "",
                        format ? format->spec() : "", format && rounding ? "/" : "",
                        rounding ? rounding_name(*rounding) : "");
  }
  return text;
}

}  // namespace halp
