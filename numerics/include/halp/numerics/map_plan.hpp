/// \file
/// The rules that fix every bit of a MapCall's results, shared by all back ends.
///
/// Inputs are multiplied by their scales into registers, `float` or `double`. The program runs in
/// those. Each result is then divided by its new scale, if it has one, and rounded once.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdlib>

#include "halp/numerics/backend.hpp"

namespace halp {

/// How an input fills the call's shape.
enum class Spread : std::uint8_t {
  full,    ///< It has a number for each element.
  row,     ///< It is one row, the same for all.
  column,  ///< It is one column, the same for all.
  single,  ///< It is one number.
};

/// How `operand` fills `shape`, if it can.
std::optional<Spread> spread_of(const Operand& operand, const Shape& shape);

/// The cutting of a call's elements into tiles and bands, which depends on its shape alone.
///
/// Sums are taken in double, in this order. Within a band, each place of a tile is summed over the
/// tiles in turn. The places are then folded: the second half of the rows, the middle one left out
/// if their number is odd, is added to the first until one row is left, and for a total the same is
/// then done with that row's elements. Last, the bands are added in turn.
struct Tiling {
  /// A dozen registers of this many floats fill most of an L1 cache.
  static constexpr std::size_t tile_target = 512;
  /// A band is the unit of work of a thread. It is long enough to pay for setting up its constants.
  static constexpr std::size_t tiles_per_band = 16;

  /// The tiling of a call.
  explicit Tiling(const MapCall& call);

  std::size_t size;     ///< The elements of the call.
  std::size_t columns;  ///< The length of a row, or 1 if nothing in the call sees rows.
  std::size_t tile;     ///< The elements of a tile: whole rows.
  std::size_t band;     ///< The elements of a band.
  std::size_t bands;    ///< How many bands there are.
};

/// Folds `count` rows of `width` numbers into the first, as Tiling describes.
template <class T>
HALP_INLINE void fold_rows(T* rows, std::size_t count, std::size_t width) {
  for (; count > 1; count -= count / 2) {
    const T* second = rows + (count - count / 2) * width;
    for (std::size_t i = 0; i < count / 2 * width; ++i) rows[i] += second[i];
  }
}

/// Whether a call's formats need `double` registers: `float` ones must hold every operand, and have
/// eight bits to spare for every result that is not itself fp32 rounded to nearest.
bool formats_need_double(const MapCall& call);

/// An input whose scale's exponent lies beyond ± this needs `double` registers, lest its lesser
/// elements leave the range of `float`, or, if the program multiplies, the product of two such.
inline int float_scale_limit(const Program& program) { return program.multiplies() ? 56 : 96; }

/// Whether an input with this scale does.
inline bool scale_needs_double(int scale, const Program& program) {
  return std::abs(scale) > float_scale_limit(program);
}

/// Whether a call runs in `double` registers. `scale_of` gives the exponent of a tensor's scale.
template <class ScaleOf>
bool needs_double(const MapCall& call, const ScaleOf& scale_of) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor* tensor = call.program.reads(i) ? call.inputs[i].tensor : nullptr;
    if (tensor != nullptr && scale_needs_double(scale_of(*tensor), call.program)) return true;
  }
  return formats_need_double(call);
}

/// The bound on the elements of a scaled tensor: the format's, or 2^16 if that is less, so that
/// sums of products are far from overflowing fp32. Fixed point needs its whole range, up to 2^32.
HALP_INLINE constexpr double scaled_top(const Format& format) {
  const double limit = format.is_integer() ? 0x1p32 : 0x1p16;
  return format.max() < limit ? format.max() : limit;
}

/// The least exponent of a scale that brings `largest` within `top`. It is 0 if `largest` is 0 or
/// not finite.
HALP_HOST_DEVICE inline int scale_within(double largest, double top, bool double_registers) {
  if (largest == 0 || !std::isfinite(largest)) return 0;
  int scale = std::ilogb(largest) - std::ilogb(top);
  if (std::ldexp(largest, -scale) > top) ++scale;
  // The scale and its inverse are numbers of the registers, and a product of two is a double.
  const int limit = double_registers ? 500 : 126;
  return scale < -limit ? -limit : (scale > limit ? limit : scale);
}

/// The exponent of the scale for a tensor whose greatest magnitude is `largest`: the least that
/// brings it within scaled_top(). It is 0 for an unscaled tensor, and if `largest` is 0 or not
/// finite.
int choose_scale(double largest, const Precision& precision, bool double_registers);

/// What all the blocks of a tensor share.
struct BlockScales {
  int exponent;   ///< Of the tensor's scale.
  double factor;  ///< The tensor_factor() of its elements, once they are divided by that scale.
};

/// Those of a BlockCall's result, whose greatest finite magnitude is `largest`.
BlockScales choose_block_scales(double largest, const Precision& precision);

/// The scale of a concatenation. `scale_of` gives a part's, or nothing if the part is all zeros.
template <class ScaleOf>
int common_scale(std::span<const Tensor> parts, const ScaleOf& scale_of) {
  std::optional<int> greatest;
  for (const Tensor& part : parts) greatest = std::max(greatest, scale_of(part));
  return greatest.value_or(0);
}

/// What Op::narrow rounds to. A tensor's scale is not known until all of it has been computed, so
/// with scaling or blocks this is the format's precision with the registers' range.
Format narrowing_format(const Precision& precision, bool double_registers);

/// The random bits of the Op::narrow or Op::uniform at this position of the program.
HALP_INLINE RandomStream narrowing_stream(const RandomStream& call, std::size_t instruction) {
  return call.fork(Program::max_results + instruction);
}
/// The same, from the call's site.
inline RandomStream narrowing_stream(const Site& site, std::size_t instruction) {
  return narrowing_stream(site.random, instruction);
}

/// The name by which Backend::take_overflow reports a store.
std::string store_name(const Site& site, const Tensor& tensor);

}  // namespace halp
