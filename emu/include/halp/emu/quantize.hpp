/// \file
/// Rounding under scales that tiles of an array share: the scalar definitions.
///
/// A *tile* is a rectangle of a matrix, up to the whole of it. Each is rounded in two steps:
///
///     scale = tile_scale(quantizer, the tile's greatest magnitude, factor);
///     result = round_in_block(x, scale, quantizer.format, quantizer.rounding, random);
///
/// As in block.hpp, a tile that holds an infinity or a NaN gets the scale NaN.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include "halp/emu/block.hpp"

namespace halp {

/// How a tile's scale follows from its greatest magnitude a, for elements of up to M.
///
/// All but the first three are other libraries' rules, in which each operation rounds to fp32. They
/// have a multiplier s or a divisor d. lg is log2, rounded to fp32 as well.
enum class ScaleRule : std::uint8_t {
  none,           ///< No scale but a block format's own.
  given,          ///< The caller's.
  amax,           ///< a / M, as a double. Each quotient is rounded once.
  torchao,        ///< s = M / max(a, 1e-12), in fp64 first. An element stands for q / s.
  torchao_pow2,   ///< The same with 2^floor(lg s).
  torchao_block,  ///< That first s, and an element stands for q·(1 / s).
  te,             ///< Transformer Engine's s = M / a, or 1 if a is 0.
  te_pow2,        ///< The same, with the mantissa of s cleared.
  deepgemm,       ///< d = max(a, 1e-4) / M.
  deepgemm_pow2,  ///< The same, raised to a power of two.
  tseng,          ///< s = 3 / 2^(e + 2), where 2^e is MX's scale: three quarters, so nothing clips.
  torch_int,      ///< d = max(a / c, 2^-23), where c is half the format's range: 127.5 in `int8`.
  torchao_int,    ///< The same with 2^-126.
};

/// What an array is rounded to. make_quantizer() checks it.
struct Quantizer {
  Format format = formats::fp32;       ///< Of the elements. It may be a block format.
  Rounding rounding = Rounding::near;  ///< The elements' mode.
  ScaleRule rule = ScaleRule::none;    ///< A block format has ScaleRule::none.

