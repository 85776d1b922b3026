/// \file
/// A number format, as a value.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>

#include "halp/emu/float_environment.hpp"
#include "halp/emu/portability.hpp"

namespace halp {

/// Which codes of a format are not ordinary numbers.
enum class Specials : std::uint8_t {
  ieee,      ///< The top exponent holds ±inf and, if there is a mantissa, the NaNs.
  nan_only,  ///< The largest magnitude is NaN. No infinity (`e4m3fn`).
  fnuz,      ///< The code of -0 is NaN. No infinity (`e4m3fnuz`).
  p3109,     ///< The code of -0 is NaN, and the largest magnitude is ±inf (`binary8p4se`).
  none,      ///< Every code is a number, so overflow always clamps (`e2m1fn`).
  scale,     ///< No sign, zero or mantissa. The last code is NaN (`e8m0`).
  integer,   ///< No exponent field: two's complement, with no -0. Overflow always clamps (`int8`).
};

/// What lies between zero and the least normal number.
enum class Subnormals : std::uint8_t {
  gradual,  ///< Evenly spaced subnormal numbers.
  none,     ///< Nothing: a value in the gap rounds, by the usual rules, to one of its two ends.
  flush,    ///< Nothing: a value is rounded as under `gradual`, and a subnormal result becomes ±0.
};

/// How the scale that a block of elements shares is chosen. block.hpp has the formulas.
enum class BlockScale : std::uint8_t {
  none,   ///< There are no blocks.
  floor,  ///< MX's power of two, which may clip the greatest elements.
  up,     ///< The least power of two that clips nothing.
  e4m3,   ///< NVFP4's: an `e4m3fn` number, times one fp32 factor for the whole tensor.
  ceil,   ///< As `floor`, from the greatest magnitude rounded up to a power of two.
  even,   ///< As `floor`, from the greatest magnitude rounded to the elements' precision.
};

/// Whose arithmetic finds a block's scale and divides by it. dialects.hpp has the formulas.
enum class Dialect : std::uint8_t {
  exact,    ///< halp's own: each quotient is rounded once.
  torchao,  ///< torchao's, in fp32.
  te,       ///< Transformer Engine's, in fp32.
};

/// How the elements of an array share scales.
struct Blocks {
  static constexpr int max_size = 1 << 16;  ///< The limit on `size`.

  BlockScale scale = BlockScale::none;  ///< The kind of scale.
  Dialect dialect = Dialect::exact;     ///< The arithmetic that applies it.
  int size = 0;  ///< The elements that share one. The last block may be short.

  /// Whether there are blocks.
  HALP_HOST_DEVICE constexpr explicit operator bool() const { return scale != BlockScale::none; }
  /// Equal when all the fields are.
  constexpr bool operator==(const Blocks&) const = default;
};

/// The choices that a format makes beyond its two widths.
struct FormatOptions {
  /// The value of `bias` that stands for IEEE 754's 2^(E-1) - 1.
  static constexpr int ieee_bias = std::numeric_limits<int>::min();

  int bias = ieee_bias;                         ///< Subtracted from the exponent field.
  Specials specials = Specials::ieee;           ///< Where infinity and NaN are coded.
  Subnormals subnormals = Subnormals::gradual;  ///< Whether underflow is gradual.
  bool saturate = false;                        ///< Overflow and infinity become ±max.
};

namespace detail {

/// 2^exponent, for any exponent that a double can hold.
HALP_INLINE constexpr double pow2(int exponent) {
  return std::bit_cast<double>(exponent >= -1022 ? static_cast<std::uint64_t>(exponent + 1023) << 52
                                                 : std::uint64_t{1} << (exponent + 1074));
}

/// integer·2^exponent, which must be a double. Subnormal numbers are assembled from their bits, as
/// the processor may have been told to flush them.
HALP_INLINE constexpr double compose(std::uint64_t integer, int exponent) {
  const auto whole = static_cast<double>(static_cast<std::int64_t>(integer));
  if (exponent >= -1022) return whole * pow2(exponent);
  const bool is_subnormal = integer >> (-1022 - exponent) == 0;
  return is_subnormal ? std::bit_cast<double>(integer << (exponent + 1074))
                      : whole * pow2(exponent + 64) * 0x1p-64;
}

}  // namespace detail

/// A binary floating-point format: a sign bit, an exponent field and a mantissa field.
///
/// A *code* is the bit pattern of a value, and a *magnitude* is a code without its sign bit.
/// Magnitudes are in the same order as the values that they stand for.
///
/// A fixed-point format has no exponent bits, so that its values are spaced like subnormal numbers.
/// In a block format the other fields describe an element, and scalar functions see only that.
struct Format {
  int exponent_bits = 8;                        ///< Width of the exponent field.
  int mantissa_bits = 23;                       ///< Stored bits, without the hidden one.
  int bias = 127;                               ///< Subtracted from the exponent field.
  Specials specials = Specials::ieee;           ///< Where infinity and NaN are coded.
  Subnormals subnormals = Subnormals::gradual;  ///< Whether underflow is gradual.
  bool saturate = false;                        ///< Overflow and infinity become ±max.
  Blocks blocks{};                              ///< The scales that elements share, if any.

