// SIMD twins of detail::sum_in_steps, for the terms that grid_for accepts.
//
// A sum is first rounded to the carrier in a way that cannot change the result, and then to the
// format by counting steps: whole(x / step) · step. The first rounding is the hardware's:
//
//   zero, up, down    in the same direction, since every value of the format is one of the carrier.
//   near, away, odd   both up and down, keeping whichever is odd. A number that has been rounded to
//                     odd rounds to two bits fewer as the exact one does.
//   stoc              toward zero. In the rare case that the dropped bits count, they are found
//   anew.
//
// So these kernels run with the processor's rounding mode changed, and every other operation in
// them is exact. The file is compiled with -frounding-math.
#include "cpu/sum_kernels.hpp"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <utility>

// The compiler must assume the worst of a kernel, so that nothing in it moves past a change of
// rounding mode. GCC 12 would also take some kernels to have no effect, and drop the calls.
#undef HALP_OPAQUE
#if __has_attribute(noipa)
#define HALP_OPAQUE __attribute__((noipa))
#else
#define HALP_OPAQUE __attribute__((noinline))
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/sum_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// The portable fallback's Round is wrong just below a half, and it would gain little.
constexpr bool vectorised = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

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
using Group = std::array<Vec<T>, together>;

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
        far_from_ties_(Mode != Rounding::odd && 2 * grid.mantissa_bits + 3 <= point),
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
        random_last_(pattern<T>(1ULL << (point - grid.random_bits))),
        random_base_(splat<T>(1 + (grid.random_half ? detail::pow2(-1 - grid.random_bits) : 0))) {}

  /// Rounds `x`.
  HWY_INLINE void round(Group<T>& x, const Draws& draws) const {
    Group<T> zeros;
    HALP_EACH(zeros[r] = hn::Zero(Tag<T>()));
    settle<true>(x, zeros, Group<T>(x), draws);
  }

  /// Adds a·b to `sums`, and rounds once.
  HWY_INLINE void add_products(Group<T>& sums, const Group<T>& a, Vec<T> b,
                               const Draws& draws) const {
    const Group<T> c = sums;
    Group<T> products;
    HALP_EACH(products[r] = hn::Mul(a[r], b));
    HALP_EACH(sums[r] = hn::MulAdd(a[r], b, c[r]));
    // Not NegMulSub, which on Arm negates after rounding.
    if constexpr (via_odd) HALP_EACH(sums[r] = to_odd(sums[r], hn::MulSub(a[r], hn::Neg(b), c[r])));
    settle<false>(sums, c, products, draws);
  }

  /// Adds `terms` to `sums`, and rounds once. With `on_grid`, they are values of the format.
  HWY_INLINE void add(Group<T>& sums, const Group<T>& terms, bool on_grid,
                      const Draws& draws) const {
    const Group<T> c = sums;
    HALP_EACH(sums[r] = hn::Add(c[r], terms[r]));
    if (via_odd && !(on_grid && far_from_ties_)) {
      HALP_EACH(sums[r] = to_odd(sums[r], hn::Sub(hn::Neg(c[r]), terms[r])));
    }
    settle<false>(sums, c, terms, draws);
  }

 private:
  static HWY_INLINE Vec<T> exponent(int field) {
    return pattern<T>(static_cast<std::uint64_t>(field) << point);
  }
  /// Whether `x` has the one bit that is set in `bit`.
  static HWY_INLINE auto has_bit(Vec<T> x, Vec<T> bit) {
    const hn::RebindToUnsigned<Tag<T>> d;
    return hn::RebindMask(Tag<T>(), hn::TestBit(hn::BitCast(d, x), hn::BitCast(d, bit)));
  }

  /// The odd one of a number's two roundings, or the number if it is exact.
  static HWY_INLINE Vec<T> to_odd(Vec<T> ceiling, Vec<T> negated_floor) {
    return hn::IfThenElse(has_bit(negated_floor, pattern<T>(1)), hn::Neg(negated_floor), ceiling);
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

  /// Rounds c + p, of which `x` is the first rounding. With `Exact` the two are equal.
  template <bool Exact>
  HWY_INLINE void settle(Group<T>& x, const Group<T>& c, const Group<T>& p,
                         const Draws& draws) const {
    Group<T> foot;
    HALP_EACH(foot[r] = hn::And(x[r], splat<T>(HUGE_VAL)));
    if (HWY_LIKELY(all_below(foot, calm_) && quickly<Exact>(x, foot, draws))) return;

    HALP_EACH(foot[r] = hn::Min(foot[r], highest_));
    const Group<T> binade = binades(x, foot);
    Group<T> y;
    if constexpr (stochastic) {
      HALP_EACH(y[r] = at_random(x[r], c[r], p[r], inverse_step(binade[r]), draw(draws, r)));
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
      if constexpr (Mode == Grid::variant_c) {
        HALP_EACH(rest[r] = hn::IfThenElse(hn::Eq(rest[r], hn::Zero(Tag<T>())), doubt_, rest[r]));
      }
      if ((!Exact || Mode == Grid::variant_c) && !all_below(rest, doubt_)) return false;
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

  /// The whole steps in c + p, and one more if the rest and the random fraction reach 1.
  HWY_INLINE Vec<T> at_random(Vec<T> x, Vec<T> c, Vec<T> p, Vec<T> inverse, Vec<T> random) const {
    const auto steps = hn::Trunc(hn::Mul(x, inverse));
    // The greater term less the whole steps is exact, as in Dekker's Fast2Sum. Cutting the rest
    // toward zero cannot take it past the threshold, which is a value of the carrier.
    const auto u = hn::Sub(hn::Max(hn::Mul(c, inverse), hn::Mul(p, inverse)), steps);
    const auto v = hn::Min(hn::Mul(c, inverse), hn::Mul(p, inverse));
    const auto rest = hn::Add(u, v);
    const auto threshold = hn::Sub(splat<T>(2), random);
    auto outward = hn::Ge(rest, threshold);
    if constexpr (Mode == Grid::variant_c) {
      const auto exact = hn::And(hn::Eq(hn::Sub(rest, u), v), hn::Eq(hn::Sub(rest, v), u));
      const auto tie = hn::And(exact, hn::Eq(rest, threshold));
      outward = hn::AndNot(hn::And(tie, has_bit(random, random_last_)), outward);
    }
    return hn::IfThenElse(outward, hn::Add(steps, splat<T>(1)), steps);
  }

  bool gap_;
  // Whether a sum of two values that the carrier cannot hold lies close to the greater of them.
  bool far_from_ties_;
  Vec<T> lowest_, highest_, gap_binade_, flush_below_, to_step_, to_inverse_;
  Vec<T> calm_, max_, above_, min_, below_, infinity_, infinity_factor_;
  Vec<T> doubt_;  // A first rounding may have kept a fraction of this much from reaching 1.
  Vec<T> random_mask_, random_last_, random_base_;
};

template <class T, Rounding Mode, bool Fused>
HALP_OPAQUE void add_terms_in(SumTile<T>& tile, const Steps& steps) {
  constexpr std::size_t stride = SumTile<T>::max_columns;
  constexpr std::size_t a_stride = SumTile<T>::a_stride;
  const Tag<T> d;
  const Rounder<T, Mode> rounder(steps.grid);
  const std::size_t rows = tile.rows;
  const std::size_t columns = tile.columns;
  for (std::size_t p = steps.terms.begin; p < steps.terms.end; ++p) {
    const auto product_bits = TermBits::of(steps.random, steps.offset + p, TermBits::Use::product);
    const auto sum_bits = TermBits::of(steps.random, steps.offset + p, TermBits::Use::sum);
    for (std::size_t i = 0; i < rows; i += together) {
      Group<T> a;
      HALP_EACH(a[r] = hn::Set(d, tile.a[(i + r) * a_stride + p]));
      for (std::size_t j = 0; j < columns; j += lanes<T>) {
        const std::size_t first = i * stride + j;
        const auto b = hn::Load(d, &tile.b[p * stride + j]);
        Group<T> sums, products;
        HALP_EACH(sums[r] = hn::Load(d, &tile.sums[first + r * stride]));
        if constexpr (Fused) {
          rounder.add_products(sums, a, b, {sum_bits, &tile.keys[first], stride});
        } else {
          HALP_EACH(products[r] = hn::Mul(a[r], b));
          rounder.round(products, {product_bits, &tile.keys[first], stride});
          rounder.add(sums, products, true, {sum_bits, &tile.keys[first], stride});
        }
        HALP_EACH(hn::Store(sums[r], d, &tile.sums[first + r * stride]));
      }
    }
  }
}

template <class T>
HWY_INLINE Vec<double> load_widened(const T* from) {
  if constexpr (sizeof(T) == 8) {
    return hn::Load(Tag<double>(), from);
  } else {
    return hn::PromoteTo(Tag<double>(), hn::Load(hn::Rebind<T, Tag<double>>(), from));
  }
}

template <class T, Rounding Mode>
HALP_OPAQUE void add_chunk_in(SumTile<T>& tile, const Grid& inner, const Grid& outer,
                              TermBits bits) {
  constexpr std::size_t stride = SumTile<T>::max_columns;
  const Tag<double> d;
  const Rounder<double, Mode> rounder(outer);
  const auto unsigned_zero = hn::Set(d, inner.negative_zero ? std::nan("") : 0);
  for (std::size_t i = 0; i < tile.rows; i += together) {
    for (std::size_t first = i * stride; first < i * stride + tile.columns;
         first += lanes<double>) {
      Group<double> terms, totals;
      HALP_EACH(terms[r] = load_widened(&tile.sums[first + r * stride]));
      HALP_EACH(terms[r] = hn::IfThenZeroElse(hn::Eq(terms[r], unsigned_zero), terms[r]));
      HALP_EACH(totals[r] = hn::Load(d, &tile.totals[first + r * stride]));
      rounder.add(totals, terms, false, {bits, &tile.keys[first], stride});
      HALP_EACH(hn::Store(totals[r], d, &tile.totals[first + r * stride]));
    }
  }
}

#undef HALP_EACH
#undef HALP_LAMBDA

template <Rounding Mode, class Run>
HWY_INLINE void run_in(const Run& run, int direction) {
  const int before = std::fegetround();
  std::fesetround(direction);
  if constexpr (vectorised) run(std::integral_constant<Rounding, Mode>());
  std::fesetround(before);
}

/// Calls `run` with a grid's mode as a constant, and the processor rounding as that mode needs.
template <class Run>
HWY_INLINE void with_mode(const Grid& grid, const Run& run) {
  switch (grid.mode) {
    case Rounding::near: return run_in<Rounding::near>(run, FE_UPWARD);
    case Rounding::away: return run_in<Rounding::away>(run, FE_UPWARD);
    case Rounding::odd: return run_in<Rounding::odd>(run, FE_UPWARD);
    case Rounding::up: return run_in<Rounding::up>(run, FE_UPWARD);
    case Rounding::down: return run_in<Rounding::down>(run, FE_DOWNWARD);
    case Rounding::zero: return run_in<Rounding::zero>(run, FE_TOWARDZERO);
    case Rounding::stoc: return run_in<Rounding::stoc>(run, FE_TOWARDZERO);
  }
  run_in<Grid::variant_c>(run, FE_TOWARDZERO);
}

template <class T>
void add_any_terms(SumTile<T>& tile, const Steps& steps) {
  with_mode(steps.grid, [&](auto mode) {
    (steps.fused ? add_terms_in<T, mode, true> : add_terms_in<T, mode, false>)(tile, steps);
  });
}

/// A plain loop, which the compiler vectorises.
template <class T>
Extent measure_array(const T* elements, std::size_t size) {
  constexpr int point = fraction_bits<T>;
  constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  constexpr auto infinity = std::bit_cast<Bits<T>>(std::numeric_limits<T>::infinity());
  Bits<T> before_least = infinity;
  Bits<T> greatest = 0;
  Bits<T> any = Bits<T>{1} << point;
  for (std::size_t i = 0; i < size; ++i) {
    const auto all = std::bit_cast<Bits<T>>(std::abs(elements[i]));
    const Bits<T> bits = all < infinity ? all : 0;
    before_least = std::min<Bits<T>>(before_least, bits - 1);  // Zero wraps round.
    greatest = std::max(greatest, bits);
    any |= bits;
  }
  if (greatest == 0) return {};
  const int digits = point + 1 - std::countr_zero(any);
  return {digits, static_cast<int>((before_least + 1) >> point) - bias - digits + 1,
          static_cast<int>(greatest >> point) - bias + 1};
}

}  // namespace

bool is_vectorised() { return vectorised; }
bool is_fused() { return HWY_NATIVE_FMA != 0; }

Extent measure_elements(Elements elements, std::size_t size) {
  return elements.wide ? measure_array(static_cast<const double*>(elements.first), size)
                       : measure_array(static_cast<const float*>(elements.first), size);
}

void add_float_terms(SumTile<float>& tile, const Steps& steps) { add_any_terms(tile, steps); }
void add_double_terms(SumTile<double>& tile, const Steps& steps) { add_any_terms(tile, steps); }
void add_float_chunk(SumTile<float>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  with_mode(outer, [&](auto mode) { add_chunk_in<float, mode>(tile, inner, outer, bits); });
}
void add_double_chunk(SumTile<double>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  with_mode(outer, [&](auto mode) { add_chunk_in<double, mode>(tile, inner, outer, bits); });
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(is_vectorised);
HWY_EXPORT(is_fused);
HWY_EXPORT(measure_elements);
HWY_EXPORT(add_float_terms);
HWY_EXPORT(add_double_terms);
HWY_EXPORT(add_float_chunk);
HWY_EXPORT(add_double_chunk);

bool has_sum_kernels() { return HWY_DYNAMIC_DISPATCH(is_vectorised)(); }
bool sum_kernels_fuse() { return HWY_DYNAMIC_DISPATCH(is_fused)(); }

Extent measure(Elements elements, std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(measure_elements)(elements, size);
}
void add_terms(SumTile<float>& tile, const Steps& steps) {
  HWY_DYNAMIC_DISPATCH(add_float_terms)(tile, steps);
}
void add_terms(SumTile<double>& tile, const Steps& steps) {
  HWY_DYNAMIC_DISPATCH(add_double_terms)(tile, steps);
}
void add_chunk(SumTile<float>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  HWY_DYNAMIC_DISPATCH(add_float_chunk)(tile, inner, outer, bits);
}
void add_chunk(SumTile<double>& tile, const Grid& inner, const Grid& outer, TermBits bits) {
  HWY_DYNAMIC_DISPATCH(add_double_chunk)(tile, inner, outer, bits);
}

}  // namespace halp::cpu
#endif
