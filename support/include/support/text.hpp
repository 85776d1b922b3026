// Reading numbers and lists that people type, and wording counts. Every fault is an InputError.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace halp {

/// Such as "1 run" or "2 runs".
std::string counted(std::size_t count, std::string_view noun);
/// The parts between the separators. Empty text is one empty part.
std::vector<std::string> split(std::string_view text, char separator);
/// Text as a field of a CSV file: in quotes, and after a ' if a spreadsheet would take it for a
/// formula.
std::string csv_text(std::string_view text);

/// Whether parse_number takes it.
bool is_number(const std::string& text);
/// A whole number from `least` to 2^32 - 1.
std::uint32_t parse_count(std::string_view text, std::uint32_t least = 1);
/// A whole number from 0 to 2^64 - 1.
std::uint64_t parse_seed(std::string_view text);
/// A decimal or hexadecimal number, an infinity or a NaN, rounded to a double.
double parse_number(const std::string& text);
/// A finite number above zero.
double parse_positive(const std::string& text);
/// A finite number, zero or above.
double parse_non_negative(const std::string& text);

}  // namespace halp
