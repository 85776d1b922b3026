#include "option_values.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::option_values {

Option or_auto(Option option, Field<bool> chosen) {
  option.type = Type::number_or_text;
  option.set = [chosen, set = option.set](RunSpec& spec, const std::string& text) {
    chosen(spec) = lower_case(text) == "auto";
    if (!chosen(spec)) set(spec, text);
  };
  return option;
}

std::vector<std::size_t> parse_counts(const std::string& text) {
  std::vector<std::size_t> counts;
  for (const std::string& part : split(text, ',')) counts.push_back(parse_count(part));
  return counts;
}

std::size_t parse_bytes(const std::string& text) {
  const std::size_t end = text.find_last_of("0123456789.") + 1;
  const std::string unit = lower_case(text.substr(end));
  int exponent = 0;
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    if (end > 0 && (unit == prefix || unit == prefix + "b" || unit == prefix + "ib")) {
      const double bytes = std::ldexp(parse_non_negative(text.substr(0, end)), exponent);
      return static_cast<std::size_t>(std::min(bytes, 0x1p62));
    }
    exponent += 10;
  }
  throw InputError(fmt::format("'{}' is not a size, such as 512M or 4G", text));
}

int parse_integer(const std::string& text) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value);
  if (result.ec == std::errc{} && result.ptr == end) return value;
  throw InputError(fmt::format("'{}' is not a whole number", text));
}

Delimiter parse_delimiter(const std::string& text) {
  const std::size_t place = std::string_view("\t;|, ").find(text == "\\t" ? "\t" : text);
  const bool bare = place != std::string_view::npos && (text.size() == 1 || text == "\\t");
  return bare ? static_cast<Delimiter>(place) : delimiter_names.parse(text);
}

DecimalMark parse_decimal_mark(const std::string& text) {
  return decimal_mark_names.parse(text == "." ? "point" : text == "," ? "comma" : text);
}

void set_rounding(RunSpec& spec, const std::string& text) {
  std::vector<std::string_view> names(rounding_names.names.begin(), rounding_names.names.end());
  names.emplace_back("void");
  PrecisionRequest& precision = spec.precision;
  precision.no_rounding =
      !lower_case(text).starts_with("stoc-") && names[find_name("rounding", text, names)] == "void";
  precision.rounding = precision.no_rounding ? std::nullopt : std::optional(parse_rounding(text));
}

void set_loss_scale(RunSpec& spec, const std::string& text) try {
  PrecisionRequest& precision = spec.precision;
  precision.dynamic_loss_scale = lower_case(text) == "dynamic";
  precision.loss_scale.reset();
  if (!precision.dynamic_loss_scale) precision.loss_scale = parse_positive(text);
} catch (const InputError&) {
  throw InputError(fmt::format("'{}' is neither a positive number nor 'dynamic'", text));
}

// In edition 1 also if one mode serves the whole run, and it or a format's plain name implies it.
bool records_saturate(const RunSpec& run) {
  if (run.edition != 1) return run.precision.saturate;
  const PrecisionPolicy& policy = run.solver.precision;
  const auto implied = [&](const Format& format) {
    return format.saturate && !format.blocks &&
           (is_stochastic(policy.rounding) || format_spec(format).find(':') == std::string::npos);
  };
  const bool one_mode = policy.layers.empty() && policy.roundings == PrecisionPolicy().roundings;
  return run.precision.saturate || (one_mode && std::ranges::any_of(policy.formats, implied));
}

std::string recorded_format(const RunSpec& run, std::optional<Role> role) {
  const PrecisionRequest& request = run.precision;
  const PrecisionPolicy& policy = run.solver.precision;
  const auto own = role ? request.role_formats.at(static_cast<std::size_t>(*role)) : std::nullopt;
  const std::optional<FormatChoice>& asked = own ? own : request.format;
  // Weights that are updated in place have the floor scale only where it is named.
  FormatChoice used(policy[role.value_or(Role::weight)].format,
                    role.value_or(Role::weight) == Role::weight && !policy.master_weights);
  if (!role && asked && !request.no_rounding && !request.bias) used = *asked;
  if (run.edition != 1) {
    used.saturate = used.blocks || (used.saturate && asked && asked->saturate);
    return used.spec();
  }
  std::string name = format_spec(used);
  const std::size_t at = name.find(":sat");
  const bool implied = records_saturate(run) || !asked || !asked->saturate;
  return implied && at != std::string::npos ? name.erase(at, 4) : name;
}

}  // namespace halp::option_values
