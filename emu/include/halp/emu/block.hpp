/// \file
/// Block formats, in which neighbouring elements share a scale: the scalar definitions.
///
/// An array is rounded in three steps:
///
///     factor = tensor_factor(the array's greatest finite magnitude, format);
///     scale = block_scale(the block's greatest magnitude, format, factor);
///     result = round_in_block(x, scale, format, mode, random);
///
/// A block that holds an infinity or a NaN gets the scale NaN, so that all its values are NaN.
/// Elements saturate, and would otherwise pass an infinity off as a number.
#pragma once

#include <bit>
#include <cstdint>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/block_layout.hpp"

namespace halp {

/// The greater of `largest` and |x|, where NaN counts as infinite.
HALP_INLINE constexpr double greater_magnitude(double largest, double x) {
  // Magnitudes are in the order of their bits, which compare right even if subnormals are flushed.
  constexpr std::uint64_t infinity = std::uint64_t{0x7FF} << 52;
  const std::uint64_t magnitude = std::bit_cast<std::uint64_t>(x) << 1 >> 1;
  if (magnitude <= std::bit_cast<std::uint64_t>(largest) << 1 >> 1) return largest;
  return std::bit_cast<double>(magnitude < infinity ? magnitude : infinity);
}

/// The format of a block format's scales: `e8m0`, or `e4m3fn` saturating.
HALP_HOST_DEVICE constexpr Format scale_format(const Format& format) {
  return format.blocks.scale == BlockScale::e4m3
             ? Format::make(4, 3, {.specials = Specials::nan_only, .saturate = true})
             : Format::make(8, 0, {.specials = Specials::scale});
}

/// The factor that all the blocks of an array share, given its greatest finite magnitude. Under
/// BlockScale::e4m3 it is largest / (448·max), rounded once to fp32 and held within its positive
/// finite values. Otherwise it is 1.
HALP_HOST_DEVICE constexpr double tensor_factor(double largest, const Format& format) {
  if (format.blocks.scale != BlockScale::e4m3) return 1;
  const Format fp32 = Format::make(8, 23, {.saturate = true});
  const double factor = divide(largest, scale_format(format).max() * format.max(), fp32);
  return factor > 0 ? factor : fp32.min_positive();
}

/// The code, in scale_format(), of the scale of a block whose greatest magnitude is `largest`.
///
/// | BlockScale | Scale |
/// |---|---|
/// | `floor` | 2^(floor(log2 largest) - floor(log2 max)), within 2^±127 |
/// | `up` | The least power of two, within 2^±127, for which largest ≤ max·scale |
/// | `e4m3` | largest / (max·factor), rounded once to nearest. It may be subnormal, or zero |
HALP_HOST_DEVICE constexpr std::uint8_t block_scale_code(double largest, const Format& format,
                                                         double factor) {
  using Kind = detail::Unpacked::Kind;
  const detail::Unpacked top = detail::unpack(largest);
  if (top.kind == Kind::zero) return 0;
  if (top.kind != Kind::finite) return static_cast<std::uint8_t>(scale_format(format).nan_code());
  if (format.blocks.scale == BlockScale::e4m3) {
    return static_cast<std::uint8_t>(detail::encode(
        detail::quotient(largest, format.max() * factor), scale_format(format), Rounding::near, 0));
  }
  const detail::Unpacked max = detail::unpack(format.max());
  const bool clips = format.blocks.scale == BlockScale::up && top.significand > max.significand;
  const int code = top.exponent - max.exponent + (clips ? 1 : 0) + 127;
  return static_cast<std::uint8_t>(code < 0 ? 0 : (code > 254 ? 254 : code));
}

/// What a block's elements are multiplied by: the value of its scale's code, times the factor.
HALP_HOST_DEVICE constexpr double decode_scale(std::uint8_t code, const Format& format,
                                               double factor) {
  return decode(code, scale_format(format)) * factor;
}

/// The same, for a block whose greatest magnitude is `largest`.
HALP_HOST_DEVICE constexpr double block_scale(double largest, const Format& format, double factor) {
  return decode_scale(block_scale_code(largest, format, factor), format, factor);
}

/// The code of x / scale, rounded once. Under the scale 0 it is ±0, and under NaN it is 0.
HALP_HOST_DEVICE constexpr std::uint64_t encode_in_block(double x, double scale,
                                                         const Format& format,
                                                         Rounding mode = Rounding::near,
                                                         RandomWord random = {}) {
  using Kind = detail::Unpacked::Kind;
  const detail::Unpacked divisor = detail::unpack(scale);
  if (divisor.kind == Kind::nan) return 0;
  detail::Unpacked exact = detail::unpack(x);
  if (divisor.kind == Kind::zero) {
    exact.kind = Kind::zero;
  } else if (divisor.significand << 1 == 0) {
    exact.exponent -= divisor.exponent;
  } else {
    exact = detail::quotient(x, scale);
  }
  return detail::encode(exact, format, mode, random);
}

/// The value of that code times the scale, which is exact.
HALP_HOST_DEVICE constexpr double round_in_block(double x, double scale, const Format& format,
                                                 Rounding mode = Rounding::near,
                                                 RandomWord random = {}) {
  return decode(encode_in_block(x, scale, format, mode, random), format) * scale;
}

}  // namespace halp
