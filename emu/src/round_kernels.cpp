// SIMD twins of halp::round. Four methods cover the formats, each chosen once for an array:
//
//   Magic   lets a floating-point addition round. To nearest, well inside the carrier's range.
//   Grid    finds each value's spacing and counts steps. Stochastic, for the same formats.
//   Mask    adds to the bits that will be dropped and clears them. Any mode.
//   scalar  the definition itself, for what the carrier's range cannot express.
//
// step_kernels.cpp has fixed point, blocks and the few-bit modes.
//
// Highway's Round is avoided: its scalar fallback is wrong just below a half.
#include "round_kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "round_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "round_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

/// The last steps of rounding: overflow, then the sign. A maximum beyond T's becomes infinity,
/// which nothing exceeds.
template <class T>
class Finish {
 public:
  HWY_INLINE explicit Finish(const Format& format)
      : max_(splat<T>(format.max())), overflow_(splat<T>(halp::round(HUGE_VAL, format))) {}

  HWY_INLINE Vec<T> max() const { return max_; }
  HWY_INLINE Vec<T> overflow() const { return overflow_; }

  template <bool NegativeZero>
  HWY_INLINE Vec<T> apply(Vec<T> magnitude, Vec<T> sign, Vec<T> overflow) const {
    const auto result = hn::Or(hn::IfThenElse(hn::Gt(magnitude, max_), overflow, magnitude), sign);
    return NegativeZero ? result : hn::Add(result, hn::Zero(Floats<T>()));  // -0 + 0 is +0.
  }

 private:
  Vec<T> max_;
  Vec<T> overflow_;
};

/// How much of the carrier's mantissa a format has.
enum class Mantissa : std::uint8_t { none, some, all };

/// Rounds to nearest by adding and subtracting a magic number, whose last bit is worth one step of
/// the format at that value. NaN flows through the arithmetic.
template <class T, bool NegativeZero, Mantissa Kept>
class Magic {
  using C = Carrier<T>;

 public:
  static constexpr Rounding mode = Rounding::near;

  HWY_INLINE explicit Magic(const Format& format)
      : lowest_(splat<T>(format.min_normal())),
        last_(splat<T>(last_in_range(format))),
        overflow_(splat<T>(halp::round(HUGE_VAL, format))) {
    std::uint64_t offset = std::uint64_t(C::mantissa_bits - format.mantissa_bits)
                           << C::mantissa_bits;
    // From the middle of its binade, the magic number serves values of either sign.
    if (!NegativeZero) offset += std::uint64_t{1} << (C::mantissa_bits - 1);
    if (Kept == Mantissa::none) offset += (format.min_exponent() + C::bias) & 1;
    to_magic_ = word<T>(offset);
  }

  HWY_INLINE Vec<T> operator()(Vec<T> x, DrawVec<T> /*random*/) const {
    const auto a = hn::Abs(x);
    const auto binade = bits_of<T>(binade_of<T>(x, lowest_));
    auto bits = hn::Add(binade, to_magic_);
    // With no mantissa a code's parity is its exponent's, and an odd magic number turns ties round.
    if constexpr (Kept == Mantissa::none)
      bits = hn::Add(bits, hn::ShiftRight<C::mantissa_bits>(binade));
    const auto magic = Kept == Mantissa::all ? hn::IfThenElseZero(hn::Lt(a, lowest_), lowest_)
                                             : from_bits<T>(bits);
    // The test is on the input, as the magic number of a huge value is itself out of range.
    const auto overflows = hn::Gt(a, last_);
    if constexpr (NegativeZero) {
      return hn::Or(hn::IfThenElse(overflows, overflow_, hn::Sub(hn::Add(a, magic), magic)),
                    hn::Xor(x, a));
    } else {
      return hn::IfThenElse(overflows, hn::Or(overflow_, hn::Xor(x, a)),
                            hn::Sub(hn::Add(x, magic), magic));
    }
  }

