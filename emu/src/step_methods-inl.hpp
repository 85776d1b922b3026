// Rounds one vector in any mode: finds the format's spacing at each value, counts whole steps, and
// lets the mode decide from what is left. This is compiled once for each instruction set.
#if defined(HALP_STEP_METHODS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALP_STEP_METHODS_INL
#undef HALP_STEP_METHODS_INL
#else
#define HALP_STEP_METHODS_INL
#endif

#include <hwy/highway.h>

#include <cmath>
#include <utility>

#include "round_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {

template <class T>
using Flags = hn::Mask<Floats<T>>;

/// The modes that share a loop.
enum class Family : std::uint8_t { stoc, few_bit, other };

template <class T>
HWY_INLINE Flags<T> is_odd(Vec<T> whole) {
  const auto halved = hn::Mul(whole, splat<T>(0.5));
  return hn::Lt(hn::Floor(halved), halved);
}

/// Whether Steps is exact in T: the format's values are all in T, its steps and their inverses are
/// normal, and T's least normal number is too small a part of a step for any draw to see.
template <class T>
bool suits(const Format& format, Rounding mode) {
  using C = Carrier<T>;
  return format.is_signed() && format.max() > 0 && format.fits_in<T>() &&
         (format.clamps() || is_stochastic(mode)) &&
         format.min_exponent() - format.mantissa_bits - 32 > C::min_exponent &&
         format.max_exponent() + format.mantissa_bits + 2 < C::max_exponent;
}

/// Rounds anything but NaN. Requires suits().
template <class T, Family Modes>
class Steps {
  using C = Carrier<T>;

 public:
  HWY_INLINE Steps(const Format& format, Rounding mode)
      : format_(format),
        mode_(mode),
        draw_bits_(Modes == Family::few_bit ? random_bit_count(mode) : 0),
        min_normal_(splat<T>(format.min_normal())),
        cap_(splat<T>(pow2(format.max_exponent() + 1))),
        max_(splat<T>(format.max())),
        lowest_(splat<T>(format.lowest())),
        overflow_(splat<T>(format.has_infinity() ? HUGE_VAL : std::nan(""))),
        zero_(splat<T>(format.has_negative_zero() ? -0.0 : 0.0)),
        to_step_(exponent_word<T>(format.mantissa_bits)),
        to_inverse_(exponent_word<T>(2 * C::bias + format.mantissa_bits)),
        clamps_(format.clamps()) {}

  HWY_INLINE Vec<T> operator()(Vec<T> x, DrawVec<T> random) const {
    const auto sign = hn::Xor(x, hn::Abs(x));
    const auto a = hn::Min(hn::Abs(x), cap_);
    auto binade = bits_of<T>(binade_of<T>(a, min_normal_));
    if (format_.subnormals == Subnormals::none) {  // The gap is one step.
      const auto in_gap = hn::RebindMask(Words<T>(), hn::Lt(a, min_normal_));
      binade = hn::Add(binade, hn::IfThenElseZero(in_gap, to_step_));
    }
    const auto step = from_bits<T>(hn::Sub(binade, to_step_));
    const auto steps = hn::Mul(a, from_bits<T>(hn::Sub(to_inverse_, binade)));
    const auto whole = hn::Floor(steps);
    const Place place{x, a, step, whole, hn::Sub(steps, whole)};
    // The product is exact, so it does not matter whether MulAdd is fused.
    auto magnitude = hn::MulAdd(whole, step, rise(place, random));
    if (format_.subnormals == Subnormals::flush) {
      magnitude = hn::IfThenZeroElse(hn::Lt(magnitude, min_normal_), magnitude);
    }
    const auto result = hn::Add(hn::Or(magnitude, sign), zero_);  // -0 + 0 is +0.
    if (clamps_) return hn::Max(hn::Min(result, max_), lowest_);
    return hn::IfThenElse(hn::Gt(magnitude, max_), hn::Or(overflow_, sign), result);
  }

 private:
  /// Where a value lies: its magnitude is (whole + fraction)·step.
  struct Place {
    Vec<T> value, magnitude, step, whole, fraction;
  };

  /// One step where the value rounds away from zero, else nothing.
  HWY_INLINE Vec<T> rise(const Place& at, DrawVec<T> random) const {
    if constexpr (Modes == Family::stoc) {
      return step_at_random<T>(at.fraction, random, at.step);
    } else if constexpr (Modes == Family::few_bit) {
      return hn::IfThenElseZero(beats_draw(at.fraction, random), at.step);
    } else {
      // Not `fraction > 0`: for a tiny value and a step above 1, the count of steps underflows.
      const auto inexact = hn::Gt(at.magnitude, hn::Mul(at.whole, at.step));
      const auto step = hn::IfThenElseZero(inexact, at.step);
      const auto zero = hn::Zero(Floats<T>());
      const auto half = splat<T>(0.5);
      switch (mode_) {
        case Rounding::near: {
          const auto tie_rises = hn::And(hn::Eq(at.fraction, half), has_odd_code(at));
          return hn::IfThenElseZero(hn::Or(hn::Gt(at.fraction, half), tie_rises), step);
        }
        case Rounding::away: return hn::IfThenElseZero(hn::Ge(at.fraction, half), step);
        case Rounding::up: return hn::IfThenElseZero(hn::Gt(at.value, zero), step);
        case Rounding::down: return hn::IfThenElseZero(hn::Lt(at.value, zero), step);
        case Rounding::odd: return hn::IfThenZeroElse(has_odd_code(at), step);
        default: return zero;
      }
    }
  }

