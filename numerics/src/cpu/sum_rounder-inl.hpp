// Rounds vectors of sums to a Grid. Like the kernels, this is compiled for each instruction set.
//
// A sum is first rounded to the carrier in a way that cannot change the result, and then to the
// format by counting steps: whole(x / step) · step. The first rounding is the hardware's:
//
//   zero, up, down    in the same direction, since every value of the format is one of the carrier.
//   near, away, odd   both up and down, keeping whichever is odd. A number that has been rounded to
//                     odd rounds to two bits fewer as the exact one does.
//   stoc              toward zero. If the dropped bits count, which is rare, they are found anew.
//
// So a Rounder runs with the processor's rounding mode changed, and every other operation in it is
// exact. It needs -frounding-math.
#if defined(HALP_SUM_ROUNDER_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALP_SUM_ROUNDER_INL
#undef HALP_SUM_ROUNDER_INL
#else
#define HALP_SUM_ROUNDER_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

#include "cpu/sum_grid.hpp"
#include "cpu/vector_array-inl.hpp"
#include "halp/emu/accumulate.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::CappedTag<T, 64 / sizeof(T)>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
using Bits = hwy::MakeUnsigned<T>;
template <class T>
constexpr std::size_t lanes = hn::MaxLanes(Tag<T>());
template <class T>
constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;

/// Rows that take each stage of a step together. A step is one long chain of instructions, and the
/// CPU does not look far enough ahead to find the next by itself.
constexpr std::size_t together = 4;
template <class T>
using Group = VectorArray<Vec<T>, together>;

template <class Stage, std::size_t... R>
HWY_INLINE void each_of(const Stage& stage, std::index_sequence<R...> /*rows*/) {
  (stage(R), ...);
}
#define HALP_LAMBDA HWY_ATTR __attribute__((always_inline))
/// Does a statement for each row `r` of a group.
#define HALP_EACH(statement) \
  each_of([&](std::size_t r) HALP_LAMBDA { statement; }, std::make_index_sequence<together>())

template <class T>
HWY_INLINE Vec<T> splat(double x) {
  return hn::Set(Tag<T>(), static_cast<T>(x));
}
/// The number that has these bits.
template <class T>
HWY_INLINE Vec<T> pattern(std::uint64_t bits) {
  return hn::Set(Tag<T>(), std::bit_cast<T>(static_cast<Bits<T>>(bits)));
}
/// The difference of two numbers' bits, as a number.
template <class V>
HWY_INLINE V subtract_bits(V a, V b) {
  const hn::RebindToUnsigned<hn::DFromV<V>> d;
  return hn::BitCast(hn::DFromV<V>(), hn::Sub(hn::BitCast(d, a), hn::BitCast(d, b)));
}

/// Whether `x` has the bit at this place, counted from its last.
template <class T>
HWY_INLINE auto has_bit(Vec<T> x, int place) {
  const hn::RebindToUnsigned<Tag<T>> d;
  return hn::RebindMask(Tag<T>(), hn::TestBit(hn::BitCast(d, x), hn::Set(d, Bits<T>{1} << place)));
}

/// `steps`, the whole part of c + p, and one more if the rest and a random fraction reach 1.
/// `random` is 1 plus that fraction, whose first `bits` bits were drawn.
template <class T, Rounding Mode>
HWY_INLINE Vec<T> at_random(Vec<T> steps, Vec<T> c, Vec<T> p, Vec<T> random, int bits) {
  // The greater term less the whole steps is exact, as in Dekker's Fast2Sum. Cutting the rest
  // toward zero cannot take it past the threshold, which is a value of the carrier.
  const auto u = hn::Sub(hn::Max(c, p), steps);
  const auto v = hn::Min(c, p);
  const auto rest = hn::Add(u, v);
  const auto threshold = hn::Sub(splat<T>(2), random);
  auto outward = hn::Ge(rest, threshold);
  if constexpr (Mode == Grid::variant_c) {
    const auto exact = hn::And(hn::Eq(hn::Sub(rest, u), v), hn::Eq(hn::Sub(rest, v), u));
    const auto tie = hn::And(exact, hn::Eq(rest, threshold));
    outward = hn::AndNot(hn::And(tie, has_bit<T>(random, fraction_bits<T> - bits)), outward);
  }
  return hn::IfThenElse(outward, hn::Add(steps, splat<T>(1)), steps);
}

template <class T>
HWY_INLINE Vec<double> load_widened(const T* from) {
  if constexpr (sizeof(T) == 8) {
    return hn::Load(Tag<double>(), from);
  } else {
    return hn::PromoteTo(Tag<double>(), hn::Load(hn::Rebind<T, Tag<double>>(), from));
  }
}