 private:
  /// The greatest T that does not overflow.
  static T last_in_range(const Format& format) {
    if (Kept == Mantissa::all) return static_cast<T>(format.max());
    const auto tie =
        static_cast<T>(format.max() + pow2(format.max_exponent() - format.mantissa_bits) / 2);
    return std::bit_cast<T>(static_cast<typename C::Bits>(std::bit_cast<typename C::Bits>(tie) -
                                                          format.max_code() % 2));
  }

  Vec<T> lowest_, last_, overflow_;
  hn::Vec<Words<T>> to_magic_;
};

/// Rounds stochastically by counting the format's steps at that value. NaN flows through the
/// arithmetic. `Capped` is for formats so coarse that the inverse step of a huge value underflows.
template <class T, bool NegativeZero, bool Capped>
class Grid {
 public:
  static constexpr Rounding mode = Rounding::stoc;

  HWY_INLINE explicit Grid(const Format& format)
      : finish_(format),
        lowest_(splat<T>(format.min_normal())),
        to_step_(exponent_word<T>(format.mantissa_bits)),
        to_inverse_(exponent_word<T>(2 * Carrier<T>::bias + format.mantissa_bits)) {}

  HWY_INLINE Vec<T> operator()(Vec<T> x, DrawVec<T> random) const {
    const auto a = hn::Abs(x);
    auto binade = binade_of<T>(x, lowest_);
    if constexpr (Capped) binade = hn::Min(binade, splat<T>(1 / std::numeric_limits<T>::min()));
    const auto step = from_bits<T>(hn::Sub(bits_of<T>(binade), to_step_));
    const auto steps = hn::Mul(a, from_bits<T>(hn::Sub(to_inverse_, bits_of<T>(binade))));
    const auto whole = hn::Floor(steps);
    // The product is exact, so it does not matter whether MulAdd is fused.
    const auto magnitude =
        hn::MulAdd(whole, step, step_at_random<T>(hn::Sub(steps, whole), random, step));
    return finish_.template apply<NegativeZero>(magnitude, hn::Xor(x, a), finish_.overflow());
  }

 private:
  Finish<T> finish_;
  Vec<T> lowest_;
  hn::Vec<Words<T>> to_step_, to_inverse_;
};

/// A method for floats whose subnormal results become ±0.
template <class Method>
class Flushed {
 public:
  static constexpr Rounding mode = Method::mode;

  HWY_INLINE explicit Flushed(const Format& format)
      : method_(format), least_(splat<float>(format.min_normal())) {}

  HWY_INLINE Vec<float> operator()(Vec<float> x, DrawVec<float> random) const {
    const auto y = method_(x, random);
    const auto magnitude = hn::Abs(y);
    return hn::IfThenElse(hn::Lt(magnitude, least_), hn::Xor(y, magnitude), y);
  }

 private:
  Method method_;
  Vec<float> least_;
};

/// A method for floats that are first multiplied by the job's factors.
template <class Method>
class Scaled {
 public:
  static constexpr Rounding mode = Method::mode;

  HWY_INLINE explicit Scaled(const RoundJob& job)
      : method_(job.format),
        first_(splat<float>(job.factors[0])),
        second_(splat<float>(job.factors[1])) {}

  HWY_INLINE Vec<float> operator()(Vec<float> x, DrawVec<float> random) const {
    return method_(hn::Mul(hn::Mul(x, first_), second_), random);
  }

 private:
  Method method_;
  Vec<float> first_, second_;
};

template <class Method>
HWY_INLINE Method method_for(const RoundJob& job) {
  if constexpr (std::is_constructible_v<Method, RoundJob>) {
    return Method(job);
  } else {
    return Method(job.format);
  }
}

/// How a format's range relates to the carrier's.
enum class Range : std::uint8_t {
  same,      ///< The carrier's own subnormals and infinity do the work, as for bf16 in a float.
  floored,   ///< Nothing special happens at the bottom, but overflow needs a test.
  inside,    ///< Values below the least normal number are rounded on a grid of their own.
  positive,  ///< As `floored`, and whatever is not above zero becomes NaN.
};

