/// \file
/// LowFloat's arithmetic on the host: quick ways to the codes that arithmetic.hpp defines.
///
/// A format has p = M + 1 significant bits. Each way is taken only where the argument beside it
/// holds, and everything else goes to arithmetic.hpp's 128-bit integers.
///
/// Most rest on one fact. If the exact result of an operation on normal doubles is itself a normal
/// double, the processor returns it in any rounding mode, has nothing to flush, and raises no flag.
/// Rounding that double's bits with integer instructions is then the only rounding.
///
/// - **Products.** Two integers below 2^p have a product below 2^2p, so p ≤ 26 is enough.
/// - **Sums.** Let x and y have at most q bits, and exponents e and e - d, with d ≥ 0. Both are
///   multiples of 2^(e-d-q+1), and |x + y| < 2^(e+2). So the sum has at most d + q + 1 bits, and
///   d ≤ 52 - q is enough. In fp16 that always holds. A fused multiply-add is a sum with q = 2p.
/// - **Range.** Operands are kept to exponents within ±400, so no such result leaves the normal
///   doubles.
/// - **Zero.** The sign of x - x follows the processor's mode, so a zero sum is never taken from
/// it.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>

#include "halp/emu/arithmetic.hpp"

#if defined(__F16C__) && !defined(__CUDACC__)
#include <immintrin.h>
#define HALP_HAS_F16C
#endif

/// \cond
// An operator's common case must be inlined to be quick, which would only bloat a debug build.
#ifdef __OPTIMIZE__
#define HALP_HOT __attribute__((always_inline))
#else
#define HALP_HOT
#endif

namespace halp::detail {

enum class Operation : std::uint8_t { add, subtract, multiply, divide };

/// The definition of an operation, which every quicker way must equal.
template <Operation op>
HALP_HOST_DEVICE constexpr Unpacked exact_result(double x, double y, Rounding mode) {
  if constexpr (op == Operation::multiply) return cut(product(x, y));
  if constexpr (op == Operation::divide) return quotient(x, y);
  return fused(x, 1.0, op == Operation::add ? y : -y, mode);
}

/// Correctly rounded operations on the codes of `F`. `random` holds bits if the mode reads any.
template <Format F>
class Codes {
 public:
  using Word = std::uint64_t;

  /// The code of `x`.
  HALP_HOT static Word convert(double x, Rounding mode, std::uint32_t random) {
    if constexpr (is_quick) {
      const auto bits = std::bit_cast<Word>(x);
      if (is_ordinary(bits)) [[likely]] {
        return round_ordinary(bits, mode, random);
      }
      if (bits == 0) return 0;
    }
    return round_any(unpack(x), mode, random);
  }

  /// a op b.
  template <Operation op>
  HALP_HOT static Word calculate(Word a, Word b, Rounding mode, std::uint32_t random) {
#ifdef HALP_HAS_F16C
    if constexpr (F == formats::fp16) {
      if (mode == Rounding::near) return by_f16c<op>(a, b);
    }
#endif
    if constexpr (is_cramped && op != Operation::divide) {
      if (Word code = 0; by_counts<op>(a, b, mode, random, code)) [[likely]] {
        return code;
      }
    } else if constexpr (is_quick && op != Operation::divide) {
      if (Word bits = 0; by_doubles<op>(a, b, bits) && is_ordinary(bits)) [[likely]] {
        return round_ordinary(bits, mode, random);
      }
    }
    return calculate_any<op>(a, b, mode, random);
  }

  /// a op b for a format of up to 8 bits, which has so few pairs that each result is remembered.
  template <Operation op, Rounding mode>
  HALP_HOT static Word look_up(Word a, Word b) {
    static_assert(F.bits() <= 8 && !is_stochastic(mode));
    const Word entry = results<op, mode>[a << 8 | b].load(std::memory_order_relaxed);
    if (entry == 0) [[unlikely]] {
      return remember<op, mode>(a, b);
    }
    return entry ^ unremembered;
  }

