/// \file
/// The names of formats and rounding modes.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "halp/emu/choice.hpp"
#include "halp/emu/round.hpp"

namespace halp {

/// A row of the table of formats.
struct NamedFormat {
  std::string_view name;   ///< The name that halp prints.
  Format format;           ///< The format.
  std::string_view alias;  ///< The name in ml_dtypes or NumPy, if there is one.
};

/// Every format that has a name of its own, widest first.
std::span<const NamedFormat> named_formats();

/// The format with this name, in any letter case: a row of named_formats(), an IEEE-style `eXmY`,
/// or P3109's `binaryKpPse` or `binaryKpPsf`.
/// \throws InputError with the nearest name, or with the limit that was passed.
Format parse_format(std::string_view name);

/// The name of a format, followed by whatever sets it apart from the format of that name.
std::string format_name(const Format& format);

/// \throws InputError unless `format.valid()`.
void require_valid(const Format& format);

/// The names of the rounding modes.
inline constexpr Choices<Rounding, 7> rounding_names{
    "rounding", {"near", "away", "zero", "up", "down", "odd", "stoc"}};

}  // namespace halp
