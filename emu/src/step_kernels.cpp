// SIMD twins of halp::round for fixed point and the few-bit modes, and of halp::round_in_block.
//
// One method serves them all: find the format's spacing at each value, count whole steps, and let
// the mode decide from what is left. Floats whose format needs more range go by way of doubles.
#include <algorithm>
#include <array>
#include <cmath>

#include "halp/emu/block.hpp"
#include "round_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "step_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "round_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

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

 private:
  Vec<T> min_normal_, max_, lowest_, to_magic_, sign_;
};

/// Values over their blocks' scales, the scales, and the lanes that must be left to the definition.
template <class T>
struct Scaled {
  Vec<T> quotient, scale;
  Flags<T> doubtful;
};

/// The scale of a format without blocks.
template <class T>
struct Unit {
  HWY_INLINE Unit(const Format& /*format*/, double /*factor*/) {}

  HWY_INLINE Scaled<T> operator()(Vec<T> x, const T* /*largest*/) const {
    return {x, splat<T>(1), hn::IsNaN(x)};
  }
};

/// BlockScale::floor and BlockScale::up.
template <class T>
class PowerOfTwo {
  using C = Carrier<T>;
  static constexpr int limit = std::min(127, -C::min_exponent);  // Keeps an inverse normal.

 public:
  HWY_INLINE PowerOfTwo(const Format& format, double /*factor*/) {
    const double max = format.max();
    const double top = pow2(unpack(max).exponent);
    // Any significand above that of `max` carries into the exponent when this is added.
    const auto to_carry =
        hn::Sub(bits_of<T>(splat<T>(2 * top)), hn::Add(bits_of<T>(splat<T>(max)), word<T>(1)));
    carry_ = format.blocks.scale == BlockScale::up ? to_carry : word<T>(0);
    inverse_top_ = splat<T>(1 / top);
    // Floats cannot reach the last scales, which are left to the definition.
    constexpr bool all = limit == 127;
    least_ = splat<T>(all ? 0 : std::max(top, 1.0) * pow2(-limit));
    most_ = splat<T>(all ? std::numeric_limits<T>::max() : std::min(top, 1.0) * pow2(limit));
  }

  HWY_INLINE Scaled<T> operator()(Vec<T> x, const T* maxima) const {
    const auto largest = hn::LoadU(Floats<T>(), maxima);
    const auto raised = from_bits<T>(hn::Add(bits_of<T>(largest), carry_));
    const auto wanted = hn::Mul(hn::And(raised, splat<T>(HUGE_VAL)), inverse_top_);
    const auto scale = hn::Min(hn::Max(wanted, splat<T>(pow2(-limit))), splat<T>(pow2(limit)));
    const auto inverse = from_bits<T>(hn::Sub(exponent_word<T>(2 * C::bias), bits_of<T>(scale)));
    // Any scale serves a block of zeros.
    const auto tiny = hn::And(hn::Lt(largest, least_), hn::Gt(largest, hn::Zero(Floats<T>())));
    const auto huge = hn::Gt(hn::BitCast(Ints<T>(), largest), hn::BitCast(Ints<T>(), most_));
    return {hn::Mul(x, inverse), scale, hn::Or(tiny, hn::RebindMask(Floats<T>(), huge))};
  }

 private:
  hn::Vec<Words<T>> carry_;
  Vec<T> inverse_top_, least_, most_;
};

/// BlockScale::e4m3, in doubles.
///
/// Both quotients are rounded to double first. That does harm only if one lands on a threshold of
/// the second rounding that it did not lie on. A threshold of up to 25 bits times the divisor is a
/// double, which rules that out. Longer ones come from random bits, and are left to the definition.
class Fp8Scale {
 public:
  HWY_INLINE Fp8Scale(const Format& format, double factor)
      : to_scale_(scale_format(format), Rounding::near),
        factor_(splat<double>(factor)),
        divisor_(splat<double>(format.max() * factor)),
        past_draws_(word<double>((std::uint64_t{1} << (20 - format.mantissa_bits)) - 1)) {}

  HWY_INLINE Scaled<double> operator()(Vec<double> x, const double* maxima) const {
    const Floats<double> d;
    const auto largest = hn::LoadU(d, maxima);
    const auto scale =
        hn::Mul(to_scale_(hn::Div(largest, divisor_), hn::Zero(Draws<double>())), factor_);
    const auto vanishes = hn::Eq(scale, hn::Zero(d));
    const auto quotient = hn::IfThenElse(vanishes, hn::Mul(x, scale), hn::Div(x, scale));
    const auto clear = [bits = bits_of<double>(quotient)](auto mask) HWY_ATTR {
      return hn::RebindMask(Floats<double>(), hn::Eq(hn::And(bits, mask), word<double>(0)));
    };
    const auto on_threshold = hn::AndNot(clear(word<double>((1U << 28) - 1)), clear(past_draws_));
    return {quotient, scale, hn::Or(on_threshold, hn::Not(hn::IsFinite(largest)))};
  }

 private:
  Nearest<double> to_scale_;
  Vec<double> factor_, divisor_;
  hn::Vec<Words<double>> past_draws_;
};

/// The definition, for elements [begin, end).
template <class T>
HWY_NOINLINE void step_scalars(const T* in, T* out, std::size_t begin, std::size_t end,
                               const RoundJob& job, const BlockJob<T>& blocks) {
  if (!job.format.blocks) return round_scalars(in, out, begin, end, job);
  for (std::size_t i = begin; i < end; ++i) {
    const double scale = block_scale(blocks.largest[i], job.format, blocks.factor);
    const std::uint32_t random = job.segment.bits(job.first + static_cast<std::uint32_t>(i));
    const double element =
        decode(encode_in_block(in[i], scale, job.format, job.mode, random), job.format);
    out[i] = static_cast<T>(blocks.unscaled ? element : element * scale);
  }
}