  /// a·b + c.
  static Word multiply_add(Word a, Word b, Word c, Rounding mode, std::uint32_t random) {
    const double x = decode(a, F);
    const double y = decode(b, F);
    const double z = decode(c, F);
    if (is_quick && is_tame(x) && is_tame(y) && is_tame(z) && has_exact_sum(x * y, z, 2 * p)) {
      if (const double sum = x * y + z; sum != 0) return convert(sum, mode, random);
    }
    return round_any(fused(x, y, z, mode), mode, random);
  }

  /// The square root of a.
  ///
  /// A rounding that reads no random bits changes only at numbers m of p + 1 bits. Scale so that
  /// m is an integer in [2^p, 2^(p+1)]. Near m, x is an integer too, so if √x ≠ m, then
  /// |√x - m| = |x - m²| / (√x + m) > 2^-(p+3). Doubles there are at most 2^(p-51) apart, which is
  /// no more than twice that if p ≤ 24. So the nearest double is on the same side of m as √x.
  static Word square_root(Word a, Rounding mode, std::uint32_t random) {
    const double x = decode(a, F);
    if (p <= 24 && !is_stochastic(mode) && is_tame(x) && x > 0) {
      return convert(in_default_environment([](double y) { return std::sqrt(y); }, x), mode, 0);
    }
    return round_any(root(x), mode, random);
  }

 private:
  static constexpr int m = F.mantissa_bits;
  static constexpr int p = m + 1;
  static constexpr int sign_place = F.exponent_bits + m;
  static constexpr int dropped = 52 - m;  // The bits of a double that a code lacks.
  static constexpr int tame_exponent = 400;
  static constexpr Word sign_bit = F.sign_bit();
  static constexpr Word hidden = Word{1} << m;
  static constexpr Word double_sign = Word{1} << 63;
  static constexpr Word double_binade = Word{1} << 52;

  /// The magnitudes of the normal numbers that have tame exponents.
  static constexpr int first_field = F.bias - tame_exponent > 1 ? F.bias - tame_exponent : 1;
  static constexpr int last_field = F.bias + tame_exponent > 0 ? F.bias + tame_exponent : 0;
  static constexpr Word first = static_cast<Word>(first_field) << (p <= 26 ? m : 0);
  static constexpr Word tame_end = static_cast<Word>(last_field) << (p <= 26 ? m : 0);
  static constexpr Word last = tame_end < F.max_code() ? tame_end : F.max_code();
  static constexpr bool is_quick = F.is_signed() && p <= 26 && first <= last;

  /// The bits of a normal number's double are `(magnitude << dropped) + rebias`.
  static constexpr Word rebias = static_cast<Word>(1023 - F.bias) << 52;

  /// Whether the exponents are too close together for any sum to be inexact in a double.
  static constexpr bool sums_are_exact = F.max_exponent() - F.min_exponent() + p <= 52;

  /// Whether every normal number is tame.
  static constexpr bool is_all_tame = first_field == 1 && last == F.max_code();

  /// Whether there are so few exponents that subnormal numbers are common, and a branch for them
  /// would often be mispredicted. Such a format works in integers that count its least subnormal
  /// number, 2^-scale. The last conditions keep a product of two counts, and 2^M·2^scale, to the
  /// 53 bits of a double.
  static constexpr int scale = m - F.min_exponent();
  static constexpr bool is_cramped = F.exponent_bits <= 4 && F.subnormals == Subnormals::gradual &&
                                     F.has_negative_zero() && is_all_tame && scale >= 0 &&
                                     F.max_exponent() + 1 + scale <= 26 && m + scale <= 52;

  template <Operation op>
  HALP_HOT static double apply(double x, double y) {
    return op == Operation::add ? x + y : op == Operation::subtract ? x - y : x * y;
  }

  /// Whether x is zero, or finite with a tame exponent.
  static bool is_tame(double x) {
    const Word magnitude = std::bit_cast<Word>(x) & ~double_sign;
    return magnitude == 0 || (magnitude >> 52) - (1023 - tame_exponent) <= Word{2} * tame_exponent;
  }

  /// Whether x + y is exact, for finite numbers of at most q bits.
  static bool has_exact_sum(double x, double y, int q) {
    const auto field = [](double z) {
      return static_cast<int>(std::bit_cast<Word>(z) >> 52 & 2047);
    };
    return x == 0 || y == 0 || std::abs(field(x) - field(y)) <= 52 - q;
  }