/// Rounds by integer arithmetic on the carrier's bits. A carry out of the mantissa raises the
/// exponent, as it should.
template <class T, Rounding Mode, Range Extent>
class Mask {
  using C = Carrier<T>;
  using Word = hn::Vec<Words<T>>;

 public:
  static constexpr Rounding mode = Mode;

  HWY_INLINE explicit Mask(const Format& format)
      : finish_(format),
        dropped_(C::mantissa_bits - format.mantissa_bits),
        negative_zero_(format.has_negative_zero()),
        mask_(word<T>((std::uint64_t{1} << dropped_) - 1)),
        // Without a mantissa, the last bit of the code is that of the exponent field.
        flip_(word<T>(format.mantissa_bits == 0 ? (C::bias ^ format.bias) & 1 : 0)),
        one_(word<T>(dropped_ > 0 ? 1 : 0)),
        min_normal_(splat<T>(format.min_normal())),
        step_(splat<T>(format.min_positive())),
        inverse_step_(splat<T>(1 / format.min_positive())) {}

  HWY_INLINE Vec<T> operator()(Vec<T> x, DrawVec<T> random) const {
    const Floats<T> d;
    const auto negative = hn::BitCast(Words<T>(), hn::BroadcastSignBit(hn::BitCast(Ints<T>(), x)));
    // All ones where a directed mode leads away from zero.
    const Word outward = Mode == Rounding::up ? hn::Not(negative) : negative;
    const auto a = Extent == Range::same || Extent == Range::positive ? x : hn::Abs(x);
    const Word bits = bits_of<T>(a);
    auto result = from_bits<T>(hn::AndNot(mask_, hn::Add(bits, increment(bits, outward, random))));

    if constexpr (Extent == Range::inside) {
      result = hn::IfThenElse(hn::Lt(a, min_normal_), subnormal(a, outward, random), result);
    }
    if constexpr (Extent != Range::same) {
      auto overflow = finish_.overflow();
      if constexpr (Mode != Rounding::near && Mode != Rounding::away && Mode != Rounding::stoc) {
        auto passes_max = hn::Eq(a, splat<T>(HUGE_VAL));
        if constexpr (directed) {
          passes_max = hn::Or(passes_max, hn::MaskFromVec(from_bits<T>(outward)));
        }
        overflow = hn::IfThenElse(passes_max, overflow, finish_.max());
      }
      if constexpr (Extent == Range::positive) {
        result = hn::IfThenElse(hn::Gt(result, finish_.max()), overflow, result);
        result = hn::IfThenElse(hn::Gt(x, hn::Zero(d)), result, splat<T>(std::nan("")));
      } else {
        result = negative_zero_ ? finish_.template apply<true>(result, hn::Xor(x, a), overflow)
                                : finish_.template apply<false>(result, hn::Xor(x, a), overflow);
      }
    }
    const auto quiet = hn::BitCast(d, word<T>(std::uint64_t{1} << (C::mantissa_bits - 1)));
    return hn::IfThenElse(hn::Eq(x, x), result, hn::Or(x, quiet));
  }

 private:
  static constexpr bool directed = Mode == Rounding::up || Mode == Rounding::down;

  /// What to add so that exactly the values that round outward carry into the kept bits.
  HWY_INLINE Word increment(Word bits, Word outward, DrawVec<T> random) const {
    // A scale format has no mantissa, and a shift by a constant is quicker.
    Word last = Extent == Range::positive ? hn::ShiftRight<C::mantissa_bits>(bits)
                                          : hn::ShiftRightSame(bits, dropped_);
    if constexpr (Extent != Range::same) last = hn::Xor(last, flip_);
    const Word odd = hn::And(last, one_);
    if constexpr (Mode == Rounding::near) return hn::Add(hn::ShiftRight<1>(mask_), odd);
    if constexpr (Mode == Rounding::away) return hn::Add(hn::ShiftRight<1>(mask_), one_);
    if constexpr (Mode == Rounding::odd) return hn::And(mask_, hn::Sub(odd, one_));
    if constexpr (directed) return hn::And(mask_, outward);
    if constexpr (Mode == Rounding::stoc && sizeof(T) == 4) {
      return hn::ShiftRightSame(hn::ShiftRight<1>(random), 31 - dropped_);
    } else if constexpr (Mode == Rounding::stoc) {
      const Word draw = hn::PromoteTo(Words<T>(), hn::ShiftRight<1>(random));
      return hn::ShiftRightSame(hn::ShiftLeft<32>(draw), 63 - dropped_);
    }
    return hn::Zero(Words<T>());
  }