  /// The format with these widths, IEEE-style unless `options` says otherwise.
  HALP_HOST_DEVICE static constexpr Format make(int exponent_bits, int mantissa_bits,
                                                FormatOptions options = {}) {
    const bool derive = options.bias == FormatOptions::ieee_bias;
    const bool derivable = exponent_bits >= 1 && exponent_bits <= 30;  // Or valid() says no.
    const int derived = derivable ? (1 << (exponent_bits - 1)) - 1 : 0;
    const int bias = derive ? derived : options.bias;
    return {exponent_bits,    mantissa_bits,      bias,
            options.specials, options.subnormals, options.saturate};
  }

  /// This format, with overflow clamped to ±max.
  HALP_HOST_DEVICE constexpr Format saturating() const {
    Format result = *this;
    result.saturate = true;
    return result;
  }

  /// Blocks of this format's values, which saturate, each with an 8-bit scale.
  HALP_HOST_DEVICE constexpr Format in_blocks(int size,
                                              BlockScale scale = BlockScale::floor) const {
    Format result = saturating();
    result.blocks = {scale, blocks.dialect, size};
    return result;
  }

  /// The format of one element: this one without its blocks.
  HALP_HOST_DEVICE constexpr Format element() const {
    Format result = *this;
    result.blocks = {};
    return result;
  }

  /// Formats are equal when all their fields are.
  constexpr bool operator==(const Format&) const = default;

  /// Whether this is a fixed-point format.
  HALP_HOST_DEVICE constexpr bool is_integer() const { return specials == Specials::integer; }
  /// Whether codes have a sign bit.
  HALP_HOST_DEVICE constexpr bool is_signed() const { return specials != Specials::scale; }
  /// Whether some code is infinity.
  HALP_HOST_DEVICE constexpr bool has_infinity() const {
    return specials == Specials::ieee || specials == Specials::p3109;
  }
  /// Whether the scheme for special values has none.
  HALP_HOST_DEVICE constexpr bool all_numbers() const {
    return specials == Specials::none || is_integer();
  }
  /// Whether some code is NaN.
  HALP_HOST_DEVICE constexpr bool has_nan() const {
    return specials == Specials::ieee ? mantissa_bits > 0 : !all_numbers();
  }
  /// Whether some code is -0.
  HALP_HOST_DEVICE constexpr bool has_negative_zero() const {
    return is_signed() && !is_integer() && specials != Specials::fnuz &&
           specials != Specials::p3109;
  }
  /// Whether overflow gives ±max in every rounding mode.
  HALP_HOST_DEVICE constexpr bool clamps() const { return saturate || all_numbers(); }

