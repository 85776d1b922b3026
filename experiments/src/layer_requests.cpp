// The text of --layer.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/precision_request.hpp"

namespace halp {
namespace {

/// Takes what comes before the first `separator`, and that, off the front of `text`.
std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view head = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(head.size() + 1, text.size()));
  return head;
}

void parse_value(std::string_view text, LayerRequest& request) {
  const std::string first = lower_case(take_until(text, '/'));
  if (text.empty() &&
      (first.starts_with("stoc") || std::ranges::count(rounding_names.names, first) > 0)) {
    request.rounding = parse_rounding(first);
    return;
  }
  request.format = parse_format(first);
  request.scale_given = names_scale(first);
  if (!text.empty()) request.rounding = parse_rounding(text);
}

}  // namespace

bool names_scale(std::string_view format) {
  return lower_case(format).find(":scale=") != std::string::npos;
}

std::string format_spec_with_scale(const Format& format, bool named) {
  const bool floor = format.blocks.scale == BlockScale::floor;
  return format_spec(format) + (floor && named ? ":scale=floor" : "");
}

std::vector<LayerRequest> parse_layer_requests(std::string_view text) {
  const auto malformed = [text] {
    return InputError(
        fmt::format("'{}' is not of the form NAME[,NAME...][:ROLE]=FORMAT[/ROUNDING], "
                    "such as first,last=fp16 or fc2:gradient=e5m2/stoc",
                    text));
  };
  std::vector<LayerRequest> requests;
  do {
    std::string_view target = take_until(text, '=');
    std::string_view names = take_until(target, ':');
    const std::string_view value = take_until(text, ',');
    if (value.empty() || value.ends_with('/') || names.ends_with(',')) throw malformed();
    LayerRequest& request = requests.emplace_back();
    do {
      if (request.names.emplace_back(lower_case(take_until(names, ','))).empty()) throw malformed();
    } while (!names.empty());
    if (!target.empty()) request.role = role_names.parse(target);
    parse_value(value, request);
  } while (!text.empty());
  return requests;
}

std::string layer_requests_text(std::span<const LayerRequest> requests) {
  std::string text;
  for (const auto& [names, role, format, rounding, scale_given] : requests) {
    text += fmt::format("{}{}{}{}={}{}{}", text.empty() ? "" : ",", fmt::join(names, ","),
                        role ? ":" : "", role ? role_names.name(*role) : "",
                        format ? format_spec_with_scale(*format, scale_given) : "",
                        format && rounding ? "/" : "", rounding ? rounding_name(*rounding) : "");
  }
  return text;
}

}  // namespace halp