  HWY_INLINE Vec<T> subnormal(Vec<T> a, Word outward, DrawVec<T> random) const {
    const auto steps = hn::Mul(a, inverse_step_);
    const auto whole = hn::Floor(steps);
    const auto fraction = hn::Sub(steps, whole);
    const auto below = hn::Mul(whole, step_);
    const auto half = splat<T>(0.5);
    const auto halved = hn::Mul(whole, half);
    const auto even = hn::Eq(hn::Floor(halved), halved);
    // Not `fraction > 0`: for a tiny value and a step above 1, `steps` underflows.
    const auto if_inexact = hn::IfThenElseZero(hn::Gt(a, below), step_);
    auto rise = hn::Zero(Floats<T>());
    if constexpr (Mode == Rounding::near) {
      const auto tie_stays = hn::And(even, hn::Eq(fraction, half));
      rise = hn::IfThenElseZero(hn::AndNot(tie_stays, hn::Ge(fraction, half)), step_);
    }
    if constexpr (Mode == Rounding::away) rise = hn::IfThenElseZero(hn::Ge(fraction, half), step_);
    if constexpr (Mode == Rounding::odd) rise = hn::IfThenElseZero(even, if_inexact);
    if constexpr (Mode == Rounding::stoc) rise = step_at_random<T>(fraction, random, step_);
    if constexpr (directed) rise = hn::And(if_inexact, from_bits<T>(outward));
    return hn::Add(below, rise);
  }

  Finish<T> finish_;
  int dropped_;
  bool negative_zero_;
  Word mask_, flip_, one_;
  Vec<T> min_normal_, step_, inverse_step_;
};

/// Output this large would only push the input out of the last-level cache. Streaming stores
/// bypass the cache and save reading each line before it is overwritten.
constexpr std::size_t streaming_bytes = std::size_t{16} << 20;

/// Runs a method over an array. With `Guard`, a vector that holds a non-zero magnitude below
/// `trusted` is left to the definition.
template <class Method, bool Guard = false, class T>
HWY_NOINLINE void sweep(const T* in, T* out, std::size_t size, const RoundJob& job,
                        double trusted = 0) {
  const Floats<T> d;
  const std::size_t lanes = hn::Lanes(d);
  const auto method = method_for<Method>(job);
  const bool stream = in != out && size * sizeof(T) >= streaming_bytes;
  const std::size_t misaligned = reinterpret_cast<std::uintptr_t>(out) / sizeof(T) % lanes;
  const std::size_t head = size < 64 * lanes ? 0 : (lanes - misaligned) % lanes;
  const std::size_t tail = size - (size - head) % (2 * lanes);
  // Doubling a value's bits drops the sign, and this offset then takes zero to the greatest signed
  // integer and the other magnitudes, in order, to the least.
  const auto rank = [](Vec<T> x) HWY_ATTR {
    const auto offset = word<T>((std::uint64_t{1} << (Carrier<T>::width - 1)) - 1);
    return hn::BitCast(Ints<T>(), hn::Add(hn::Add(bits_of<T>(x), bits_of<T>(x)), offset));
  };
  const auto least = trusted > 0 ? rank(splat<T>(trusted))
                                 : hn::Set(Ints<T>(), hwy::LimitsMin<hwy::MakeSigned<T>>());
  Generator<T> generator(job.segment, job.first + static_cast<std::uint32_t>(head));
  const auto draw = [&]() HWY_ATTR {
    return Method::mode == Rounding::stoc ? generator.next() : hn::Zero(Draws<T>());
  };

  // Two vectors a turn, as one chain of dependent instructions would leave execution units idle.
  const auto run = [&](const auto& store) HWY_ATTR {
    for (std::size_t i = head; i < tail; i += 2 * lanes) {
      const auto x = hn::LoadU(d, in + i);
      const auto y = hn::LoadU(d, in + i + lanes);
      const auto x_random = draw();
      const auto y_random = draw();
      if (Guard &&
          HWY_UNLIKELY(!hn::AllFalse(Ints<T>(), hn::Lt(hn::Min(rank(x), rank(y)), least)))) {
        round_scalars(in, out, i, i + 2 * lanes, job);
        continue;
      }
      const auto x_rounded = method(x, x_random);
      const auto y_rounded = method(y, y_random);
      store(x_rounded, out + i);
      store(y_rounded, out + i + lanes);
    }
  };
  if (stream) {
    run([d](Vec<T> x, T* to) HWY_ATTR { hn::Stream(x, d, to); });
    hwy::FlushStream();
  } else {
    run([d](Vec<T> x, T* to) HWY_ATTR { hn::StoreU(x, d, to); });
  }
  round_scalars(in, out, 0, head, job);
  round_scalars(in, out, tail, size, job);
}

