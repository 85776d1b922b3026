// Arrays in block formats. Whatever the layout, a strip of elements is first given the greatest
// magnitude of each one's block, and a kernel that knows nothing of layouts then rounds it.
#include "halp/emu/block_array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"
#include "halp/emu/quantize_array.hpp"
#include "round_kernels.hpp"

namespace halp {
namespace {

/// The elements of a strip. With their maxima and results they stay in the L1 cache.
constexpr std::size_t strip_size = 1024;

/// Calls `visit(first, count, largest)` for strips that together cover an array. Every element of a
/// block has been read before any of them is visited, so the visitor may overwrite its strip.
template <class T, class Visit>
class Walk {
 public:
  Walk(const T* in, const Format& format, const Visit& visit)
      : in_(in), block_(static_cast<std::size_t>(format.blocks.size)), visit_(visit) {}

  void over(const BlockLayout& layout) {
    if (layout.size() == 0) return;
    const auto [outer, length, inner] = layout;
    if (inner == 1 && length <= strip_size) return short_rows(outer, length);
    for (std::size_t line = 0; line < outer; ++line) {
      if (inner == 1 && block_ <= strip_size) {
        long_row(line * length, length);
        continue;
      }
      for (std::size_t start = 0; start < length; start += block_) {
        columns((line * length + start) * inner, std::min(block_, length - start), inner);
      }
    }
  }

 private:
  void rows(std::size_t first, std::size_t count, std::size_t length) {
    detail::row_maxima(in_ + first, largest_.data(), count, length, block_);
    visit_(first, count * length, largest_.data());
  }

  void short_rows(std::size_t count, std::size_t length) {
    const std::size_t step = strip_size / length;
    for (std::size_t row = 0; row < count; row += step) {
      rows(row * length, std::min(step, count - row), length);
    }
  }

  void long_row(std::size_t first, std::size_t length) {
    const std::size_t step = strip_size / block_ * block_;
    for (std::size_t done = 0; done < length; done += step) {
      rows(first + done, 1, std::min(step, length - done));
    }
  }

  /// `count` rows of `width` elements, in which each column is a block.
  void columns(std::size_t first, std::size_t count, std::size_t width) {
    for (std::size_t column = 0; column < width; column += strip_size) {
      const std::size_t part = std::min(strip_size, width - column);
      detail::column_maxima(in_ + first + column, largest_.data(), count, part, width);
      // Narrow rows follow each other in memory, so several make one strip.
      const std::size_t step = part == width ? std::min(strip_size / width, count) : 1;
      for (std::size_t row = 1; row < step; ++row) {
        std::copy_n(largest_.data(), part, largest_.data() + row * part);
      }
      for (std::size_t row = 0; row < count; row += step) {
        visit_(first + row * width + column, std::min(step, count - row) * part, largest_.data());
      }
    }
  }

