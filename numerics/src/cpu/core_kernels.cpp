// The SIMD twin of detail::sum_block.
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
  return hn::Max(hn::Min(hn::And(x, splat(HUGE_VAL)), splat(0x1p128)), lowest);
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

/// A block's exact sum, cut toward zero to a format with a float's range and this epsilon.
HWY_INLINE Vec cut(Vec sum, Vec epsilon) {
  const auto step = hn::Mul(binade(sum, splat(0x1p-126)), epsilon);
  return hn::IfThenElse(hn::Ge(hn::Abs(sum), splat(0x1p128)), hn::Mul(sum, splat(HUGE_VAL)),
                        hn::Mul(hn::Trunc(hn::Mul(sum, inverse(step))), step));
}

/// Adds one block to one vector of sums in each of a few rows, from row `i` and column `j`.
HWY_INLINE void add_block(CoreTile& tile, std::size_t i, std::size_t j, Span terms, Vec unit_of_one,
                          Vec epsilon) {
  const Tag d;
  const auto at = [i](std::size_t r, std::size_t p) { return (i + r) * CoreTile::a_stride + p; };
  double* const sums = &tile.sums[i * stride + j];
  std::array<Vec, together> greatest, to_units, units;
#pragma GCC unroll 4
  for (std::size_t r = 0; r < together; ++r) {
    // Where no term takes part, any exponent will do.
    greatest[r] =
        hn::Max(binade_of_term(hn::Load(d, sums + r * stride), splat(0x1p-126)), splat(0x1p-512));
  }
  for (std::size_t p = terms.begin; p < terms.end; ++p) {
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
    units[r] =
        hn::Add(hn::Trunc(hn::Mul(hn::Load(d, sums + r * stride), to_units[r])), hn::Zero(d));
  }
  for (std::size_t p = terms.begin; p < terms.end; ++p) {
    const auto b = hn::Load(d, &tile.b[p * stride + j]);
#pragma GCC unroll 4
    for (std::size_t r = 0; r < together; ++r) {
      const auto product = hn::Mul(splat(tile.a[at(r, p)]), b);
      units[r] = hn::Add(units[r], hn::Trunc(hn::Mul(product, to_units[r])));
    }
  }
#pragma GCC unroll 4
  for (std::size_t r = 0; r < together; ++r) {
    hn::Store(cut(hn::Mul(units[r], inverse(to_units[r])), epsilon), d, sums + r * stride);
  }
}

}  // namespace

void add_tile_blocks(CoreTile& tile, const AccumulationPlan& plan, std::size_t depth) {
  const TensorCore core = plan.core;
  find_binades(tile.a.data(), tile.a_binades.data(), tile.rows, depth, CoreTile::a_stride,
               core.a_min_exponent);
  find_binades(tile.b.data(), tile.b_binades.data(), depth, tile.columns, stride,
               core.b_min_exponent);
  const auto unit_of_one = splat(detail::pow2(-core.aligned_bits));
  const auto epsilon = splat(plan.format.epsilon());
  for (std::size_t p = 0; p < depth; p += core.block) {
    const Span terms{p, std::min<std::size_t>(p + core.block, depth)};
    for (std::size_t i = 0; i < tile.rows; i += together) {
      for (std::size_t j = 0; j < tile.columns; j += lanes) {
        add_block(tile, i, j, terms, unit_of_one, epsilon);
      }
    }
  }
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(add_tile_blocks);

void add_blocks(CoreTile& tile, const AccumulationPlan& plan, std::size_t depth) {
  HWY_DYNAMIC_DISPATCH(add_tile_blocks)(tile, plan, depth);
}

}  // namespace halp::cpu
#endif
