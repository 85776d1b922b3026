// Rounding and arithmetic from their definitions, on integers of any size.
//
// Nothing here calls the library: the oracle reads a Format's six fields and no more.
#pragma once

#include <cstdint>

#include "halp/emu/round.hpp"

namespace halp::oracle {

/// The value of a code.
double decode(std::uint64_t code, const Format& format);

/// An exact result, placed between its two neighbours in a format. Every mode follows from that.
struct Placed {
  enum class Kind : std::uint8_t { finite, zero, cancelled, infinite, nan };

  /// The code that the result rounds to. Not for a NaN in a format that has none.
  std::uint64_t code(Rounding mode, std::uint32_t random = 0) const;
  /// The value that the result rounds to.
  double value(Rounding mode, std::uint32_t random = 0) const;

  Format format;
  Kind kind = Kind::finite;
  bool negative = false;
  std::uint64_t inner = 0;    ///< The neighbours' magnitudes, as if the exponent field had no end.
  std::uint64_t outer = 0;    ///< The one further from zero.
  std::uint32_t covered = 0;  ///< floor(f·2^31), where f is the part of the gap covered.
  bool more = false;          ///< Whether that floor dropped anything.
};

Placed convert(double x, const Format& format);
Placed convert(bool negative, std::uint64_t integer, const Format& format);
Placed add(double a, double b, const Format& format);
Placed multiply(double a, double b, const Format& format);
Placed divide(double a, double b, const Format& format);
Placed fma(double a, double b, double c, const Format& format);
Placed sqrt(double a, const Format& format);

}  // namespace halp::oracle