  /// Whether there are scales.
  HALP_HOST_DEVICE constexpr bool scaled() const {
    return rule != ScaleRule::none || static_cast<bool>(format.blocks);
  }
};

namespace detail {

/// ScaleRule::amax. For a directed mode it errs low, or a itself might round to the step below M.
HALP_HOST_DEVICE constexpr double amax_scale(double a, const Quantizer& quantizer) {
  if (a == 0) return 1;
  const bool directed = quantizer.rounding >= Rounding::zero && quantizer.rounding <= Rounding::odd;
  const double scale = divide(a, quantizer.format.max(), Format::make(11, 52).saturating(),
                              directed ? Rounding::zero : Rounding::near);
  return scale > 0 ? scale : pow2(-1074);
}

/// The scale of one of the other libraries' rules.
HALP_HOST_DEVICE constexpr SharedScale library_scale(ScaleRule rule, float a,
                                                     const Format& format) {
  constexpr auto divides = SharedScale::Method::multiply_and_divide;
  const auto m = static_cast<float>(format.max());
  if (rule <= ScaleRule::torchao_block) {
    auto s = static_cast<float>(format.max() / std::max<double>(a, 1e-12));
    if (rule == ScaleRule::torchao_pow2) s = float_pow2(rounded_log2(capped(s)).floor);
    s = capped(s);
    return {1 / s, s, rule == ScaleRule::torchao_block ? SharedScale::Method::multiply : divides};
  }
  if (rule <= ScaleRule::te_pow2) {
    float s = a == 0 ? 1 : capped(m / a);
    if (rule == ScaleRule::te_pow2) s = float_pow2(exact_log2(s).floor);
    return {1 / s, s};
  }
  if (rule == ScaleRule::tseng) {
    const int e = a == 0 ? -127 : std::max(rounded_log2(a).floor - exact_log2(m).floor, -127);
    const auto s = static_cast<float>(3 * pow2(-e - 2));
    return {1 / s, s, divides};
  }
  float d = std::max(a, 1e-4F) / m;
  if (rule == ScaleRule::deepgemm_pow2) d = float_pow2(exact_log2(d).ceil);
  if (rule >= ScaleRule::torch_int) {
    const auto half_range = static_cast<float>((format.max() - format.lowest()) / 2);
    d = std::max(a / half_range, rule == ScaleRule::torch_int ? 0x1p-23F : 0x1p-126F);
  }
  return {d, 1 / d};
}

}  // namespace detail

/// The scale of a tile. `measure` is its greatest magnitude, or under ScaleRule::given the scale.
/// `factor` is the array's tensor_factor().
HALP_HOST_DEVICE constexpr SharedScale tile_scale(const Quantizer& quantizer, double measure,
                                                  double factor) {
  const auto& [format, rounding, rule] = quantizer;
  if (rule == ScaleRule::none) return format.blocks ? block_scale(measure, format, factor) : 1.0;
  if (rule > ScaleRule::amax) measure = static_cast<float>(measure);
  const bool usable = measure <= std::numeric_limits<double>::max() &&
                      (rule == ScaleRule::given ? measure > 0 : measure >= 0);
  if (!usable) return std::numeric_limits<double>::quiet_NaN();
  if (rule == ScaleRule::given) return measure;
  if (rule == ScaleRule::amax) return detail::amax_scale(measure, quantizer);
  return detail::library_scale(rule, static_cast<float>(measure), format);
}

/// Dense memory seen as [arrays, matrices, rows, columns], with each matrix cut into tiles from its
/// first corner. Each array has a tensor_factor() of its own.
struct TileLayout {
  std::size_t arrays = 1;        ///< The arrays, which share nothing.
  std::size_t matrices = 1;      ///< In each array.
  std::size_t rows = 1;          ///< Of each matrix.
  std::size_t columns = 1;       ///< Of each matrix.
  std::size_t tile_rows = 1;     ///< From 1 to `rows`. The last tiles may have fewer.
  std::size_t tile_columns = 1;  ///< From 1 to `columns`. The last tiles may have fewer.

  /// One array, with tiles of up to `size` elements along a BlockLayout's axis.
  static constexpr TileLayout along(const BlockLayout& blocks, std::size_t size) {
    const std::size_t length = std::max<std::size_t>(std::min(size, blocks.length), 1);
    if (blocks.inner == 1) return {1, 1, blocks.outer, blocks.length, 1, length};
    return {1, blocks.outer, blocks.length, blocks.inner, length, 1};
  }

  /// The elements of one array.
  HALP_INLINE constexpr std::size_t array_size() const { return matrices * rows * columns; }
  /// The elements of all of them.
  HALP_INLINE constexpr std::size_t size() const { return arrays * array_size(); }
  /// The tiles down a matrix.
  HALP_INLINE constexpr std::size_t down() const { return (rows + tile_rows - 1) / tile_rows; }
  /// The tiles across it.
  HALP_INLINE constexpr std::size_t across() const {
    return (columns + tile_columns - 1) / tile_columns;
  }
  /// All the tiles. They are counted as the elements of [arrays, matrices, down(), across()].
  HALP_INLINE constexpr std::size_t tiles() const { return arrays * matrices * down() * across(); }
  /// The tile that holds an element.
  HALP_INLINE constexpr std::size_t tile_of(std::size_t element) const {
    const std::size_t row = element / columns;
    return (row / rows * down() + row % rows / tile_rows) * across() +
           element % columns / tile_columns;
  }

