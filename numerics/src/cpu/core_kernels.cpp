// The SIMD twin of detail::add_block.
//
// It works in doubles, in which every product of a tensor core's inputs and every sum of aligned
// terms is exact, and through which infinities and NaNs flow by themselves. An exponent is held as
// its power of two, and as 0 for a term that takes no part.
#include <cmath>

#include "cpu/sum_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/core_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "cpu/vector_array-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::CappedTag<double, 8>;
using Vec = hn::Vec<Tag>;
constexpr std::size_t lanes = hn::MaxLanes(Tag());
constexpr std::size_t together = CoreTile::row_multiple;
constexpr std::size_t stride = CoreTile::max_columns;

HWY_INLINE Vec splat(double x) { return hn::Set(Tag(), x); }

/// The foot of a value's binade, at least `lowest`. That of an infinity or a NaN is finite.
HWY_INLINE Vec binade(Vec x, Vec lowest) {
  return hn::Max(hn::Min(hn::And(x, splat(HUGE_VAL)), splat(0x1p300)), lowest);
}

/// The same, but 0 for zero.
HWY_INLINE Vec binade_of_term(Vec x, Vec lowest) {
  return hn::IfThenZeroElse(hn::Eq(x, hn::Zero(Tag())), binade(x, lowest));
}

/// 1/x, for a power of two.
HWY_INLINE Vec inverse(Vec x) {
  const hn::RebindToUnsigned<Tag> d;
  const auto twice_the_bias = hn::Set(d, std::uint64_t{2046} << 52);
  return hn::BitCast(Tag(), hn::Sub(twice_the_bias, hn::BitCast(d, x)));
}

/// The binades of `count` rows of `width` factors.
void find_binades(const double* factors, double* binades, std::size_t count, std::size_t width,
                  std::size_t row_stride, int min_exponent) {
  const auto lowest = splat(detail::pow2(min_exponent));
  for (std::size_t row = 0; row < count * row_stride; row += row_stride) {
    for (std::size_t i = row; i < row + width; i += lanes) {
      hn::Store(binade_of_term(hn::Load(Tag(), factors + i), lowest), Tag(), binades + i);
    }
  }
}

/// Rounds exact sums to a core's output type, beyond whose range they are infinite.
class Output {
 public:
  HWY_INLINE explicit Output(const Format& format)
      : lowest_(splat(format.min_normal())),
        epsilon_(splat(format.epsilon())),
        max_(splat(format.max())) {}

  HWY_INLINE Vec operator()(Vec sum, Rounding mode) const {
    const auto step = hn::Mul(binade(sum, lowest_), epsilon_);
    const auto steps = hn::Mul(sum, inverse(step));
    const auto kept = hn::Mul(mode == Rounding::near ? hn::Round(steps) : hn::Trunc(steps), step);
    return hn::IfThenElse(hn::Gt(hn::Abs(kept), max_), hn::Mul(sum, splat(HUGE_VAL)), kept);
  }

 private:
  Vec lowest_, epsilon_, max_;
};

/// One vector of sums in each of a few rows.
using Group = VectorArray<Vec, together>;

/// The exact sums of a block's aligned terms, from row `i` and column `j`. With `Half` it takes
/// every other pair of the products.
template <bool Half>
HWY_INLINE Group sum_block(const CoreTile& tile, std::size_t i, std::size_t j, Span terms,
                           const Group& c, Vec unit_of_one) {
  const Tag d;
  const auto at = [i](std::size_t r, std::size_t p) { return (i + r) * CoreTile::a_stride + p; };
  const auto next = [](std::size_t p) { return Half ? p + 1 + 2 * (p % 2) : p + 1; };
  Group greatest, to_units, units;
#pragma GCC unroll 4
  for (std::size_t r = 0; r < together; ++r) {
    // Where no term takes part, any exponent will do.
    greatest[r] = hn::Max(binade_of_term(c[r], splat(0x1p-126)), splat(0x1p-512));
  }
  for (std::size_t p = terms.begin; p < terms.end; p = next(p)) {
    const auto b = hn::Load(d, &tile.b_binades[p * stride + j]);
#pragma GCC unroll 4
    for (std::size_t r = 0; r < together; ++r) {
      greatest[r] = hn::Max(greatest[r], hn::Mul(splat(tile.a_binades[at(r, p)]), b));
    }
  }
#pragma GCC unroll 4
  for (std::size_t r = 0; r < together; ++r) {
    to_units[r] = inverse(hn::Mul(greatest[r], unit_of_one));
    // Adding +0 leaves no way to a sum of -0.
    units[r] = hn::Add(hn::Trunc(hn::Mul(c[r], to_units[r])), hn::Zero(d));
  }
  for (std::size_t p = terms.begin; p < terms.end; p = next(p)) {
    const auto b = hn::Load(d, &tile.b[p * stride + j]);
#pragma GCC unroll 4
    for (std::size_t r = 0; r < together; ++r) {
      const auto product = hn::Mul(splat(tile.a[at(r, p)]), b);
      units[r] = hn::Add(units[r], hn::Trunc(hn::Mul(product, to_units[r])));
    }
  }
#pragma GCC unroll 4
  for (std::size_t r = 0; r < together; ++r) units[r] = hn::Mul(units[r], inverse(to_units[r]));
  return units;
}

/// Adds one block to every sum of a tile.
template <bool Split>
void add_block(CoreTile& tile, const AccumulationPlan& plan, Span terms) {
  const Tag d;
  const Output output(plan.format);
  const Rounding mode = plan.core.rounding;
  const auto unit_of_one = splat(detail::pow2(-plan.core.aligned_bits));
  for (std::size_t i = 0; i < tile.rows; i += together) {
    for (std::size_t j = 0; j < tile.columns; j += lanes) {
      double* const sums = &tile.sums[i * stride + j];
      Group group;
      for (std::size_t r = 0; r < together; ++r) {
        group[r] = Split ? hn::Zero(d) : hn::Load(d, sums + r * stride);
      }
      for (std::size_t half = 0; half < (Split ? 2 : 1); ++half) {
        group =
            sum_block<Split>(tile, i, j, {terms.begin + 2 * half, terms.end}, group, unit_of_one);
        for (Vec& sum : group) sum = output(sum, mode);
      }
      for (std::size_t r = 0; r < together; ++r) {
        // A double has so many bits to spare that rounding this sum twice does no harm.
        if (Split)
          group[r] = output(hn::Add(hn::Load(d, sums + r * stride), group[r]), Rounding::near);
        hn::Store(group[r], d, sums + r * stride);
      }
    }
  }
}

}  // namespace

void add_tile_blocks(CoreTile& tile, const AccumulationPlan& plan, Span terms) {
  const TensorCore core = plan.core;
  const std::size_t left = terms.begin / lanes * lanes;
  find_binades(&tile.a[left], &tile.a_binades[left], tile.rows, terms.end - left,
               CoreTile::a_stride, core.a_min_exponent);
  find_binades(&tile.b[terms.begin * stride], &tile.b_binades[terms.begin * stride], terms.size(),
               tile.columns, stride, core.b_min_exponent);
  for (std::size_t p = terms.begin; p < terms.end; p += core.block) {
    const Span block{p, std::min<std::size_t>(p + core.block, terms.end)};
    core.split ? add_block<true>(tile, plan, block) : add_block<false>(tile, plan, block);
  }
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(add_tile_blocks);

void add_blocks(CoreTile& tile, const AccumulationPlan& plan, Span terms) {
  HWY_DYNAMIC_DISPATCH(add_tile_blocks)(tile, plan, terms);
}

}  // namespace halp::cpu
#endif
