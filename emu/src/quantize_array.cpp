#include "halp/emu/quantize_array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <mutex>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"
#include "quantize_kernels.hpp"

namespace halp {
namespace {

/// Has the tasks done, each thread's under the default floating-point state.
void share(const ShareOut& share_out, std::size_t count, std::size_t cycles, const Tasks& tasks) {
  if (count == 0) return;
  const auto shielded = [&tasks](std::size_t begin, std::size_t end) {
    const DefaultFloatEnvironment environment;
    tasks(begin, end);
  };
  share_out ? share_out(count, cycles, shielded) : shielded(0, count);
}

/// The layout of one array. Rows that hold whole tiles are joined, which makes strips longer.
TileLayout layout_of_array(TileLayout layout) {
  layout.arrays = 1;
  if (layout.tile_rows > 1 || layout.columns % layout.tile_columns != 0) return layout;
  return {1, 1, 1, layout.size(), 1, layout.tile_columns};
}

void quantize_array(const QuantizeCall& call, std::size_t array, const ShareOut& share_out) {
  const TileLayout layout = layout_of_array(call.layout);
  const std::size_t size = layout.size();
  const auto greatest = [&](Skip skip) {
    const std::size_t offset = array * size * (call.wide ? sizeof(double) : sizeof(float));
    return greatest_magnitude(static_cast<const std::byte*>(call.in) + offset, call.wide, size,
                              skip, share_out);
  };
  detail::ArrayJob job{call, layout, array, call.factor != 0 ? call.factor : 1, 0, 0};
  if (call.needs_factor()) {
    job.factor = tensor_factor(greatest(Skip::nonfinite), call.quantizer.format);
  }
  if (layout.tiles() > 1) {
    // Tall tiles come in narrower pieces, so that threads have enough to share.
    const std::size_t width = detail::quantize_strip / (layout.tile_rows > 128 ? 4 : 1);
    job.piece_tiles = std::max<std::size_t>(width / layout.tile_columns, 1);
  } else if (call.quantizer.scaled()) {
    job.measure = call.measures() ? greatest(Skip::nothing) : call.given[array];
  }
  std::mutex turn;
  share(share_out, job.pieces(), 4 * size, [&](std::size_t begin, std::size_t end) {
    const QuantizeTally tally = detail::quantize_pieces(job, begin, end);
    const std::scoped_lock lock(turn);
    if (call.tally != nullptr) *call.tally += tally;
  });
}

}  // namespace

Quantizer make_quantizer(const Format& format, Rounding rounding, ScaleRule rule) {
  const DefaultFloatEnvironment environment;
  require_valid(format);
  if (rule == ScaleRule::none) return {format, rounding};
  const auto refuse = [&](std::string_view why) {
    throw InputError(fmt::format("{} cannot take the scale '{}': {}", format_name(format),
                                 scale_rule_names.name(rule), why));
  };
  if (format.blocks) refuse("a block format chooses its own scales");
  if (rule == ScaleRule::given) return {format, rounding, rule};
  if (!format.is_signed() || format.max() == 0) refuse("it needs a sign, and a value above zero");
  if (rule != ScaleRule::amax &&
      !(format.fits_in<float>() && format.max() >= 1 && format.max() <= 0x1p32)) {
    refuse("that rule is for formats that fit in a float and end between 1 and 2^32. Use 'amax'");
  }
  return {format.saturating(), rounding, rule};
}

void require_valid(const QuantizeCall& call) {
  const auto& [format, rounding, rule] = call.quantizer;
  const TileLayout& layout = call.layout;
  require_valid(format);
  if (layout.size() == 0) return;
  if (layout.tile_rows - 1 >= layout.rows || layout.tile_columns - 1 >= layout.columns) {
    throw InputError(fmt::format("tiles of {} by {} do not fit a matrix of {} by {}",
                                 layout.tile_rows, layout.tile_columns, layout.rows,
                                 layout.columns));
  }
  if (!call.wide && !format.fits_in<float>()) {
    throw InputError(
        fmt::format("{} has values that no float holds: use doubles", format_name(format)));
  }
  if (rule == ScaleRule::given && call.given == nullptr) throw InputError("no scales were given");
}

void require_valid(const TransformCall& call) {
  const std::size_t size = call.hadamard.size;
  if (size < 2 || size > Hadamard::max_size || !std::has_single_bit(size) ||
      call.layout.length % size != 0) {
    throw InputError(fmt::format(
        "a Hadamard transform takes 2, 4, ... or {} elements at a time, and whole runs of them, "
        "not {} of {}",
        Hadamard::max_size, size, call.layout.length));
  }
}

void quantize(const QuantizeCall& call, const ShareOut& share_out) {
  const DefaultFloatEnvironment environment;
  require_valid(call);
  if (call.layout.size() == 0) return;
  for (std::size_t array = 0; array < call.layout.arrays; ++array) {
    quantize_array(call, array, share_out);
  }
}

void transform(const TransformCall& call, const ShareOut& share_out) {
  require_valid(call);
  const BlockLayout& layout = call.layout;
  if (layout.size() == 0) return;
  share(share_out, layout.outer * layout.length / call.hadamard.size, 2 * layout.size(),
        [&](std::size_t begin, std::size_t end) { detail::transform_slabs(call, begin, end); });
}

double greatest_magnitude(const void* values, bool wide, std::size_t size, Skip skip,
                          const ShareOut& share_out) {
  std::mutex turn;
  double greatest = 0;
  share(share_out, size, size / 4, [&](std::size_t begin, std::size_t end) {
    const double own = detail::greatest_of(values, wide, begin, end, skip);
    const std::scoped_lock lock(turn);
    greatest = greater_magnitude(greatest, own);
  });
  return greatest;
}

}  // namespace halp