/// Whether the magic numbers, steps and inverse steps of the format's values are all normal in T.
template <class T>
bool lies_well_inside(const Format& format) {
  using C = Carrier<T>;
  return format.subnormals == Subnormals::gradual &&
         format.min_exponent() - format.mantissa_bits >= C::min_exponent &&
         format.max_exponent() + 1 + C::mantissa_bits - format.mantissa_bits < C::max_exponent;
}

/// Runs the Magic or the Grid method, if it suits the format.
template <class T, Rounding Mode, bool NegativeZero>
bool sweep_inside(const T* in, T* out, std::size_t size, const RoundJob& job) {
  const int kept = job.format.mantissa_bits;
  const int spare = Carrier<T>::mantissa_bits - kept;
  if constexpr (Mode == Rounding::stoc) {
    kept < 2 ? sweep<Grid<T, NegativeZero, true>>(in, out, size, job)
             : sweep<Grid<T, NegativeZero, false>>(in, out, size, job);
  } else if (!NegativeZero && (spare < 2 || job.format.max() == 0)) {
    return false;
  } else if (spare == 0) {
    sweep<Magic<T, true, Mantissa::all>>(in, out, size, job);
  } else {
    kept == 0 ? sweep<Magic<T, NegativeZero, Mantissa::none>>(in, out, size, job)
              : sweep<Magic<T, NegativeZero, Mantissa::some>>(in, out, size, job);
  }
  return true;
}

template <class T, Rounding Mode>
void round_in_mode(const T* in, T* out, std::size_t size, const RoundJob& job) {
  using C = Carrier<T>;
  const Format& format = job.format;
  const bool passes_top = format.max_exponent() > C::max_exponent;
  const auto overflow = static_cast<T>(halp::round(HUGE_VAL, format));
  if (format.mantissa_bits > C::mantissa_bits || format.min_exponent() >= C::max_exponent ||
      format.max_exponent() < C::min_exponent || (passes_top && !std::isinf(overflow))) {
    return round_scalars(in, out, 0, size, job);
  }

  // A format that reaches below the carrier sees the carrier's subnormals as normal numbers.
  const bool same_floor =
      format.min_exponent() == C::min_exponent && format.subnormals == Subnormals::gradual;
  const double trusted =
      same_floor ? 0 : std::max<double>(format.min_normal(), std::numeric_limits<T>::min());
  if (!format.is_signed()) {
    const double least = std::max<double>(format.min_normal(), std::numeric_limits<T>::min());
    return sweep<Mask<T, Mode, Range::positive>, true>(in, out, size, job, least);
  }
  if constexpr (Mode == Rounding::near || Mode == Rounding::stoc) {
    if (lies_well_inside<T>(format) &&
        (format.has_negative_zero() ? sweep_inside<T, Mode, true>(in, out, size, job)
                                    : sweep_inside<T, Mode, false>(in, out, size, job))) {
      return;
    }
    const bool same_top = format.max_exponent() >= C::max_exponent && std::isinf(overflow);
    if (same_top && format.specials == Specials::ieee && (format.bias & 1) == 1) {
      return same_floor ? sweep<Mask<T, Mode, Range::same>>(in, out, size, job)
                        : sweep<Mask<T, Mode, Range::same>, true>(in, out, size, job, trusted);
    }
  }
  if (format.min_positive() >= std::numeric_limits<T>::min() && !same_floor) {
    return sweep<Mask<T, Mode, Range::inside>>(in, out, size, job);
  }
  sweep<Mask<T, Mode, Range::floored>, true>(in, out, size, job, trusted);
}