  /// Some rows of a matrix, from one column on. They lie TileLayout::columns apart.
  struct Rectangle {
    std::size_t first;   ///< The index of its first element.
    std::size_t height;  ///< Its rows.
    std::size_t width;   ///< Its columns.
  };
  /// The elements of a tile, and of up to `count - 1` more to its right.
  HALP_INLINE constexpr Rectangle tile(std::size_t number, std::size_t count = 1) const {
    const std::size_t band = number / across();
    const std::size_t row = band % down() * tile_rows;
    const std::size_t column = number % across() * tile_columns;
    return {(band / down() * rows + row) * columns + column, std::min(tile_rows, rows - row),
            std::min(count * tile_columns, columns - column)};
  }
};

/// What rounding has done to some elements. The counts are doubles, so that one array holds it all.
struct QuantizeTally {
  double elements = 0;   ///< All of them.
  double nonfinite = 0;  ///< Those whose results are not finite. They have no part in the sums.
  double signal = 0;     ///< The sum of their squares.
  double error = 0;      ///< The sum of their errors' squares.
  double underflow = 0;  ///< Those that were not zero, and became zero.
  double clipped = 0;    ///< Those that, over their scales, lay outside the format's range.

  /// An fp32 scale may leave the greatest element this far outside, which is no clipping.
  static constexpr double slack = 1 + 0x1p-20;

  /// Counts an element x. `quotient` is x over its scale, and `result` what it became.
  HALP_INLINE constexpr void add(double x, double quotient, double result, const Format& format) {
    const bool finite = result - result == 0 && x - x == 0;
    elements += 1;
    nonfinite += finite ? 0 : 1;
    signal += finite ? x * x : 0;
    error += finite ? (result - x) * (result - x) : 0;
    underflow += x != 0 && result == 0 ? 1 : 0;
    clipped += quotient > slack * format.max() || quotient < slack * format.lowest() ? 1 : 0;
  }
  /// Counts another's elements too.
  HALP_INLINE constexpr QuantizeTally& operator+=(const QuantizeTally& other) {
    elements += other.elements;
    nonfinite += other.nonfinite;
    signal += other.signal;
    error += other.error;
    underflow += other.underflow;
    clipped += other.clipped;
    return *this;
  }
};

/// The rounding of some arrays. Its pointers are all to the host's memory, or all to a GPU's.
struct QuantizeCall {
  Quantizer quantizer{};     ///< From make_quantizer().
  TileLayout layout{};       ///< Its tiles take the place of a block format's blocks.
  const void* in = nullptr;  ///< The values.
  void* out = nullptr;       ///< Their results, as a cast gives them. It is `in`, or apart from it.
  bool wide = false;         ///< Whether those two are doubles rather than floats.
  /// For each tile, the `measure` of tile_scale(). If null, the tiles are measured.
  const double* given = nullptr;
  /// If not null, it gets each tile's scale, and `out` gets the elements rather than their values.
  double* scales = nullptr;
  QuantizeTally* tally = nullptr;  ///< If not null, the elements are counted here.
  double factor = 0;               ///< If not 0, every array's tensor_factor().
  RandomStream random{0};          ///< The bits of a stochastic mode.
  std::uint64_t first = 0;         ///< The index in its stream of each array's first element.
  int side = -1;  ///< For the left (0) or right (1) factors of a stack of products, or else -1.

  /// The stream of one array.
  HALP_HOST_DEVICE constexpr RandomStream stream(std::size_t array) const {
    return side < 0 ? random : random.fork(array).fork(static_cast<std::uint64_t>(side)).fork(0);
  }
  /// Whether each tile's greatest magnitude is needed.
  HALP_HOST_DEVICE constexpr bool measures() const {
    return given == nullptr && quantizer.scaled();
  }
  /// Whether each array's greatest finite magnitude is.
  HALP_HOST_DEVICE constexpr bool needs_factor() const {
    return factor == 0 && quantizer.format.blocks.scale == BlockScale::e4m3;
  }
};

/// Which magnitudes a search for the greatest passes over. Otherwise NaN counts as infinite.
enum class Skip : std::uint8_t { nothing, nan, nonfinite };

}  // namespace halp
