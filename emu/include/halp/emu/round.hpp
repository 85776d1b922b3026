/// \file
/// The one scalar rounding function, which defines what every other kernel must compute.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <stdexcept>

#include "halp/emu/format.hpp"
#include "halp/emu/fresh_bits.hpp"

namespace halp {

/// How a value between two neighbours of a format picks one. few_bit() gives further values.
enum class Rounding : std::uint8_t {
  near,  ///< The nearer; at a tie, the one whose code is even.
  away,  ///< The nearer; at a tie, the one further from zero.
  zero,  ///< The one nearer to zero.
  up,    ///< The greater.
  down,  ///< The lesser.
  odd,   ///< The one whose code is odd.
  /// The one further from zero when floor(f·2^31) + floor(random / 2) ≥ 2^31, where f is the part
  /// of the gap that the value has covered: that is, with probability f, to within 2^-31.
  stoc,
};

/// P3109's ways to round stochastically with N random bits, R. With f as in Rounding::stoc, each
/// takes the neighbour further from zero when its condition holds.
enum class StochasticVariant : std::uint8_t {
  a,  ///< floor(f·2^N) + R ≥ 2^N, which is biased toward zero.
  b,  ///< floor(f·2^(N+1)) + 2R + 1 ≥ 2^(N+1).
  c,  ///< f·2^N rounded to nearest even, plus R, ≥ 2^N.
};

/// The most random bits of a few-bit mode. With more, its thresholds would not be floats.
inline constexpr int max_random_bits = 23;

/// The mode that rounds with the top `bits` bits of `random`, from 1 to max_random_bits.
HALP_INLINE constexpr Rounding few_bit(StochasticVariant variant, int bits) {
  return static_cast<Rounding>(32 * (static_cast<int>(variant) + 1) + bits);
}
/// Whether a mode is one of few_bit()'s.
HALP_INLINE constexpr bool is_few_bit(Rounding mode) { return static_cast<int>(mode) >= 32; }
/// Whether a mode reads random bits.
HALP_INLINE constexpr bool is_stochastic(Rounding mode) { return mode >= Rounding::stoc; }
/// The variant of a few-bit mode.
HALP_INLINE constexpr StochasticVariant stochastic_variant(Rounding mode) {
  return static_cast<StochasticVariant>(static_cast<int>(mode) / 32 - 1);
}
/// The N of a few-bit mode.
HALP_INLINE constexpr int random_bit_count(Rounding mode) { return static_cast<int>(mode) % 32; }

/// The types that can be rounded, each of them straight from its own bits.
template <class T>
concept Roundable = std::same_as<T, float> || std::same_as<T, double> ||
    (std::integral<T> && sizeof(T) <= 8);

namespace detail {

/// ±(significand + tail·2^-32)·2^(exponent - 63), with the top bit of the significand set.
///
/// A longer result is cut to no fewer than 85 bits and gets its last bit set. That bit lies below
/// the 53 that a format can keep and the 31 that stochastic rounding reads, so the cut value rounds
/// as the true one does.
struct Unpacked {
  /// The classes of value.
  enum class Kind : std::uint8_t { zero, finite, infinite, nan };