  /// Within a binade, a value is (code - origin)·spacing, and both steps are exact.
  struct Binade {
    double origin;
    double spacing;  // NaN if the binade has a code that is not a tame number.
  };
  static constexpr std::size_t binade_count = std::size_t{2} << F.exponent_bits;
  static constexpr std::array<Binade, binade_count> make_binades() {
    std::array<Binade, binade_count> all{};
    for (Word i = 0; i < binade_count; ++i) {
      const int field = static_cast<int>(i % (binade_count / 2));
      const bool negative = i >= binade_count / 2;
      const bool is_plain = field > 0 ? field >= first_field && (Word(field + 1) << m) - 1 <= last
                                      : first_field == 1 && F.subnormals == Subnormals::gradual &&
                                            (!negative || F.has_negative_zero());
      all[i] = {static_cast<double>((field > 0 ? i - 1 : i) << m),
                std::numeric_limits<double>::quiet_NaN()};
      if (is_plain)
        all[i].spacing = (negative ? -1 : 1) * pow2((field > 0 ? field : 1) - F.bias - m);
    }
    return all;
  }

  /// The value of a code, but for the sign of zero, or else a quiet NaN. It takes no branch.
  HALP_HOT static double from_table(Word code) {
    static constexpr auto binades = make_binades();
    const Binade& binade = binades[code >> m & (binade_count - 1)];
    return (static_cast<double>(static_cast<std::int64_t>(code)) - binade.origin) * binade.spacing;
  }

  /// Within a binade of a cramped format, the count of a magnitude is code·slope + offset.
  struct Line {
    std::int64_t slope;
    std::int64_t offset;
  };
  static constexpr std::array<Line, binade_count> make_lines() {
    std::array<Line, binade_count> all{};
    for (Word i = 0; i < binade_count; ++i) {
      const Word field = i % (binade_count / 2);
      const std::int64_t slope = std::int64_t{1} << (field > 0 ? field - 1 : 0);
      const auto origin = static_cast<std::int64_t>((field > 0 ? i - 1 : i) << m);
      all[i] = ((field + 1) << m) - 1 <= last ? Line{slope, -origin * slope} : Line{0, -1};
    }
    return all;
  }

  /// The count of a code's magnitude, or -1 if its binade has a code that is not a number.
  HALP_HOT static std::int64_t count_from_table(Word code) {
    static constexpr auto lines = make_lines();
    const Line& line = lines[code >> m & (binade_count - 1)];
    return static_cast<std::int64_t>(code) * line.slope + line.offset;
  }

  /// Whether a code is a tame normal number.
  HALP_HOT static bool is_normal(Word code) {
    if constexpr (is_all_tame && F.specials == Specials::ieee) {
      // Adding one to the field takes the first and the last to 1 and 0.
      return ((code + hidden) & (sign_bit - 2 * hidden)) != 0;
    }
    return (code & (sign_bit - 1)) - first <= last - first;
  }

  /// The value of a normal number's code. The arithmetic shift leaves the sign at the top.
  HALP_HOT static double from_normal(Word code) {
    const auto spread =
        static_cast<std::int64_t>(code << (63 - sign_place)) >> (11 - F.exponent_bits);
    constexpr Word fields = double_sign | (sign_bit - 1) << dropped;
    return std::bit_cast<double>((static_cast<Word>(spread) & fields) + rebias);
  }

  /// Finds the bits of the double that is a op b exactly, or of a quiet NaN, if that is quick.
  template <Operation op>
  HALP_HOT static bool by_doubles(Word a, Word b, Word& bits) {
    if constexpr (op == Operation::multiply && F.exponent_bits <= 8) {
      bits = std::bit_cast<Word>(from_table(a) * from_table(b));
    } else {
      if (!is_normal(a) || !is_normal(b)) return false;
      // Magnitudes that are at most d·2^M apart have exponents that are at most d apart.
      constexpr Word reach = Word{52 - p} << m;
      const Word distance = (a & (sign_bit - 1)) - (b & (sign_bit - 1));
      if (op != Operation::multiply && !sums_are_exact && distance + reach > 2 * reach)
        return false;
      bits = std::bit_cast<Word>(apply<op>(from_normal(a), from_normal(b)));
    }
    return true;
  }

