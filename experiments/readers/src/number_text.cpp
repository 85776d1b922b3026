#include "number_text.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "readers/text_reader.hpp"

namespace halp {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// The whole of the text, as from_chars reads it, but with no sign.
std::optional<double> read_magnitude(std::string_view text, std::chars_format format) {
  double value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value, format);
  const bool whole = result.ec == std::errc() && result.ptr == text.data() + text.size();
  if (!whole || text.starts_with('-') || !std::isfinite(value)) return std::nullopt;
  return value;
}

/// Takes out what parts the thousands, if all the groups are as they should be.
std::string ungroup(std::string_view text, std::string_view other_mark) {
  const auto digits = [](std::string_view from) {
    return static_cast<std::size_t>(std::find_if_not(from.begin(), from.end(), is_digit) -
                                    from.begin());
  };
  const std::size_t lead = digits(text);
  if (lead == 0 || lead > 3 || text[0] == '0') return std::string(text);
  std::string result(text.substr(0, lead));
  text.remove_prefix(lead);
  for (const std::string_view gap :
       std::initializer_list<std::string_view>{other_mark, " ", "'", "\u00a0", "\u202f"}) {
    while (text.starts_with(gap) && digits(text.substr(gap.size())) == 3) {
      result += text.substr(gap.size(), 3);
      text.remove_prefix(gap.size() + 3);
    }
    if (result.size() > lead) break;
  }
  return result += text;
}

std::optional<double> read_unsigned(std::string_view text, DecimalMark mark, bool grouped) {
  const bool comma = mark == DecimalMark::comma;
  if (!comma || text.find('.') == std::string_view::npos) {
    if (const auto plain = read_magnitude(text, std::chars_format::general)) return plain;
  }
  if (text.starts_with("0x") || text.starts_with("0X")) {
    return read_magnitude(text.substr(2), std::chars_format::hex);
  }
  std::string spelt = grouped ? ungroup(text, comma ? "." : ",") : std::string(text);
  for (std::size_t i = 0; i < spelt.size(); ++i) {
    char& c = spelt[i];
    if (comma && c == '.') return std::nullopt;
    if (comma && c == ',') c = '.';
    // Fortran's exponent always has a sign, which tells it from a name such as 1d2.
    if ((c == 'D' || c == 'd') && (spelt[i + 1] == '+' || spelt[i + 1] == '-')) c = 'e';
  }
  return read_magnitude(spelt, std::chars_format::general);
}

}  // namespace

std::optional<double> read_double(std::string_view text, DecimalMark mark, bool grouped) {
  constexpr std::string_view minus_sign = "\u2212";
  const bool negative = text.starts_with('-') || text.starts_with(minus_sign);
  if (negative || text.starts_with('+')) {
    text.remove_prefix(text.starts_with(minus_sign) ? minus_sign.size() : 1);
  }
  const std::optional<double> magnitude = read_unsigned(text, mark, grouped);
  return magnitude && negative ? -*magnitude : magnitude;
}

bool is_missing(std::string_view text) {
  // Those of people and R, of pandas and C, of databases, and of a formula that failed.
  constexpr std::array<std::string_view, 16> marks{
      "",    "?",    "na",      "n/a",    "<na>",   "nan",   "-nan",  "null",
      "\\n", "#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"};
  return std::find(marks.begin(), marks.end(), lower_case(text)) != marks.end();
}

std::string number_fault(std::string_view text) {
  if (text.empty()) return "the value is missing";
  if (is_missing(text)) return "the value is missing (" + quote(text) + ")";
  double value = 0;
  const std::string_view bare = text.substr(text.starts_with('+') ? 1 : 0);
  const auto result = std::from_chars(bare.data(), bare.data() + bare.size(), value);
  const bool beyond = result.ec == std::errc::result_out_of_range || std::isinf(value);
  return quote(text) + (beyond && result.ptr == bare.data() + bare.size()
                            ? " is outside the finite range of a double"
                            : " is not a number");
}

}  // namespace halp