/// The same for (c + a·b)·inverse, where only a double holds a·b.
template <class T, Rounding Mode>
HWY_INLINE Vec<T> at_random_in_doubles(Vec<T> steps, Vec<T> c, Vec<T> a, Vec<T> b, Vec<T> inverse,
                                       Vec<T> random, int bits) {
  const hn::Rebind<T, Tag<double>> part;
  alignas(64) std::array<T, lanes<T>> result;
  for (std::size_t i = 0; i < lanes<T>; i += lanes<double>) {
    const auto wide = [i](Vec<T> x) HALP_LAMBDA {
      alignas(64) std::array<T, lanes<T>> all;
      hn::Store(x, Tag<T>(), all.data());
      return load_widened(&all[i]);
    };
    const auto p = hn::Mul(hn::Mul(wide(a), wide(b)), wide(inverse));
    const auto count = at_random<double, Mode>(wide(steps), hn::Mul(wide(c), wide(inverse)), p,
                                               wide(random), bits);
    hn::Store(hn::DemoteTo(part, count), part, &result[i]);
  }
  return hn::Load(Tag<T>(), result.data());
}

/// Rounds groups of vectors to a grid.
template <class T, Rounding Mode>
class Rounder {
  static constexpr int point = fraction_bits<T>;
  static constexpr bool stochastic = is_stochastic(Mode);
  static constexpr bool directed =
      Mode == Rounding::zero || Mode == Rounding::up || Mode == Rounding::down;
  static constexpr bool via_odd = !stochastic && !directed;

 public:
  /// The random words of a group: a term's bits, and the keys from the first row on.
  struct Draws {
    TermBits bits;
    const std::uint32_t* keys;
    std::size_t stride;
  };

  HWY_INLINE explicit Rounder(const Grid& grid)
      : gap_(grid.gap),
        long_terms_(grid.long_terms),
        long_draws_(grid.mantissa_bits + grid.random_bits + (grid.random_half ? 1 : 0) > point),
        far_from_ties_(Mode != Rounding::odd && 2 * grid.mantissa_bits + 3 <= point),
        random_bits_(grid.random_bits),
        lowest_(splat<T>(grid.lowest)),
        highest_(splat<T>(grid.highest)),
        gap_binade_(splat<T>(grid.gap_binade)),
        flush_below_(splat<T>(grid.flush_below)),
        to_step_(exponent(grid.mantissa_bits)),
        to_inverse_(exponent(2 * (std::numeric_limits<T>::max_exponent - 1) + grid.mantissa_bits)),
        calm_(splat<T>(grid.calm)),
        max_(splat<T>(grid.max)),
        above_(splat<T>(grid.above)),
        min_(splat<T>(grid.min)),
        below_(splat<T>(grid.below)),
        infinity_(splat<T>(grid.infinity)),
        infinity_factor_(splat<T>(grid.infinity_factor)),
        doubt_(splat<T>(1 - detail::pow2(grid.mantissa_bits + 1 - point))),
        random_mask_(pattern<T>(((1ULL << grid.random_bits) - 1) << (point - grid.random_bits))),
        random_base_(splat<T>(1 + (grid.random_half ? detail::pow2(-1 - grid.random_bits) : 0))) {}

  /// Rounds `x`.
  HWY_INLINE void round(Group<T>& x, const Draws& draws) const {
    Group<T> zeros;
    HALP_EACH(zeros[r] = hn::Zero(Tag<T>()));
    settle<true>(x, {zeros, Group<T>(x), splat<T>(1)}, draws);
  }

  /// Adds a·b to `sums`, and rounds once.
  HWY_INLINE void add_products(Group<T>& sums, const Group<T>& a, Vec<T> b,
                               const Draws& draws) const {
    const Group<T> c = sums;
    HALP_EACH(sums[r] = hn::MulAdd(a[r], b, c[r]));
    // Not NegMulSub, which on Arm negates after rounding.
    if constexpr (via_odd) HALP_EACH(sums[r] = to_odd(sums[r], hn::MulSub(a[r], hn::Neg(b), c[r])));
    settle<false>(sums, {c, a, b}, draws);
  }

