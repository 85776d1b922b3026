// Telling whether values have a block format's structure. Rounding them again would not tell: it
// need not find the scales that they were given.
#include <algorithm>
#include <cmath>
#include <vector>

#include "halp/emu/block_array.hpp"
#include "halp/emu/float_environment.hpp"
#include "round_kernels.hpp"

namespace halp {
namespace {

/// Whether each value is an element times `scale`, or such a product converted to a float.
bool fits_scale(std::span<const double> block, double scale, const Format& format) {
  return std::ranges::all_of(block, [&](double x) {
    const double nearest = round_in_block(x, scale, format);
    return nearest == x || static_cast<float>(nearest) == x;
  });
}

bool fits_some_scale(std::span<const double> block, const Format& format, double factor) {
  if (std::ranges::all_of(block, [](double x) { return std::isnan(x); })) return true;
  double largest = 0;
  for (const double x : block) largest = greater_magnitude(largest, x);
  if (std::isinf(largest)) return false;
  // Two's complement reaches -2·max, nearly, so the scale may be as low as half the usual one.
  const std::uint64_t last = scale_format(format).max_code();
  // BlockScale::ceil may choose twice that.
  const double least = largest / (format.blocks.scale == BlockScale::ceil ? 4 : 2);
  for (std::uint64_t code = block_scale_code(least, format, factor); code <= last; ++code) {
    const double scale = decode_scale(static_cast<std::uint8_t>(code), format, factor).value;
    if (fits_scale(block, scale, format)) return true;
  }
  return false;
}

/// The first block that does not fit this factor, or the number of blocks.
std::size_t count_fitting(std::span<const double> values, const BlockLayout& layout,
                          const Format& format, double factor) {
  std::vector<double> block;
  std::size_t number = 0;
  for (; number < layout.block_count(format); ++number) {
    const auto [first, count] = layout.block(number, format);
    block.resize(count);
    for (std::size_t i = 0; i < count; ++i) block[i] = values[first + i * layout.inner];
    if (!fits_some_scale(block, format, factor)) break;
  }
  return number;
}

/// A quick way to say yes: the least power of two that clips nothing has the finest grid.
bool is_kept_by_rounding(std::span<const double> values, const BlockLayout& layout,
                         const Format& format) {
  if (format.blocks.scale == BlockScale::e4m3) return false;
  std::vector<double> rounded(values.size());
  round(values, rounded, layout, format.element().in_blocks(format.blocks.size, BlockScale::up));
  return std::ranges::equal(values, rounded);
}

/// The factors that could have given an array its greatest value, the likeliest first. That value's
/// element is one of the greatest three, and two roundings to fp32 lie between it and the factor,
/// or in a dialect up to five.
std::vector<double> possible_factors(double largest, const Format& format) {
  if (format.blocks.scale != BlockScale::e4m3) return {1};
  const Format fp32 = formats::fp32.saturating();
  const int reach = format.blocks.dialect == Dialect::exact ? 2 : 5;
  if (format.blocks.dialect == Dialect::te) largest *= scale_format(format).max() * format.max();
  std::vector<double> factors;
  for (std::uint64_t scale = scale_format(format).max_code(); scale > 0; --scale) {
    for (const double element :
         {format.max(), format.magnitude_value(format.max_code() - 1), -format.lowest()}) {
      if (element == 0) continue;
      const auto code = static_cast<std::int64_t>(
          encode(largest / (decode(scale, scale_format(format)) * element), fp32));
      for (int turn = 0; turn <= 2 * reach; ++turn) {
        const int offset = turn % 2 == 0 ? turn / 2 : -(turn + 1) / 2;
        const auto near = static_cast<std::uint64_t>(std::max<std::int64_t>(code + offset, 1));
        factors.push_back(decode(std::min(near, fp32.max_code()), fp32));
      }
    }
  }
  return factors;
}

}  // namespace

std::optional<std::size_t> find_foreign_block(std::span<const double> values,
                                              const BlockLayout& layout, const Format& format) {
  const DefaultFloatEnvironment environment;
  detail::require_blocks(format);
  detail::require_filled(layout, values.size());
  if (is_kept_by_rounding(values, layout, format)) return std::nullopt;
  std::size_t most = 0;
  for (const double factor : possible_factors(largest_finite(values), format)) {
    most = std::max(most, count_fitting(values, layout, format, factor));
    if (most == layout.block_count(format)) return std::nullopt;
  }
  return most;
}

}  // namespace halp
