#include "support/text.hpp"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <limits>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

std::uint64_t parse_whole(std::string_view text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t value = 0;
  const char* end = text.data() + text.size();
  const auto result = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), end, value);
  if (result.ec != std::errc{} || result.ptr != end || value < least || value > most) {
    throw InputError(fmt::format("'{}' is not a {}whole number from {} to {}", text,
                                 least > 0 ? "positive " : "", least, most));
  }
  return value;
}

}  // namespace

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) c == separator ? parts.emplace_back() : parts.back() += c;
  return parts;
}

std::string csv_text(std::string_view text) {
  // A spreadsheet would run text that begins as a formula does, even in quotes.
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  const bool formula = first != std::string_view::npos &&
                       std::string_view("=+-@").find(text[first]) != std::string_view::npos;
  // One that begins with the mark gets it too, so that dropping one always gives the text back.
  std::string field = formula || text.starts_with('\'') ? "\"'" : "\"";
  for (const char c : text) field.append(c == '"' ? 2 : 1, c);
  return field + '"';
}

bool is_number(const std::string& text) {
  char* end = nullptr;
  std::strtod(text.c_str(), &end);
  return !text.empty() && end == text.c_str() + text.size();
}

std::uint32_t parse_count(std::string_view text, std::uint32_t least) {
  return static_cast<std::uint32_t>(
      parse_whole(text, least, std::numeric_limits<std::uint32_t>::max()));
}

std::uint64_t parse_seed(std::string_view text) {
  return parse_whole(text, 0, std::numeric_limits<std::uint64_t>::max());
}

double parse_number(const std::string& text) {
  if (is_number(text)) return std::strtod(text.c_str(), nullptr);
  constexpr std::size_t shown = 40;
  throw InputError(fmt::format("'{}{}' is not a number", text.substr(0, shown),
                               text.size() > shown ? "..." : ""));
}

double parse_positive(const std::string& text) {
  const double value = parse_number(text);
  if (std::isfinite(value) && value > 0) return value;
  throw InputError(fmt::format("'{}' is not a finite, positive number", text));
}

double parse_non_negative(const std::string& text) {
  const double value = parse_number(text);
  if (std::isfinite(value) && value >= 0) return value;
  throw InputError(fmt::format("'{}' is not a finite, non-negative number", text));
}

}  // namespace halp