  Kind kind = Kind::zero;         ///< The last three fields count only if this is `finite`.
  bool negative = false;          ///< The sign.
  int exponent = 0;               ///< floor(log2 |value|).
  std::uint64_t significand = 0;  ///< The leading bits.
  std::uint32_t tail = 0;         ///< The bits after those. Only arithmetic produces any.
};

/// std::countl_zero, which a CUDA device lacks.
HALP_INLINE constexpr int leading_zeros(std::uint64_t x) {
#ifdef __CUDA_ARCH__
  if (!__builtin_is_constant_evaluated()) return __clzll(static_cast<long long>(x));
  int count = 64;
  for (; x != 0; x >>= 1) --count;
  return count;
#else
  return std::countl_zero(x);
#endif
}

/// ±integer·2^exponent.
HALP_INLINE constexpr Unpacked unpack(bool negative, std::uint64_t integer, int exponent) {
  if (integer == 0) return {Unpacked::Kind::zero, negative};
  const int spare = leading_zeros(integer);
  return {Unpacked::Kind::finite, negative, exponent + 63 - spare, integer << spare};
}

/// `x` as a double. Unlike a cast, it keeps a subnormal float where the processor flushes them.
template <class T>
HALP_INLINE constexpr double widen(const T& x) {
  if constexpr (std::same_as<T, float>) {
    if (const auto bits = std::bit_cast<std::uint32_t>(x); (bits & 0x7F800000) == 0) {
      const double magnitude = compose(bits & 0x7FFFFF, -149);
      return bits >> 31 != 0 ? -magnitude : magnitude;
    }
  }
  return static_cast<double>(x);
}

/// The exact value of `x`.
template <Roundable T>
HALP_INLINE constexpr Unpacked unpack(T x) {
  if constexpr (std::floating_point<T>) {
    const auto bits = std::bit_cast<std::uint64_t>(widen(x));
    const bool negative = (bits >> 63) != 0;
    const int field = static_cast<int>((bits >> 52) & 0x7FF);
    const std::uint64_t hidden = std::uint64_t{1} << 52;
    const std::uint64_t fraction = bits & (hidden - 1);
    if (field == 0x7FF) {
      return {fraction == 0 ? Unpacked::Kind::infinite : Unpacked::Kind::nan, negative};
    }
    if (field == 0) return unpack(negative, fraction, -1074);
    return {Unpacked::Kind::finite, negative, field - 1023, (hidden | fraction) << 11};
  } else if constexpr (std::signed_integral<T>) {
    const auto bits = static_cast<std::uint64_t>(std::int64_t{x});
    return unpack(x < 0, x < 0 ? 0 - bits : bits, 0);
  } else {
    return unpack(false, x, 0);
  }
}

/// rounds_outward() for a few-bit mode.
HALP_INLINE constexpr bool few_bits_round_outward(Rounding mode, std::uint64_t fraction,
                                                  std::uint32_t random) {
  constexpr std::uint64_t half = std::uint64_t{1} << 63;
  const int bits = random_bit_count(mode);
  const std::uint64_t whole = fraction >> 1 >> (63 - bits);
  const std::uint64_t rest = fraction << bits;
  bool carry = false;
  if (stochastic_variant(mode) == StochasticVariant::b) carry = rest >= half;
  if (stochastic_variant(mode) == StochasticVariant::c) {
    carry = rest > half || (rest == half && (whole & 1) != 0);
  }
  return (whole + (carry ? 1 : 0) + (std::uint64_t{random} >> (32 - bits))) >> bits != 0;
}

/// Whether to take the neighbour further from zero. `fraction` is f·2^64, where f is the part of
/// the gap covered, and `odd` tells the parity of the nearer-to-zero neighbour's code.
HALP_INLINE constexpr bool rounds_outward(Rounding mode, bool negative, bool odd,
                                          std::uint64_t fraction, std::uint32_t random) {
  constexpr std::uint64_t half = std::uint64_t{1} << 63;
  switch (mode) {
    case Rounding::near: return fraction > half || (fraction == half && odd);
    case Rounding::away: return fraction >= half;
    case Rounding::zero: return false;
    case Rounding::up: return fraction != 0 && !negative;
    case Rounding::down: return fraction != 0 && negative;
    case Rounding::odd: return fraction != 0 && !odd;
    case Rounding::stoc: return (fraction >> 33) + (random >> 1) >= (std::uint64_t{1} << 31);
  }
  return few_bits_round_outward(mode, fraction, random);
}

/// Whether a finite value stays finite in this mode, as in IEEE 754.
HALP_INLINE constexpr bool stops_at_max(Rounding mode, bool negative) {
  return mode == Rounding::zero || mode == Rounding::odd ||
         mode == (negative ? Rounding::up : Rounding::down);
}

/// The magnitude of a finite `x`, rounded as if the exponent had no upper limit. Anything above
/// `format.max_code()` means overflow.
HALP_INLINE constexpr std::uint64_t round_magnitude(const Unpacked& x, const Format& format,
                                                    Rounding mode, std::uint32_t random) {
  if (x.exponent > format.max_exponent()) return format.max_code() + 1;
  const int binade = x.exponent - format.min_exponent();
  if (binade < 0 && !format.is_signed()) return 0;

  const bool in_gap = binade < 0 && format.subnormals == Subnormals::none;
  const int dropped = 63 - (in_gap ? 0 : format.mantissa_bits) - (binade < 0 ? binade : 0);
  std::uint64_t magnitude = 0;
  std::uint64_t fraction = 1;  // Far below the least value, all that counts is being above zero.
  if (dropped < 64) {
    magnitude = x.significand >> dropped;
    fraction = x.significand << (64 - dropped) | std::uint64_t{x.tail} << 32 >> dropped;
  } else if (dropped < 128) {
    fraction = x.significand >> (dropped - 64);
    fraction |= (fraction << (dropped - 64)) != x.significand ? 1 : 0;
  }
  fraction |= dropped > 32 && x.tail != 0 ? 1 : 0;  // Or else all of the tail is there.
  // The hidden bit adds one to the exponent field, and a carry out of the mantissa does the same.
  if (binade > 0) magnitude += static_cast<std::uint64_t>(binade) << format.mantissa_bits;
  if (!format.is_signed()) magnitude -= 1;

  if (!rounds_outward(mode, x.negative, (magnitude & 1) != 0, fraction, random)) return magnitude;
  return in_gap ? std::uint64_t{1} << format.mantissa_bits : magnitude + 1;
}

/// Reports a NaN that has nowhere to go.
[[noreturn]] HALP_HOST_DEVICE inline void reject_nan() {
#ifdef __CUDA_ARCH__
  __trap();
  __builtin_unreachable();
#else
  throw std::domain_error("the result is NaN, and this format has no code for NaN");
#endif
}

/// The two's complement code that `x`, which is not NaN, rounds to.
HALP_INLINE constexpr std::uint64_t integer_code(const Unpacked& x, std::uint64_t rounded,
                                                 const Format& format) {
  const std::uint64_t limit = format.max_code() + (x.negative ? 1 : 0);
  const std::uint64_t magnitude =
      x.kind == Unpacked::Kind::infinite || rounded > limit ? limit : rounded;
  return (x.negative ? 0 - magnitude : magnitude) & (2 * format.sign_bit() - 1);
}

/// The code that `x` rounds to.
HALP_INLINE constexpr std::uint64_t encode(const Unpacked& x, const Format& format, Rounding mode,
                                           RandomWord word) {
  using Kind = Unpacked::Kind;
  const std::uint32_t random = word.get(is_stochastic(mode));
  if (!format.is_signed() && (x.negative || x.kind == Kind::zero)) return format.nan_code();
  const std::uint64_t sign = x.negative ? format.sign_bit() : 0;
  if (x.kind == Kind::nan) {
    if (!format.has_nan()) reject_nan();
    return sign | format.nan_code();
  }
  std::uint64_t magnitude = 0;
  if (x.kind == Kind::finite) magnitude = round_magnitude(x, format, mode, random);
  if (format.is_integer()) return integer_code(x, magnitude, format);
  if (format.subnormals == Subnormals::flush && format.is_signed() &&
      magnitude >> format.mantissa_bits == 0) {
    magnitude = 0;
  }
  if (x.kind == Kind::infinite || magnitude > format.max_code()) {
    if (format.clamps() || (x.kind == Kind::finite && stops_at_max(mode, x.negative))) {
      magnitude = format.max_code();
    } else {
      return sign | (format.has_infinity() ? format.max_code() + 1 : format.nan_code());
    }
  }
  return magnitude == 0 && !format.has_negative_zero() ? 0 : sign | magnitude;
}

}  // namespace detail

/// The value of a code, exactly. Bits above the format's width are ignored.
HALP_INLINE constexpr double decode(std::uint64_t code, const Format& format) {
  using Limits = std::numeric_limits<double>;
  const std::uint64_t magnitude = code & (format.sign_bit() - 1);
  const bool negative = format.is_signed() && (code & format.sign_bit()) != 0;
  if (format.is_integer()) {
    return negative ? -format.magnitude_value(format.sign_bit() - magnitude)
                    : format.magnitude_value(magnitude);
  }
  if (negative && magnitude == 0 && !format.has_negative_zero()) return Limits::quiet_NaN();
  double value = Limits::quiet_NaN();
  if (magnitude <= format.max_code()) {
    value = format.magnitude_value(magnitude);
  } else if (magnitude == format.max_code() + 1 && format.has_infinity()) {
    value = Limits::infinity();
  }
  return negative ? -value : value;
}

/// The code of `x` rounded once to `format`. Only stochastic modes read `random`, and
/// without it they draw from this thread's stream: see fresh_bits.hpp.
///
/// Rounding comes first and the test for overflow second. Overflow gives ±max if the format clamps
/// or the mode leads toward zero, else infinity if the format has one, else NaN.
///
/// \throws std::domain_error if `x` is NaN and the format has no NaN.
template <Roundable T>
HALP_INLINE constexpr std::uint64_t encode(T x, const Format& format,
                                           Rounding mode = Rounding::near, RandomWord random = {}) {
  return detail::encode(detail::unpack(x), format, mode, random);
}

/// The value of `x` rounded once to `format`: `decode(encode(x))`, except for NaN. A NaN stays the
/// same NaN, made quiet, whether or not the format has one, and a NaN from overflow has the sign of
/// `x` even if the format's has none.
template <Roundable T>
HALP_INLINE constexpr double round(T x, const Format& format, Rounding mode = Rounding::near,
                                   RandomWord random = {}) {
  const detail::Unpacked exact = detail::unpack(x);
  if (exact.kind == detail::Unpacked::Kind::nan) {
    return std::bit_cast<double>(std::bit_cast<std::uint64_t>(static_cast<double>(x)) |
                                 std::uint64_t{1} << 51);
  }
  const std::uint64_t code = detail::encode(exact, format, mode, random);
  const bool loses_sign = format.specials == Specials::fnuz && code == format.nan_code();
  return loses_sign && exact.negative ? -decode(code, format) : decode(code, format);
}

}  // namespace halp
