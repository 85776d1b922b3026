/// \file
/// A scale that several elements share, and the rounding of a value under it.
#pragma once

#include <cstdint>
#include <limits>

#include "halp/emu/arithmetic.hpp"

namespace halp {

/// How a value x becomes an element q of a format, and what q then stands for.
///
/// | Method | q is the rounding of | q stands for |
/// |---|---|---|
/// | `exact` | x / value | q·value |
/// | `multiply` | x·multiplier, in fp32 | q·value, in fp32 |
/// | `multiply_and_divide` | x·multiplier, in fp32 | q / multiplier, in fp32 |
///
/// The last two are other libraries' ways. They use the processor's floats, and so need its default
/// state, which the functions on arrays see to.
struct SharedScale {
  /// The rows of the table.
  enum class Method : std::uint8_t { exact, multiply, multiply_and_divide };

  /// An exact scale.
  // NOLINTNEXTLINE(google-explicit-constructor,misc-explicit-constructor): a number is a scale.
  HALP_HOST_DEVICE constexpr SharedScale(double scale = 1) : value(scale) {}
  /// A scale in fp32 arithmetic.
  HALP_HOST_DEVICE constexpr SharedScale(float scale, float inverse, Method how = Method::multiply)
      : value(scale), multiplier(inverse), method(how) {}

  /// What an element stands for.
  HALP_INLINE constexpr double times(double element) const {
    if (method == Method::exact) return element * value;
    const auto q = static_cast<float>(element);
    return method == Method::multiply ? q * static_cast<float>(value) : q / multiplier;
  }

  double value;                   ///< The scale. NaN spoils all that share it.
  float multiplier = 0;           ///< The library's own 1 / value.
  Method method = Method::exact;  ///< Which arithmetic holds.
};

namespace detail {

/// x over its scale, before it is rounded to a format. Under the exact scale 0 it is ±0.
HALP_HOST_DEVICE constexpr Unpacked over_scale(double x, const SharedScale& scale) {
  using Kind = Unpacked::Kind;
  const Unpacked divisor = unpack(scale.value);
  if (divisor.kind == Kind::nan) return divisor;
  if (scale.method != SharedScale::Method::exact) {
    return unpack(static_cast<float>(x) * scale.multiplier);
  }
  Unpacked exact = unpack(x);
  if (divisor.kind == Kind::zero) {
    exact.kind = Kind::zero;
  } else if (divisor.significand << 1 == 0) {
    exact.exponent -= divisor.exponent;
  } else {
    exact = quotient(x, scale.value);
  }
  return exact;
}

}  // namespace detail

/// The code of x over its scale. Under the scale NaN it is 0.
HALP_HOST_DEVICE constexpr std::uint64_t encode_in_block(double x, const SharedScale& scale,
                                                         const Format& format,
                                                         Rounding mode = Rounding::near,
                                                         RandomWord random = {}) {
  if (detail::unpack(scale.value).kind == detail::Unpacked::Kind::nan) return 0;
  return detail::encode(detail::over_scale(x, scale), format, mode, random);
}

/// The element that x rounds to under a scale. It is NaN if either of them is.
HALP_HOST_DEVICE constexpr double element_in_block(double x, const SharedScale& scale,
                                                   const Format& format,
                                                   Rounding mode = Rounding::near,
                                                   RandomWord random = {}) {
  return detail::settle(detail::over_scale(x, scale), format, mode, random);
}

/// What that element stands for. In a block format without a dialect, the product is exact.
HALP_HOST_DEVICE constexpr double round_in_block(double x, const SharedScale& scale,
                                                 const Format& format,
                                                 Rounding mode = Rounding::near,
                                                 RandomWord random = {}) {
  return scale.times(element_in_block(x, scale, format, mode, random));
}

}  // namespace halp
