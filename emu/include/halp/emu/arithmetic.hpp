/// \file
/// Correctly rounded arithmetic in any format and mode.
///
/// Each function takes any doubles, forms the exact result in integers and rounds it once. Special
/// values and the sign of zero follow IEEE 754.
#pragma once

#include <cmath>
#include <cstdint>

#include "halp/emu/round.hpp"

namespace halp {
namespace detail {

/// Wide enough for the product of two significands.
__extension__ using Uint128 = unsigned __int128;

/// ±integer·2^exponent: an exact product of two doubles, or one double.
struct Term {
  Unpacked::Kind kind;  ///< The last two fields count only if this is `finite`.
  bool negative;        ///< The sign.
  int exponent;         ///< The weight of the integer's last bit.
  Uint128 integer;      ///< In [2^124, 2^126), and its last 20 bits are clear.
};

/// ±integer·2^exponent, cut to 96 bits. The integer is not zero.
HALP_INLINE constexpr Unpacked cut(bool negative, Uint128 integer, int exponent) {
  const auto high = static_cast<std::uint64_t>(integer >> 64);
  const int spare =
      high != 0 ? leading_zeros(high) : 64 + leading_zeros(static_cast<std::uint64_t>(integer));
  const Uint128 bits = integer << spare;
  return {
      Unpacked::Kind::finite, negative, exponent + 127 - spare,
      static_cast<std::uint64_t>(bits >> 64),
      static_cast<std::uint32_t>(bits >> 32) | (static_cast<std::uint32_t>(bits) != 0 ? 1U : 0U)};
}

/// The value of a term.
HALP_INLINE constexpr Unpacked cut(const Term& x) {
  if (x.kind != Unpacked::Kind::finite) return {x.kind, x.negative};
  return cut(x.negative, x.integer, x.exponent);
}

/// a·b.
HALP_INLINE constexpr Term product(double a, double b) {
  using Kind = Unpacked::Kind;
  const Unpacked x = unpack(a);
  const Unpacked y = unpack(b);
  const bool zero = x.kind == Kind::zero || y.kind == Kind::zero;
  const bool infinite = x.kind == Kind::infinite || y.kind == Kind::infinite;
  const bool negative = x.negative != y.negative;
  if (x.kind == Kind::nan || y.kind == Kind::nan || (zero && infinite)) {
    return {Kind::nan, false, 0, 0};
  }
  if (zero || infinite) return {zero ? Kind::zero : Kind::infinite, negative, 0, 0};
  return {Kind::finite, negative, x.exponent + y.exponent - 124,
          Uint128{x.significand >> 1} * (y.significand >> 1)};
}

/// a·b + c. The mode decides only the sign of an exact zero.
HALP_HOST_DEVICE constexpr Unpacked fused(double a, double b, double c, Rounding mode) {
  using Kind = Unpacked::Kind;
  const Term x = product(a, b);
  const Term y = product(c, 1.0);
  const bool opposed = x.negative != y.negative;
  const Unpacked cancelled{Kind::zero, mode == Rounding::down};
  if (x.kind == Kind::nan || y.kind == Kind::nan) return {Kind::nan};
  if (opposed && x.kind == y.kind && x.kind != Kind::finite) {
    return x.kind == Kind::zero ? cancelled : Unpacked{Kind::nan};
  }
  if (x.kind == Kind::infinite || y.kind == Kind::zero) return cut(x);
  if (y.kind == Kind::infinite || x.kind == Kind::zero) return cut(y);

  // Bits fall off only in a shift by over 20, and then at most one leading bit can cancel.
  const Term& high = x.exponent >= y.exponent ? x : y;
  const Term& low = x.exponent >= y.exponent ? y : x;
  const int shift = high.exponent - low.exponent < 127 ? high.exponent - low.exponent : 127;
  Uint128 aligned = low.integer >> shift;
  aligned |= (aligned << shift) != low.integer ? 1 : 0;
  if (!opposed) return cut(high.negative, high.integer + aligned, high.exponent);
  if (high.integer == aligned) return cancelled;
  return high.integer > aligned ? cut(high.negative, high.integer - aligned, high.exponent)
                                : cut(low.negative, aligned - high.integer, high.exponent);
}

/// a / b.
HALP_HOST_DEVICE constexpr Unpacked quotient(double a, double b) {
  using Kind = Unpacked::Kind;
  const Unpacked x = unpack(a);
  const Unpacked y = unpack(b);
  const bool negative = x.negative != y.negative;
  if (x.kind == Kind::nan || y.kind == Kind::nan || (x.kind == y.kind && x.kind != Kind::finite)) {
    return {Kind::nan};
  }
  if (x.kind == Kind::infinite || y.kind == Kind::zero) return {Kind::infinite, negative};
  if (x.kind == Kind::zero || y.kind == Kind::infinite) return {Kind::zero, negative};
  // Long division in two steps, of 63 bits and 32, each with a quotient that fits in 64 bits.
  const Uint128 dividend = Uint128{x.significand} << 63;
  const Uint128 whole = dividend / y.significand;
  const Uint128 rest = (dividend - whole * y.significand) << 32;
  const Uint128 part = rest / y.significand;
  return cut(negative, whole << 32 | part | (part * y.significand != rest ? 1 : 0),
             x.exponent - y.exponent - 95);
}

/// The square root of a.
HALP_HOST_DEVICE inline Unpacked root(double a) {
  using Kind = Unpacked::Kind;
  const Unpacked x = unpack(a);
  if (x.kind == Kind::zero) return x;
  if (x.kind == Kind::nan || x.negative) return {Kind::nan};
  if (x.kind == Kind::infinite) return x;
  // a = square·2^(2h), with square in [2^122, 2^124). A double gives 52 bits of its 62-bit root,
  // and one integer Newton step lands on floor(root) or one above.
  const int shift = 59 + (x.exponent & 1);
  const Uint128 square = Uint128{x.significand} << shift;
  const std::uint64_t guess = in_default_environment(
      [](Uint128 n) { return static_cast<std::uint64_t>(std::sqrt(static_cast<double>(n))); },
      square);
  Uint128 whole = (guess + square / guess) / 2;
  if (whole * whole > square) whole -= 1;
  // The next 32 bits are the greatest `part` with (whole·2^32 + part)² ≤ square·2^64. Leaving out
  // part² gives that or one above. A root that is not whole is irrational, so it is inexact.
  const Uint128 rest = square - whole * whole;
  Uint128 part = (rest << 32) / (2 * whole);
  if (((2 * whole << 32) + part) * part > rest << 64) part -= 1;
  return cut(false, whole << 32 | part | (rest != 0 ? 1 : 0), (x.exponent - 63 - shift) / 2 - 32);
}

/// The value that `x` rounds to. NaN stays NaN in every format.
HALP_HOST_DEVICE constexpr double settle(const Unpacked& x, const Format& format, Rounding mode,
                                         RandomWord random) {
  if (x.kind == Unpacked::Kind::nan) return std::numeric_limits<double>::quiet_NaN();
  return decode(encode(x, format, mode, random), format);
}

}  // namespace detail

/// a·b + c, rounded once.
HALP_HOST_DEVICE constexpr double fma(double a, double b, double c, const Format& format,
                                      Rounding mode = Rounding::near, RandomWord random = {}) {
  return detail::settle(detail::fused(a, b, c, mode), format, mode, random);
}

/// a + b, rounded once.
HALP_HOST_DEVICE constexpr double add(double a, double b, const Format& format,
                                      Rounding mode = Rounding::near, RandomWord random = {}) {
  return fma(a, 1.0, b, format, mode, random);
}

/// a - b, rounded once.
HALP_HOST_DEVICE constexpr double subtract(double a, double b, const Format& format,
                                           Rounding mode = Rounding::near, RandomWord random = {}) {
  return add(a, -b, format, mode, random);
}

/// a·b, rounded once.
HALP_HOST_DEVICE constexpr double multiply(double a, double b, const Format& format,
                                           Rounding mode = Rounding::near, RandomWord random = {}) {
  return detail::settle(detail::cut(detail::product(a, b)), format, mode, random);
}

/// a / b, rounded once.
HALP_HOST_DEVICE constexpr double divide(double a, double b, const Format& format,
                                         Rounding mode = Rounding::near, RandomWord random = {}) {
  return detail::settle(detail::quotient(a, b), format, mode, random);
}

/// The square root of a, rounded once.
HALP_HOST_DEVICE inline double sqrt(double a, const Format& format, Rounding mode = Rounding::near,
                                    RandomWord random = {}) {
  return detail::settle(detail::root(a), format, mode, random);
}

}  // namespace halp