  /// Adds `terms` to `sums`, and rounds once. With `on_grid`, they are values of the format.
  HWY_INLINE void add(Group<T>& sums, const Group<T>& terms, bool on_grid,
                      const Draws& draws) const {
    const Group<T> c = sums;
    HALP_EACH(sums[r] = hn::Add(c[r], terms[r]));
    if (via_odd && !(on_grid && far_from_ties_)) {
      HALP_EACH(sums[r] = to_odd(sums[r], hn::Sub(hn::Neg(c[r]), terms[r])));
    }
    settle<false>(sums, {c, terms, splat<T>(1)}, draws);
  }

 private:
  /// The exact numbers c + a·b.
  struct Parts {
    const Group<T>& c;
    const Group<T>& a;
    Vec<T> b;
  };

  static HWY_INLINE Vec<T> exponent(int field) {
    return pattern<T>(static_cast<std::uint64_t>(field) << point);
  }

  /// The odd one of a number's two roundings, or the number if it is exact.
  static HWY_INLINE Vec<T> to_odd(Vec<T> ceiling, Vec<T> negated_floor) {
    return hn::IfThenElse(has_bit<T>(negated_floor, 0), hn::Neg(negated_floor), ceiling);
  }
  /// The greater of two numbers without signs. More units compare integers than floats.
  static HWY_INLINE Vec<T> greater(Vec<T> a, Vec<T> b) {
    if constexpr (sizeof(T) == 8) return hn::Max(a, b);
    const hn::RebindToSigned<Tag<T>> d;
    return hn::BitCast(Tag<T>(), hn::Max(hn::BitCast(d, a), hn::BitCast(d, b)));
  }
  static HWY_INLINE bool all_below(const Group<T>& x, Vec<T> limit) {
    auto peak = x[0];
    HALP_EACH(if (r > 0) peak = greater(peak, x[r]));
    return hn::AllFalse(Tag<T>(), hn::Ge(peak, limit));
  }

  static HWY_INLINE bool all_positive(const Group<T>& x) {
    auto least = x[0];
    HALP_EACH(if (r > 0) least = hn::Min(least, x[r]));
    return hn::AllFalse(Tag<T>(), hn::Eq(least, hn::Zero(Tag<T>())));
  }

  static HWY_INLINE Vec<T> whole(Vec<T> steps) {
    const auto half = splat<T>(0.5);
    if constexpr (Mode == Rounding::near) return hn::Round(steps);
    if constexpr (Mode == Rounding::zero) return hn::Trunc(steps);
    if constexpr (Mode == Rounding::up) return hn::Ceil(steps);
    if constexpr (Mode == Rounding::down) return hn::Floor(steps);
    if constexpr (Mode == Rounding::away) {
      const auto halves = hn::Trunc(hn::Add(steps, steps));
      return hn::Trunc(hn::MulAdd(halves, half, hn::CopySignToAbs(half, steps)));
    }
    return hn::Add(hn::Floor(hn::Mul(steps, half)), hn::Ceil(hn::Mul(steps, half)));
  }

  /// Rounds the numbers of which `x` is the first rounding. With `Exact` the two are equal.
  template <bool Exact>
  HWY_INLINE void settle(Group<T>& x, const Parts& parts, const Draws& draws) const {
    Group<T> foot;
    HALP_EACH(foot[r] = hn::And(x[r], splat<T>(HUGE_VAL)));
    if (HWY_LIKELY(all_below(foot, calm_) && quickly<Exact>(x, foot, draws))) return;

    HALP_EACH(foot[r] = hn::Min(foot[r], highest_));
    const Group<T> binade = binades(x, foot);
    Group<T> y;
    if constexpr (stochastic) {
      HALP_EACH(y[r] = carefully(x[r], parts, r, inverse_step(binade[r]), draw(draws, r)));
    } else {
      HALP_EACH(y[r] = whole(hn::Mul(x[r], inverse_step(binade[r]))));
    }
    to_values(y, binade);
    HALP_EACH(y[r] = hn::IfThenElse(hn::Gt(y[r], max_), above_, y[r]));
    HALP_EACH(y[r] = hn::IfThenElse(hn::Lt(y[r], min_), below_, y[r]));
    if constexpr (directed || Mode == Rounding::odd) {
      HALP_EACH(y[r] = hn::IfThenElse(hn::Eq(hn::Abs(x[r]), infinity_),
                                      hn::Mul(x[r], infinity_factor_), y[r]));
    }
    HALP_EACH(x[r] = y[r]);
  }

