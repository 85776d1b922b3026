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

#include <algorithm>
#include <bit>
#include <cstdint>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/block_layout.hpp"
#include "halp/emu/dialects.hpp"
#include "halp/emu/shared_scale.hpp"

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
/// finite values; in Dialect::te, `largest` itself is. Otherwise it is 1.
HALP_HOST_DEVICE constexpr double tensor_factor(double largest, const Format& format) {
  if (format.blocks.scale != BlockScale::e4m3) return 1;
  const Format fp32 = Format::make(8, 23, {.saturate = true});
  const double top = scale_format(format).max() * format.max();
  const double factor = divide(largest, format.blocks.dialect == Dialect::te ? 1 : top, fp32);
  return factor > 0 ? factor : fp32.min_positive();
}

namespace detail {

/// The exponent of an exact power-of-two scale, before it is brought within ±127.
HALP_HOST_DEVICE constexpr int scale_exponent(const Unpacked& largest, const Format& format) {
  const Unpacked max = unpack(format.max());
  const int after_first = format.mantissa_bits - (format.is_integer() ? 1 : 0);
  const std::uint64_t half_step = std::uint64_t{1} << (62 - after_first);
  bool raised = false;
  if (format.blocks.scale == BlockScale::up) raised = largest.significand > max.significand;
  if (format.blocks.scale == BlockScale::ceil) raised = largest.significand << 1 != 0;
  if (format.blocks.scale == BlockScale::even) raised = largest.significand > ~half_step;
  return largest.exponent - max.exponent + (raised ? 1 : 0);
}

}  // namespace detail

/// The code, in scale_format(), of the scale of a block whose greatest magnitude is `largest`.
///
/// | BlockScale | Scale |
/// |---|---|
/// | `floor` | 2^(floor(log2 largest) - floor(log2 max)), within 2^±127 |
/// | `up` | The least power of two, within 2^±127, for which largest ≤ max·scale |
/// | `ceil` | As `floor`, with ceil(log2 largest) |
/// | `even` | As `floor`, with `largest` first rounded to the elements' precision, ties away |
/// | `e4m3` | largest / (max·factor), rounded once to nearest. It may be subnormal, or zero |
HALP_HOST_DEVICE constexpr std::uint8_t block_scale_code(double largest, const Format& format,
                                                         double factor) {
  using Kind = detail::Unpacked::Kind;
  const Dialect dialect = format.blocks.dialect;
  if (dialect != Dialect::exact) largest = static_cast<float>(largest);
  const detail::Unpacked top = detail::unpack(largest);
  if (top.kind == Kind::infinite || top.kind == Kind::nan) {
    return static_cast<std::uint8_t>(scale_format(format).nan_code());
  }
  if (format.blocks.scale == BlockScale::e4m3) {
    const detail::Unpacked wanted =
        dialect == Dialect::exact
            ? detail::quotient(largest, format.max() * factor)
            : detail::unpack(detail::wanted_fp8_scale(dialect, largest, format.max(), factor));
    return static_cast<std::uint8_t>(
        detail::encode(wanted, Format::make(4, 3, {.specials = Specials::nan_only}).saturating(),
                       Rounding::near, 0));
  }
  if (top.kind == Kind::zero) return 0;
  const int exponent = dialect != Dialect::exact && format.blocks.scale == BlockScale::up
                           ? detail::exponent_up(dialect, largest, format.max())
                           : detail::scale_exponent(top, format);
  return static_cast<std::uint8_t>(std::clamp(exponent + 127, 0, 254));
}

/// What a block's elements are multiplied by: the value of its scale's code, times the factor.
HALP_HOST_DEVICE constexpr SharedScale decode_scale(std::uint8_t code, const Format& format,
                                                    double factor) {
  const Dialect dialect = format.blocks.dialect;
  if (format.blocks.scale == BlockScale::e4m3) {
    const double scale = decode(code, Format::make(4, 3, {.specials = Specials::nan_only}));
    if (dialect == Dialect::exact) return scale * factor;
    return detail::fp8_scale(dialect, scale, format.max(), factor);
  }
  if (code == 255) return std::numeric_limits<double>::quiet_NaN();
  if (dialect == Dialect::exact) return detail::pow2(code - 127);
  return detail::power_of_two_scale(format.blocks, code - 127);
}

/// The same, for a block whose greatest magnitude is `largest`.
HALP_HOST_DEVICE constexpr SharedScale block_scale(double largest, const Format& format,
                                                   double factor) {
  return decode_scale(block_scale_code(largest, format, factor), format, factor);
}

}  // namespace halp
