// Numbers as data files spell them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "halp/experiments/data_file.hpp"

namespace halp {

/// The double nearest to a decimal or hexadecimal number. Nothing for any other text, an infinity,
/// a NaN, or a number that would overflow or vanish. If `grouped`, thousands may be parted by the
/// other mark, a space or an apostrophe.
std::optional<double> read_double(std::string_view text, DecimalMark mark = DecimalMark::point,
                                  bool grouped = false);

/// Whether it is empty, or one of the usual marks of a missing value, such as NA.
bool is_missing(std::string_view text);

/// Why read_double gives nothing for this text, as a clause that quotes it.
std::string number_fault(std::string_view text);

}  // namespace halp