  /// Rounds values that cannot overflow, unless one is so near its random threshold that the bits
  /// which the first rounding dropped might count. For fp16 that is one in 4096.
  template <bool Exact>
  HWY_INLINE bool quickly(Group<T>& x, const Group<T>& foot, const Draws& draws) const {
    const Group<T> binade = binades(x, foot);
    Group<T> y;
    if constexpr (stochastic) {
      Group<T> rest;
      HALP_EACH(rest[r] = hn::Sub(draw(draws, r), splat<T>(1)));
      HALP_EACH(rest[r] = hn::MulAdd(x[r], inverse_step(binade[r]), rest[r]));
      HALP_EACH(y[r] = hn::Trunc(rest[r]));
      HALP_EACH(rest[r] = hn::Sub(rest[r], y[r]));
      // In variant C a rest of zero may be a tie.
      if (Mode == Grid::variant_c && !all_positive(rest)) return false;
      if (!Exact && long_draws_ && !all_below(rest, doubt_)) return false;
    } else {
      HALP_EACH(y[r] = hn::Mul(x[r], inverse_step(binade[r])));
      HALP_EACH(y[r] = whole(y[r]));
    }
    to_values(y, binade);
    HALP_EACH(x[r] = y[r]);
    return true;
  }

  /// The powers of two from which the steps follow, given the foot of each value's binade. In
  /// stochastic modes they take the values' signs, so that counts of steps are positive.
  HWY_INLINE Group<T> binades(const Group<T>& x, Group<T> foot) const {
    if (HWY_UNLIKELY(gap_)) {
      HALP_EACH(foot[r] = hn::IfThenElse(hn::Lt(foot[r], lowest_), gap_binade_, foot[r]));
    } else {
      HALP_EACH(foot[r] = greater(foot[r], lowest_));
    }
    if constexpr (stochastic) HALP_EACH(foot[r] = hn::CopySignToAbs(foot[r], x[r]));
    return foot;
  }

  HWY_INLINE Vec<T> inverse_step(Vec<T> binade) const { return subtract_bits(to_inverse_, binade); }

  /// Turns whole counts of steps into values.
  HWY_INLINE void to_values(Group<T>& y, const Group<T>& binade) const {
    HALP_EACH(y[r] = hn::Mul(y[r], subtract_bits(binade[r], to_step_)));
    if (HWY_UNLIKELY(gap_)) {
      HALP_EACH(y[r] = hn::IfThenElse(hn::Lt(hn::Abs(y[r]), flush_below_),
                                      hn::And(y[r], hn::SignBit(Tag<T>())), y[r]));
    }
  }

  /// 1 plus the random fraction of row `r`, by the steps of TermBits::word.
  HWY_INLINE Vec<T> draw(const Draws& draws, std::size_t r) const {
    const hn::Rebind<std::uint32_t, Tag<T>> d;
    const auto key = hn::Load(d, draws.keys + r * draws.stride);
    const auto word =
        hn::Add(hn::Mul(key, hn::Set(d, draws.bits.multiplier)), hn::Set(d, draws.bits.addend));
    Vec<T> bits;
    if constexpr (sizeof(T) == 4) {
      bits = hn::BitCast(Tag<T>(), hn::ShiftRight<32 - point>(word));
    } else {
      const hn::RebindToUnsigned<Tag<T>> wide;
      bits = hn::BitCast(Tag<T>(), hn::ShiftLeft<point - 32>(hn::PromoteTo(wide, word)));
    }
    return hn::OrAnd(random_base_, bits, random_mask_);
  }

  /// The count of steps to which row `r` rounds at random, from all of its bits.
  HWY_INLINE Vec<T> carefully(Vec<T> x, const Parts& parts, std::size_t r, Vec<T> inverse,
                              Vec<T> random) const {
    const auto steps = hn::Trunc(hn::Mul(x, inverse));
    if constexpr (sizeof(T) == 4) {
      if (long_terms_) {
        return at_random_in_doubles<T, Mode>(steps, parts.c[r], parts.a[r], parts.b, inverse,
                                             random, random_bits_);
      }
    }
    const auto p = hn::Mul(hn::Mul(parts.a[r], parts.b), inverse);
    return at_random<T, Mode>(steps, hn::Mul(parts.c[r], inverse), p, random, random_bits_);
  }

  bool gap_;
  bool long_terms_;
  // Whether a random threshold can lie between two values of the carrier.
  bool long_draws_;
  // Whether a sum of two values that the carrier cannot hold lies close to the greater of them.
  bool far_from_ties_;
  int random_bits_;
  Vec<T> lowest_, highest_, gap_binade_, flush_below_, to_step_, to_inverse_;
  Vec<T> calm_, max_, above_, min_, below_, infinity_, infinity_factor_;
  Vec<T> doubt_;  // A first rounding may have kept a fraction of this much from reaching 1.
  Vec<T> random_mask_, random_base_;
};

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