  /// Of the neighbour nearer to zero. With no mantissa, a code's parity is its exponent field's.
  HWY_INLINE Flags<T> has_odd_code(const Place& at) const {
    if (format_.mantissa_bits > 0) return is_odd<T>(at.whole);
    const auto above_least = hn::Xor(bits_of<T>(at.step), bits_of<T>(min_normal_));
    const auto even_field = hn::TestBit(above_least, exponent_word<T>(1));
    return hn::AndNot(hn::RebindMask(Floats<T>(), even_field), is_odd<T>(at.whole));
  }

  /// Variant A rises when f·2^N ≥ 2^N - R, and B half a unit sooner. C is B, except that a tie with
  /// an odd R rounds to the even number below.
  HWY_INLINE Flags<T> beats_draw(Vec<T> fraction, DrawVec<T> random) const {
    const auto top =
        hn::BitCast(hn::RebindToSigned<Draws<T>>(), hn::ShiftRightSame(random, 32 - draw_bits_));
    Vec<T> draw;
    if constexpr (sizeof(T) == 4) {
      draw = hn::ConvertTo(Floats<T>(), top);
    } else {
      draw = hn::PromoteTo(Floats<T>(), top);
    }
    const StochasticVariant variant = stochastic_variant(mode_);
    const double range = pow2(draw_bits_);
    const auto covered = hn::Mul(fraction, splat<T>(range));
    const auto needed =
        hn::Sub(splat<T>(range - (variant == StochasticVariant::a ? 0 : 0.5)), draw);
    if (variant != StochasticVariant::c) return hn::Ge(covered, needed);
    return hn::AndNot(hn::And(hn::Eq(covered, needed), is_odd<T>(draw)), hn::Ge(covered, needed));
  }

  Format format_;
  Rounding mode_;
  int draw_bits_;
  Vec<T> min_normal_, cap_, max_, lowest_, overflow_, zero_;
  hn::Vec<Words<T>> to_step_, to_inverse_;
  bool clamps_;
};

/// Steps, for stochastic rounding to fixed point, where every step is the same.
template <class T>
class EvenSteps {
 public:
  HWY_INLINE EvenSteps(const Format& format, Rounding /*mode*/)
      : max_(splat<T>(format.max())),
        lowest_(splat<T>(format.lowest())),
        step_(splat<T>(format.min_positive())),
        inverse_(splat<T>(1 / format.min_positive())) {}

  HWY_INLINE Vec<T> operator()(Vec<T> x, DrawVec<T> random) const {
    const auto steps = hn::Mul(hn::Abs(hn::Max(hn::Min(x, max_), lowest_)), inverse_);
    const auto whole = hn::Floor(steps);
    const auto magnitude =
        hn::MulAdd(whole, step_, step_at_random<T>(hn::Sub(steps, whole), random, step_));
    return hn::Add(hn::CopySignToAbs(magnitude, x), hn::Zero(Floats<T>()));  // -0 + 0 is +0.
  }

 private:
  Vec<T> max_, lowest_, step_, inverse_;
};

/// Steps, for the usual case and in a third of the instructions: adding a magic number, whose last
/// bit is worth one step at that value, rounds to nearest.
template <class T>
class Nearest {
  using C = Carrier<T>;

 public:
  /// Given suits(), whether this will do. It needs two spare bits, and a magic number within range.
  static bool serves(const Format& format, Rounding mode) {
    const int spare = C::mantissa_bits - format.mantissa_bits;
    return mode == Rounding::near && format.subnormals == Subnormals::gradual &&
           format.mantissa_bits > 0 && spare >= 2 &&
           format.max_exponent() + spare < C::max_exponent;
  }

  HWY_INLINE Nearest(const Format& format, Rounding /*mode*/)
      : min_normal_(splat<T>(format.min_normal())),
        max_(splat<T>(format.max())),
        lowest_(splat<T>(format.lowest())),
        // From the middle of its binade, the magic number serves values of either sign.
        to_magic_(splat<T>(1.5 * pow2(C::mantissa_bits - format.mantissa_bits))),
        sign_(splat<T>(format.has_negative_zero() ? -0.0 : 0.0)) {}

  HWY_INLINE Vec<T> operator()(Vec<T> x, DrawVec<T> /*random*/) const {
    const auto clamped = hn::Max(hn::Min(x, max_), lowest_);
    const auto magic = hn::Mul(binade_of<T>(clamped, min_normal_), to_magic_);
    return hn::OrAnd(hn::Sub(hn::Add(clamped, magic), magic), x, sign_);
  }

  /// The same for an `x` that may be wrong by four roundings, and whether that cannot matter.
  HWY_INLINE std::pair<Vec<T>, Flags<T>> roughly(Vec<T> x) const {
    constexpr double slack = 4 * std::numeric_limits<T>::epsilon();
    const auto clamped = hn::Max(hn::Min(x, max_), lowest_);
    const auto magic = hn::Mul(binade_of<T>(clamped, min_normal_), to_magic_);
    const auto inner = hn::MulAdd(clamped, splat<T>(1 - slack), magic);
    const auto outer = hn::MulAdd(clamped, splat<T>(1 + slack), magic);
    return {hn::OrAnd(hn::Sub(inner, magic), x, sign_), hn::Eq(inner, outer)};
  }

 private:
  Vec<T> min_normal_, max_, lowest_, to_magic_, sign_;
};

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