template <class T>
void round_any(const T* in, T* out, std::size_t size, const RoundJob& job) {
  switch (job.mode) {
    case Rounding::near: return round_in_mode<T, Rounding::near>(in, out, size, job);
    case Rounding::away: return round_in_mode<T, Rounding::away>(in, out, size, job);
    case Rounding::zero: return round_in_mode<T, Rounding::zero>(in, out, size, job);
    case Rounding::up: return round_in_mode<T, Rounding::up>(in, out, size, job);
    case Rounding::down: return round_in_mode<T, Rounding::down>(in, out, size, job);
    case Rounding::odd: return round_in_mode<T, Rounding::odd>(in, out, size, job);
    case Rounding::stoc: return round_in_mode<T, Rounding::stoc>(in, out, size, job);
  }
}

/// Runs `Wrapper` around the method for the usual formats and modes. Returns false for any other.
template <template <class> class Wrapper>
bool sweep_usual(const float* in, float* out, std::size_t size, const RoundJob& job,
                 const Format& format) {
  if (!lies_well_inside<float>(format) || !format.has_negative_zero() || format.mantissa_bits < 1 ||
      format.mantissa_bits >= Carrier<float>::mantissa_bits) {
    return false;
  }
  if (job.mode == Rounding::near) {
    sweep<Wrapper<Magic<float, true, Mantissa::some>>>(in, out, size, job);
  } else if (job.mode == Rounding::stoc && format.mantissa_bits >= 2) {
    sweep<Wrapper<Grid<float, true, false>>>(in, out, size, job);
  } else {
    return false;
  }
  return true;
}

}  // namespace

void round_floats(const float* in, float* out, std::size_t size, const RoundJob& job) {
  round_any(in, out, size, job);
}
bool flush_floats(const float* in, float* out, std::size_t size, const RoundJob& job) {
  Format format = job.format;
  format.subnormals = Subnormals::gradual;
  return sweep_usual<Flushed>(in, out, size, job, format);
}
bool scale_floats(const float* in, float* out, std::size_t size, const RoundJob& job) {
  return !job.format.blocks && sweep_usual<Scaled>(in, out, size, job, job.format);
}
void round_doubles(const double* in, double* out, std::size_t size, const RoundJob& job) {
  round_any(in, out, size, job);
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(round_floats);
HWY_EXPORT(round_doubles);
HWY_EXPORT(flush_floats);
HWY_EXPORT(scale_floats);

void round_kernel(const float* in, float* out, std::size_t size, const RoundJob& job) {
  HWY_DYNAMIC_DISPATCH(round_floats)(in, out, size, job);
}
void round_kernel(const double* in, double* out, std::size_t size, const RoundJob& job) {
  HWY_DYNAMIC_DISPATCH(round_doubles)(in, out, size, job);
}
bool flushing_kernel(const float* in, float* out, std::size_t size, const RoundJob& job) {
  return HWY_DYNAMIC_DISPATCH(flush_floats)(in, out, size, job);
}
bool scaling_kernel(const float* in, float* out, std::size_t size, const RoundJob& job) {
  return HWY_DYNAMIC_DISPATCH(scale_floats)(in, out, size, job);
}

}  // namespace halp::detail
#endif