/// Runs a method over the whole vectors of an array, and returns how many elements they hold.
template <class Scaler, class Method, class T>
HWY_NOINLINE std::size_t sweep(const T* in, T* out, std::size_t size, const RoundJob& job,
                               const BlockJob<T>& blocks) {
  const Floats<T> d;
  const std::size_t lanes = hn::Lanes(d);
  const Scaler scaler(job.format, blocks.factor);
  const Method method(job.format, job.mode);
  const T* const largest = blocks.largest != nullptr ? blocks.largest : in;
  const T* const ahead = blocks.ahead != nullptr ? blocks.ahead : in;
  // A NaN from overflow keeps its sign, which multiplication need not.
  const bool as_it_is = std::is_same_v<Scaler, Unit<T>> || blocks.unscaled;
  Generator<T> generator(job.segment, job.first);
  std::size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    const auto random = generator.next();  // Compiled away if the method does not read it.
    const auto x = hn::LoadU(d, in + i);
    hwy::Prefetch(ahead + i);
    auto [quotient, scale, doubtful] = scaler(x, largest + i);
    if constexpr (std::is_same_v<Method, Steps<T, Family::other>>) {
      // A directed mode sees a value whose quotient underflows.
      const auto lost = hn::And(hn::Eq(quotient, hn::Zero(d)), hn::Gt(scale, hn::Zero(d)));
      doubtful = hn::Or(doubtful, hn::AndNot(hn::Eq(x, hn::Zero(d)), lost));
    }
    if (HWY_UNLIKELY(!hn::AllFalse(d, doubtful))) {
      step_scalars(in, out, i, i + lanes, job, blocks);
      continue;
    }
    const auto element = method(quotient, random);
    hn::StoreU(as_it_is ? element : hn::Mul(element, scale), d, out + i);
  }
  return i;
}

template <class Scaler, class T>
auto* choose_sweep(const RoundJob& job) {
  if (Nearest<T>::serves(job.format, job.mode)) return &sweep<Scaler, Nearest<T>, T>;
  if (job.mode == Rounding::stoc) return &sweep<Scaler, Steps<T, Family::stoc>, T>;
  if (is_few_bit(job.mode)) return &sweep<Scaler, Steps<T, Family::few_bit>, T>;
  return &sweep<Scaler, Steps<T, Family::other>, T>;
}

template <class Scaler, class T>
void sweep_in_mode(const T* in, T* out, std::size_t size, const RoundJob& job,
                   const BlockJob<T>& blocks) {
  auto* const run = choose_sweep<Scaler, T>(job);
  const std::size_t done = run(in, out, size, job, blocks);
  if (done == size) return;
  // The last, short vector takes the same path, from padded copies.
  std::array<T, 64 / sizeof(T)> values{};
  std::array<T, 64 / sizeof(T)> largest{};
  std::copy(in + done, in + size, values.begin());
  if (job.format.blocks) std::copy(blocks.largest + done, blocks.largest + size, largest.begin());
  RoundJob rest = job;
  rest.first += static_cast<std::uint32_t>(done);
  run(values.data(), values.data(), hn::Lanes(Floats<T>()), rest,
      {largest.data(), blocks.factor, blocks.unscaled});
  std::copy_n(values.begin(), size - done, out + done);
}

}  // namespace

void step_doubles(const double* in, double* out, std::size_t size, const RoundJob& job,
                  const BlockJob<double>& blocks) {
  if (!suits<double>(job.format, job.mode)) return step_scalars(in, out, 0, size, job, blocks);
  switch (job.format.blocks.scale) {
    case BlockScale::none: return sweep_in_mode<Unit<double>>(in, out, size, job, blocks);
    case BlockScale::e4m3: return sweep_in_mode<Fp8Scale>(in, out, size, job, blocks);
    default: return sweep_in_mode<PowerOfTwo<double>>(in, out, size, job, blocks);
  }
}

void step_floats(const float* in, float* out, std::size_t size, const RoundJob& job,
                 const BlockJob<float>& blocks) {
  if (suits<float>(job.format, job.mode) && job.format.blocks.scale != BlockScale::e4m3) {
    return job.format.blocks ? sweep_in_mode<PowerOfTwo<float>>(in, out, size, job, blocks)
                             : sweep_in_mode<Unit<float>>(in, out, size, job, blocks);
  }
  constexpr std::size_t strip = 512;
  std::array<double, strip> values;
  std::array<double, strip> largest;
  RoundJob part = job;
  for (std::size_t done = 0; done < size; done += strip, part.first += strip) {
    const std::size_t count = std::min(strip, size - done);
    std::copy_n(in + done, count, values.begin());
    if (job.format.blocks) std::copy_n(blocks.largest + done, count, largest.begin());
    step_doubles(values.data(), values.data(), count, part,
                 {job.format.blocks ? largest.data() : nullptr, blocks.factor, blocks.unscaled});
    for (std::size_t i = 0; i < count; ++i) out[done + i] = static_cast<float>(values[i]);
  }
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(step_floats);
HWY_EXPORT(step_doubles);

void step_kernel(const float* in, float* out, std::size_t size, const RoundJob& job,
                 const BlockJob<float>& blocks) {
  HWY_DYNAMIC_DISPATCH(step_floats)(in, out, size, job, blocks);
}
void step_kernel(const double* in, double* out, std::size_t size, const RoundJob& job,
                 const BlockJob<double>& blocks) {
  HWY_DYNAMIC_DISPATCH(step_doubles)(in, out, size, job, blocks);
}

}  // namespace halp::detail
#endif