  /// Width of a code.
  HALP_HOST_DEVICE constexpr int bits() const {
    return exponent_bits + mantissa_bits + (is_signed() ? 1 : 0);
  }
  /// The bits that a value takes, with its share of a full block's scale.
  HALP_HOST_DEVICE constexpr double bits_per_value() const {
    if (!blocks) return bits();
    return in_default_environment([](int own, int size) { return own + 8.0 / size; }, bits(),
                                  blocks.size);
  }
  /// The bit above the magnitude.
  HALP_HOST_DEVICE constexpr std::uint64_t sign_bit() const {
    return std::uint64_t{1} << (exponent_bits + mantissa_bits);
  }
  /// The code of the largest finite value. Infinity, if there is one, is the next.
  HALP_HOST_DEVICE constexpr std::uint64_t max_code() const {
    if (specials == Specials::ieee) return sign_bit() - (std::uint64_t{1} << mantissa_bits) - 1;
    return sign_bit() - (specials == Specials::fnuz || all_numbers() ? 1 : 2);
  }
  /// The code of the quiet NaN with a clear sign. Requires has_nan().
  HALP_HOST_DEVICE constexpr std::uint64_t nan_code() const {
    if (specials == Specials::ieee) return max_code() + 1 + (std::uint64_t{1} << mantissa_bits) / 2;
    return specials == Specials::fnuz || specials == Specials::p3109 ? sign_bit() : sign_bit() - 1;
  }

  /// The exponent of the least normal number.
  HALP_HOST_DEVICE constexpr int min_exponent() const { return (is_signed() ? 1 : 0) - bias; }
  /// The exponent of the binade that holds max(), at least min_exponent().
  HALP_HOST_DEVICE constexpr int max_exponent() const {
    const int exponent = static_cast<int>(max_code() >> mantissa_bits) - bias;
    return exponent > min_exponent() ? exponent : min_exponent();
  }

  /// The value of a finite magnitude.
  HALP_HOST_DEVICE constexpr double magnitude_value(std::uint64_t magnitude) const {
    const std::uint64_t hidden = std::uint64_t{1} << mantissa_bits;
    const int field = static_cast<int>(magnitude >> mantissa_bits);
    if (field > 0 || !is_signed()) {
      return detail::compose(hidden | (magnitude & (hidden - 1)), field - bias - mantissa_bits);
    }
    return subnormals != Subnormals::gradual
               ? 0.0
               : detail::compose(magnitude, min_exponent() - mantissa_bits);
  }

  /// The largest finite value.
  HALP_HOST_DEVICE constexpr double max() const { return magnitude_value(max_code()); }
  /// The least finite value of a signed format. Two's complement reaches one step past -max().
  HALP_HOST_DEVICE constexpr double lowest() const { return is_integer() ? -min_normal() : -max(); }
  /// 2^min_exponent(). In fixed point, or with one exponent bit and IEEE specials, it exceeds
  /// max().
  HALP_HOST_DEVICE constexpr double min_normal() const { return detail::pow2(min_exponent()); }
  /// The spacing of the values below min_normal(): the least positive value.
  HALP_HOST_DEVICE constexpr double min_positive() const {
    return detail::pow2(min_exponent() - (subnormals == Subnormals::gradual ? mantissa_bits : 0));
  }
  /// The spacing of the values in a binade, relative to its lower end.
  HALP_HOST_DEVICE constexpr double epsilon() const { return detail::pow2(-mantissa_bits); }

  /// Whether every value of this format is a value of `T`, which is `float` or `double`.
  template <class T>
  HALP_HOST_DEVICE constexpr bool fits_in() const {
    using Limits = std::numeric_limits<T>;
    return mantissa_bits < Limits::digits && max_exponent() < Limits::max_exponent &&
           min_exponent() - mantissa_bits >= Limits::min_exponent - Limits::digits;
  }

  /// Whether the fields describe a format whose values all fit in a double. Every other function
  /// that takes a Format requires this.
  HALP_HOST_DEVICE constexpr bool valid() const {
    const bool widths = is_integer()
                            ? exponent_bits == 0 && mantissa_bits >= 1 && mantissa_bits <= 31
                            : exponent_bits >= 1 && exponent_bits <= 11 && mantissa_bits >= 0 &&
                                  mantissa_bits <= 52;
    if (!widths || bias < -4096 || bias > 4096 || (!is_signed() && mantissa_bits != 0))
      return false;
    const bool has_normals = (max_code() >> mantissa_bits) > 0;
    return fits_in<double>() && (subnormals == Subnormals::gradual || has_normals) &&
           valid_blocks();
  }

