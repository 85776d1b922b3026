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

/// Every scalar format that has a name of its own, widest first.
std::span<const NamedFormat> named_formats();
/// Every block format that has a name of its own, widest first.
std::span<const NamedFormat> named_block_formats();

/// The format with this name, in any letter case: a row of either table, an IEEE-style `eXmY`,
/// P3109's `binaryKpPse` or `binaryKpPsf`, or `intB`. Modifiers may follow, each after a colon:
/// `bias=N`, `frac=N`, `specials=S`, `ftz`, `nosub`, `sat`, `block=N`,
/// `scale=floor|up|ceil|even|e4m3` and `dialect=exact|torchao|te`.
/// \throws InputError with the nearest name, or with the limit that was passed.
Format parse_format(std::string_view name);

/// The name of a format, followed by whatever sets it apart from the format of that name.
std::string format_name(const Format& format);

/// The text that parse_format reads as exactly this valid format, such as "e4m3:bias=8:sat".
std::string format_spec(const Format& format);

/// \throws InputError unless `format.valid()`.
void require_valid(const Format& format);

/// The names of the Dialect values.
inline constexpr Choices<Dialect, 3> dialect_names{"dialect", {"exact", "torchao", "te"}};

/// The names of the rounding modes, the few-bit ones apart.
inline constexpr Choices<Rounding, 7> rounding_names{
    "rounding", {"near", "away", "zero", "up", "down", "odd", "stoc"}};
/// The names of the StochasticVariant values.
inline constexpr Choices<StochasticVariant, 3> stochastic_variant_names{"variant", {"a", "b", "c"}};

/// One of rounding_names, or a few-bit mode such as `stoc-b4`: variant B, with 4 random bits.
/// \throws InputError with the nearest name, or with the limit that was passed.
Rounding parse_rounding(std::string_view name);

/// The name that parse_rounding reads as this mode.
std::string rounding_name(Rounding mode);

}  // namespace halp