  /// Finds the code of a op b in a cramped format, unless it is zero or overflows.
  template <Operation op>
  HALP_HOT static bool by_counts(Word a, Word b, Rounding mode, std::uint32_t random, Word& code) {
    constexpr int extra = op == Operation::multiply ? scale : 0;
    const std::int64_t y = count_from_table(b);
    Word size = 0;  // The result is ±size·2^-extra counts.
    Word sign = 0;
    if constexpr (op == Operation::multiply) {
      const std::int64_t x = count_from_table(a);
      if ((x | y) < 0) return false;
      size = static_cast<Word>(x * y);
      sign = (a ^ b) & sign_bit;
    } else {
      // A running sum is usually on the left, and a table would lengthen its chain.
      const Word magnitude = a & (sign_bit - 1);
      if (magnitude > last || y < 0) return false;
      const Word shift = (magnitude >> m) - (magnitude >= hidden ? 1 : 0);
      const auto x = static_cast<std::int64_t>((magnitude - (shift << m)) << shift);
      const auto opposed = -static_cast<std::int64_t>((a ^ b) >> sign_place);
      const std::int64_t term = (y ^ opposed) - opposed;
      const std::int64_t sum = op == Operation::add ? x + term : x - term;
      size = static_cast<Word>(std::abs(sum));
      sign = (static_cast<Word>(sum >> 63) ^ a) & sign_bit;
    }
    // A subnormal result is shifted as the least normal number is, and has no hidden bit to add.
    const int top = 63 ^ std::countl_zero(size | hidden << extra);
    const Word scaled = (size << (52 - top)) + (static_cast<Word>(top - m - extra) << 52);
    const Word magnitude =
        (scaled + increment(scaled, 0 - (sign >> sign_place), mode, random)) >> dropped;
    code = magnitude | sign;
    return magnitude - 1 < last;
  }

  /// Whether a double lies between the least and the greatest tame normal numbers, so that it can
  /// neither underflow nor overflow.
  HALP_HOT static bool is_ordinary(Word bits) {
    constexpr Word low = (first << dropped) + rebias;
    constexpr Word high = (last << dropped) + rebias;
    return (bits << 1) - (low << 1) <= (high - low) << 1;
  }

  /// What to add to a magnitude with `dropped` more bits, so that cutting those off rounds it. A
  /// carry out of the mantissa raises the exponent. `minus` is all ones for a negative number.
  HALP_HOT static Word increment(Word scaled, Word minus, Rounding mode, std::uint32_t random) {
    constexpr Word under_one = (Word{1} << dropped) - 1;
    const Word odd = scaled >> dropped & 1;
    // These three modes would mispredict the branches of rounds_outward().
    if (mode == Rounding::near) return under_one / 2 + odd;
    if (mode == Rounding::up) return under_one & ~minus;
    if (mode == Rounding::down) return under_one & minus;
    return Word{rounds_outward(mode, minus != 0, odd != 0, scaled << (64 - dropped), random)}
           << dropped;
  }

  /// The code of an ordinary double.
  HALP_HOT static Word round_ordinary(Word bits, Rounding mode, std::uint32_t random) {
    const auto minus = static_cast<Word>(static_cast<std::int64_t>(bits) >> 63);
    const Word scaled = bits - rebias;  // Its top bit is the sign still, and is masked off below.
    // The bias reaches a code's last bit only if there is no mantissa.
    const Word rounded = scaled + increment(m > 0 ? bits : scaled, minus, mode, random);
    return (rounded >> dropped & (sign_bit - 1)) | (minus & sign_bit);
  }

  __attribute__((noinline)) static Word round_any(const Unpacked& x, Rounding mode,
                                                  std::uint32_t random) {
    return encode(x, F, mode, random);
  }