 private:
  /// The limits keep every product of an element and its scales exact in a double.
  HALP_HOST_DEVICE constexpr bool valid_blocks() const {
    if (!blocks) return blocks == Blocks{};
    const bool suits_fp32 = fits_in<float>() && max() >= 1 && max() <= 0x1p32;
    if (blocks.dialect != Dialect::exact && !suits_fp32) return false;
    const bool in_te = blocks.scale == BlockScale::up || blocks.scale == BlockScale::e4m3;
    if (blocks.dialect == Dialect::te && !in_te) return false;
    return blocks.size >= 1 && blocks.size <= Blocks::max_size && saturate && is_signed() &&
           max() > 0 && min_exponent() >= -512 && max_exponent() <= 512 &&
           (blocks.scale != BlockScale::e4m3 || mantissa_bits <= 15);
  }
};

/// The formats that have names of their own.
namespace formats {

inline constexpr Format fp64 = Format::make(11, 52);  ///< IEEE 754 binary64.
inline constexpr Format fp32 = Format::make(8, 23);   ///< IEEE 754 binary32.
inline constexpr Format tf32 = Format::make(8, 10);   ///< NVIDIA TensorFloat-32.
inline constexpr Format bf16 = Format::make(8, 7);    ///< bfloat16.
inline constexpr Format fp16 = Format::make(5, 10);   ///< IEEE 754 binary16.
inline constexpr Format e5m2 = Format::make(5, 2);    ///< OCP E5M2.
inline constexpr Format e4m3 = Format::make(4, 3);    ///< IEEE-style, up to 240.
/// OCP E4M3, up to 448.
inline constexpr Format e4m3fn = Format::make(4, 3, {.specials = Specials::nan_only});
/// One zero and one NaN, up to 240.
inline constexpr Format e4m3fnuz = Format::make(4, 3, {.bias = 8, .specials = Specials::fnuz});
/// One zero and one NaN, up to 57344.
inline constexpr Format e5m2fnuz = Format::make(5, 2, {.bias = 16, .specials = Specials::fnuz});
/// One zero and one NaN, up to 30.
inline constexpr Format e4m3b11fnuz = Format::make(4, 3, {.bias = 11, .specials = Specials::fnuz});
/// OCP FP6 E3M2.
inline constexpr Format e3m2fn = Format::make(3, 2, {.specials = Specials::none});
/// OCP FP6 E2M3.
inline constexpr Format e2m3fn = Format::make(2, 3, {.specials = Specials::none});
/// OCP FP4 E2M1.
inline constexpr Format e2m1fn = Format::make(2, 1, {.specials = Specials::none});
/// The OCP scale format: the powers of two from 2^-127 to 2^127.
inline constexpr Format e8m0 = Format::make(8, 0, {.specials = Specials::scale});

/// P3109's signed format of `bits` bits and `precision` significant bits, the hidden one included.
/// Without infinities (`sf` rather than `se`) it clamps.
constexpr Format p3109(int bits, int precision, bool infinities) {
  return Format::make(bits - precision, precision - 1,
                      {.bias = 1 << (bits - precision - 1),
                       .specials = infinities ? Specials::p3109 : Specials::fnuz,
                       .saturate = !infinities});
}

/// `intB`: two's complement of `bits` bits, from 2 to 32, in units of 2^-fraction_bits.
HALP_HOST_DEVICE constexpr Format integer(int bits, int fraction_bits = 0) {
  return {0, bits - 1, 2 - bits + fraction_bits, Specials::integer};
}

inline constexpr Format mxfp8_e4m3 = e4m3fn.in_blocks(32);     ///< OCP MXFP8, with E4M3 elements.
inline constexpr Format mxfp8_e5m2 = e5m2.in_blocks(32);       ///< OCP MXFP8, with E5M2 elements.
inline constexpr Format mxfp6_e3m2 = e3m2fn.in_blocks(32);     ///< OCP MXFP6, with E3M2 elements.
inline constexpr Format mxfp6_e2m3 = e2m3fn.in_blocks(32);     ///< OCP MXFP6, with E2M3 elements.
inline constexpr Format mxfp4 = e2m1fn.in_blocks(32);          ///< OCP MXFP4.
inline constexpr Format mxint8 = integer(8, 6).in_blocks(32);  ///< OCP MXINT8.
inline constexpr Format nvfp4 = e2m1fn.in_blocks(16, BlockScale::e4m3);  ///< NVIDIA's NVFP4.

}  // namespace formats
}  // namespace halp