  alignas(64) std::array<T, strip_size + detail::maxima_slack> largest_;
  const T* in_;
  std::size_t block_;
  const Visit& visit_;
};

template <class T>
void round_strip(const T* in, T* out, std::size_t size, const Format& format, Rounding mode,
                 const RandomBits& random, const detail::BlockJob<T>& blocks) {
  detail::for_each_segment(
      size, format, mode, random,
      [&](std::size_t done, std::size_t count, const detail::RoundJob& job) {
        detail::step_kernel(in + done, out + done, count, job,
                            {blocks.largest + done, blocks.factor, blocks.unscaled, blocks.ahead});
      });
}

template <class T>
double factor_of(std::span<const T> in, const Format& format) {
  return format.blocks.scale == BlockScale::e4m3 ? tensor_factor(largest_finite(in), format) : 1;
}

void require_factor(double factor, const Format& format) {
  const bool has_one = format.blocks.scale == BlockScale::e4m3;
  if (has_one ? factor > 0 && factor == round(factor, formats::fp32.saturating()) : factor == 1) {
    return;
  }
  throw InputError(fmt::format("the tensor factor of {} must be {}, not {}", format_name(format),
                               has_one ? "a positive fp32 number" : "1", factor));
}

template <class T>
void round_values(std::span<const T> in, std::span<T> out, const BlockLayout& layout,
                  const Format& format, Rounding mode, const RandomBits& random,
                  std::optional<double> given) {
  const DefaultFloatEnvironment environment;
  detail::require_filled(layout, in.size());
  detail::require_filled(layout, out.size());
  if (!format.blocks) return round(in, out, format, mode, random);
  require_valid(format);
  if (given) require_factor(*given, format);
  const double factor = given ? *given : factor_of(in, format);
  const RandomStream stream = given_or_fresh(random.stream, is_stochastic(mode));
  if (format.blocks.dialect != Dialect::exact) {
    return quantize(
        {.quantizer = {format, mode},
         .layout = TileLayout::along(layout, static_cast<std::size_t>(format.blocks.size)),
         .in = in.data(),
         .out = out.data(),
         .wide = std::is_same_v<T, double>,
         .factor = factor,
         .random = stream,
         .first = random.first});
  }
  const auto visit = [&](std::size_t first, std::size_t count, const T* largest) {
    // Or else memory would idle while a strip is rounded, and the core while the next is read.
    const T* ahead = in.data() + std::min(first + 2 * count, in.size() - count);
    round_strip(in.data() + first, out.data() + first, count, format, mode,
                {stream, random.first + first}, {largest, factor, false, ahead});
  };
  Walk(in.data(), format, visit).over(layout);
}

void require_scales(std::size_t scales, const BlockLayout& layout, const Format& format) {
  detail::require_blocks(format);
  if (scales != layout.block_count(format)) {
    throw InputError(fmt::format("there are {} blocks, but the array of scales has {} elements",
                                 layout.block_count(format), scales));
  }
}

}  // namespace

void detail::require_filled(const BlockLayout& layout, std::size_t size) {
  std::size_t product = 0;
  if (__builtin_mul_overflow(layout.outer, layout.length, &product) ||
      __builtin_mul_overflow(product, layout.inner, &product) || product != size) {
    throw InputError(fmt::format("an array of {} elements does not fill the layout [{}, {}, {}]",
                                 size, layout.outer, layout.length, layout.inner));
  }
}

void detail::require_blocks(const Format& format) {
  require_valid(format);
  if (!format.blocks) {
    throw InputError(fmt::format("{} has no blocks: a format such as mxfp4 or {}:block=32 has",
                                 format_name(format), format_spec(format)));
  }
}

double largest_finite(std::span<const float> values) {
  const DefaultFloatEnvironment environment;
  return detail::finite_maximum(values.data(), values.size());
}

double largest_finite(std::span<const double> values) {
  const DefaultFloatEnvironment environment;
  return detail::finite_maximum(values.data(), values.size());
}

void round(std::span<const float> in, std::span<float> out, const BlockLayout& layout,
           const Format& format, Rounding mode, const RandomBits& random,
           std::optional<double> factor) {
  round_values(in, out, layout, format, mode, random, factor);
}

void round(std::span<const double> in, std::span<double> out, const BlockLayout& layout,
           const Format& format, Rounding mode, const RandomBits& random,
           std::optional<double> factor) {
  round_values(in, out, layout, format, mode, random, factor);
}

template <class T, class Code>
double encode_blocks(std::span<const T> in, std::span<Code> codes, std::span<std::uint8_t> scales,
                     const BlockLayout& layout, const Format& format, Rounding mode,
                     const RandomBits& random) {
  const DefaultFloatEnvironment environment;
  detail::require_filled(layout, in.size());
  detail::require_filled(layout, codes.size());
  require_scales(scales.size(), layout, format);
  const double factor = factor_of(in, format);
  std::array<double, strip_size> elements;
  std::array<double, strip_size> maxima;
  const RandomStream stream = given_or_fresh(random.stream, is_stochastic(mode));
  const auto visit = [&](std::size_t first, std::size_t count, const T* largest) {
    std::copy_n(in.data() + first, count, elements.begin());
    std::copy_n(largest, count, maxima.begin());
    round_strip(elements.data(), elements.data(), count, format, mode,
                {stream, random.first + first}, {maxima.data(), factor, true});
    encode(std::span<const double>(elements.data(), count), codes.subspan(first, count),
           format.element());
  };
  Walk(in.data(), format, visit).over(layout);
  for (std::size_t number = 0; number < scales.size(); ++number) {
    const auto [first, count] = layout.block(number, format);
    T largest = 0;
    detail::column_maxima(in.data() + first, &largest, count, 1, layout.inner);
    scales[number] = block_scale_code(largest, format, factor);
  }
  return factor;
}

template <class T, class Code>
void decode_blocks(std::span<const Code> codes, std::span<const std::uint8_t> scales, double factor,
                   std::span<T> out, const BlockLayout& layout, const Format& format) {
  const DefaultFloatEnvironment environment;
  detail::require_filled(layout, codes.size());
  require_scales(scales.size(), layout, format);
  require_factor(factor, format);
  decode(codes, out, format.element());
  for (std::size_t number = 0; number < scales.size(); ++number) {
    const auto [first, count] = layout.block(number, format);
    const SharedScale scale = decode_scale(scales[number], format, factor);
    for (std::size_t i = 0; i < count; ++i) {
      T& x = out[first + i * layout.inner];
      x = static_cast<T>(scale.times(x));
    }
  }
}

#define HALP_INSTANTIATE_FOR(T, Code)                                                            \
  template double encode_blocks(std::span<const T>, std::span<Code>, std::span<std::uint8_t>,    \
                                const BlockLayout&, const Format&, Rounding, const RandomBits&); \
  template void decode_blocks(std::span<const Code>, std::span<const std::uint8_t>, double,      \
                              std::span<T>, const BlockLayout&, const Format&);
#define HALP_INSTANTIATE(Code) HALP_INSTANTIATE_FOR(float, Code) HALP_INSTANTIATE_FOR(double, Code)
HALP_INSTANTIATE(std::uint8_t)
HALP_INSTANTIATE(std::uint16_t)
HALP_INSTANTIATE(std::uint32_t)
HALP_INSTANTIATE(std::uint64_t)
#undef HALP_INSTANTIATE
#undef HALP_INSTANTIATE_FOR

}  // namespace halp