  /// calculate(), for any operands.
  ///
  /// A quotient is found in integers. A 64-bit significand over a p-bit one has at least 64 - p
  /// bits, and its last is set if there is a remainder. That rounds as the exact quotient does if
  /// the last bit lies below all that rounding reads: p + 1 bits, or p + 31 if it is stochastic.
  template <Operation op>
  __attribute__((noinline)) static Word calculate_any(Word a, Word b, Rounding mode,
                                                      std::uint32_t random) {
    const double x = decode(a, F);
    const double y = decode(b, F);
    if (is_quick && is_tame(x) && is_tame(y)) {
      if constexpr (op == Operation::multiply) {
        return encode(x * y, F, mode, random);
      } else if constexpr (op == Operation::divide) {
        if (x != 0 && y != 0 && (p <= 16 || !is_stochastic(mode))) {
          const Unpacked above = unpack(x);
          const Unpacked below = unpack(y);
          const Word divisor = below.significand >> (64 - p);
          const Word whole = above.significand / divisor;
          const Word sticky = whole * divisor != above.significand ? 1 : 0;
          return encode(unpack(above.negative != below.negative, whole | sticky,
                               above.exponent - below.exponent - 64 + p),
                        F, mode, random);
        }
      } else if (has_exact_sum(x, y, p)) {
        if (const double sum = apply<op>(x, y); sum != 0) return encode(sum, F, mode, random);
        const bool left = std::signbit(x);
        const bool right = std::signbit(y) != (op == Operation::subtract);
        const bool negative = left == right ? left : mode == Rounding::down;
        return negative && F.has_negative_zero() ? sign_bit : 0;
      }
    }
    return round_any(exact_result<op>(x, y, mode), mode, random);
  }

  /// An entry is a result's code xor this one, so that the tables start as zeros and take no room
  /// until they are used. This code, which is NaN or nearly -max, is found anew each time. Threads
  /// that race write the same byte.
  static constexpr Word unremembered = 0xFD;
  template <Operation, Rounding>
  static inline constinit std::array<std::atomic<std::uint8_t>, 1 << 16> results{};

  template <Operation op, Rounding mode>
  __attribute__((noinline, cold)) static Word remember(Word a, Word b) {
    const Word code = calculate_any<op>(a, b, mode, 0);
    if (code != unremembered) {
      results<op, mode>[a << 8 | b].store(static_cast<std::uint8_t>(code ^ unremembered),
                                          std::memory_order_relaxed);
    }
    return code;
  }

#ifdef HALP_HAS_F16C
  /// fp16 to nearest, through floats and x86's conversions, which heed neither the rounding mode
  /// nor the flush-to-zero switches. No float here is subnormal. The float operation may round in
  /// any direction, by less than a float's spacing, but cannot reach or cross a midpoint of fp16:
  ///
  /// - A product has 22 bits, and is exact.
  /// - A sum is exact unless the exponents differ by 13 or more. Then the lesser operand is at most
  ///   (1 - 2^-11)·2^(e-12), where e is the greater one's exponent, and the nearest midpoint is at
  ///   least 2^(e-12) away. The 2^(e-23) between them is a float's spacing or more.
  /// - Let x/y = X/Y·2^k with 11-bit integers, and let a midpoint be N·2^j with N < 2^12. If they
  ///   differ, then by at least 1/(N·Y) > 2^-23 of the midpoint, or by 2^-12 of it if k < j. A
  ///   float's spacing there is at most 2^-23 of it.
  template <Operation op>
  HALP_HOT static Word by_f16c(Word a, Word b) {
    const auto widen = [](Word code) {
      return _mm_cvtph_ps(_mm_cvtsi32_si128(static_cast<int>(code)));
    };
    const __m128 x = widen(a);
    const __m128 y = widen(b);
    const __m128 result = op == Operation::add        ? _mm_add_ss(x, y)
                          : op == Operation::subtract ? _mm_sub_ss(x, y)
                          : op == Operation::multiply ? _mm_mul_ss(x, y)
                                                      : _mm_div_ss(x, y);
    const auto code = static_cast<std::uint32_t>(
        _mm_cvtsi128_si32(_mm_cvtps_ph(result, _MM_FROUND_TO_NEAREST_INT)));
    // The processor has its own ideas of a NaN's bits, and of the sign of a zero sum.
    constexpr std::uint32_t least = op == Operation::add || op == Operation::subtract ? 1 : 0;
    if (((code - least) & 0x7FFF) > 0x7C00 - least) [[unlikely]] {
      return calculate_any<op>(a, b, Rounding::near, 0);
    }
    return code;
  }
#endif
};

}  // namespace halp::detail
/// \endcond
