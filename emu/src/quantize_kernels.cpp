// The twin of quantize.hpp for arrays: plain loops, which the compiler vectorises for each
// instruction set. A strip is divided by its scales, rounded by array.hpp, and multiplied again.
#include "quantize_kernels.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "ranks.hpp"
#include "round_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "quantize_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

using Method = SharedScale::Method;
constexpr std::size_t strip = quantize_strip;

/// The greatest rank that is at most `limit`.
template <class T>
HWY_INLINE Rank<T> greatest_rank(const T* values, std::size_t size,
                                 Rank<T> limit = std::numeric_limits<Rank<T>>::max()) {
  Rank<T> top = 0;
  for (std::size_t i = 0; i < size; ++i) {
    const Rank<T> rank = rank_of(values[i]);
    top = std::max(top, rank & -static_cast<Rank<T>>(rank <= limit));
  }
  return top;
}

template <class T>
double greatest(const T* values, std::size_t size, Skip skip) {
  const Rank<T> infinity = rank_of(std::numeric_limits<T>::infinity());
  return std::bit_cast<T>(
      skip == Skip::nothing ? greatest_rank(values, size)
                            : greatest_rank(values, size, infinity - (skip == Skip::nan ? 0 : 1)));
}

/// Fills `count` runs of `width` elements, each with a value of its own. It writes whole vectors,
/// and so up to 64 bytes too many.
template <class W>
void spread(const W* values, std::size_t count, std::size_t width, W* out) {
  if (width == 1) return void(std::copy_n(values, count, out));
  const hwy::HWY_NAMESPACE::CappedTag<W, 64 / sizeof(W)> d;
  for (std::size_t t = 0; t < count; ++t) {
    const auto value = hwy::HWY_NAMESPACE::Set(d, values[t]);
    for (std::size_t i = 0; i < width; i += Lanes(d)) StoreU(value, d, out + t * width + i);
  }
}

/// How a strip of W is brought to its elements.
enum class Way : std::uint8_t {
  multiply,  ///< By a library's multiplier, or by the inverse of a power of two.
  divide,  ///< By an exact scale. The quotient is rounded to odd, which keeps its side of any tie.
};

/// Rounds the pieces of an array of T.
template <class T>
class PieceRounder {
 public:
  explicit PieceRounder(const ArrayJob& job)
      : job_(job),
        call_(job.call),
        format_(call_.quantizer.format.element()),
        mode_(call_.quantizer.rounding),
        random_(call_.stream(job.array)),
        in_(static_cast<const T*>(call_.in) + job.array * job.layout.size()),
        out_(static_cast<T*>(call_.out) + job.array * job.layout.size()) {}

  void round(std::size_t piece) {
    const TileLayout& layout = job_.layout;
    std::size_t tile = 0;
    TileLayout::Rectangle place{piece * strip, 1, 0};
    if (job_.piece_tiles == 0) {
      place.width = tile_width_ = std::min(strip, layout.size() - place.first);
    } else {
      const std::size_t across = job_.pieces_across();
      tile = piece / across * layout.across() + piece % across * job_.piece_tiles;
      place = layout.tile(tile, job_.piece_tiles);
      tile_width_ = layout.tile_columns;
    }
    tiles_ = (place.width + tile_width_ - 1) / tile_width_;
    choose_scales(place, job_.array * layout.tiles() + tile, piece == 0 || job_.piece_tiles != 0);

    if (is_library_rule()) return round_rows<float, Way::multiply>(place);
    if (inverses_are_exact()) return round_rows<T, Way::multiply>(place);
    round_rows<double, Way::divide>(place);
  }

  const QuantizeTally& tally() const { return tally_; }

 private:
  /// A strip's numbers, with room for what spread() and padding add.
  template <class W>
  struct alignas(64) Strip : std::array<W, strip + 32> {};

  /// For each element of a strip.
  template <class W>
  struct Work {
    Strip<W> scale, multiplier, quotient, element, value;
  };

  bool is_library_rule() const {
    return call_.quantizer.rule > ScaleRule::amax ||
           call_.quantizer.format.blocks.dialect != Dialect::exact;
  }

  /// Whether multiplying in T does as well as dividing exactly. Under a power of two only a product
  /// that underflows is inexact, and it is far below what these modes can see of these formats.
  bool inverses_are_exact() const {
    if (!call_.quantizer.scaled()) return true;
    if (!(mode_ == Rounding::near || is_stochastic(mode_)) || !format_.is_signed() ||
        format_.min_positive() < 0x1p-90 || format_.max() > 0x1p90) {
      return false;
    }
    bool all = true;
    for (std::size_t t = 0; t < tiles_; ++t) {
      const double scale = values_[t];
      all &=
          std::bit_cast<std::uint64_t>(scale) << 12 == 0 && scale >= 0x1p-127 && scale <= 0x1p127;
    }
    return all;
  }

  void measure(const TileLayout::Rectangle& place) {
    const T* first = in_ + place.first;
    const std::size_t stride = job_.layout.columns;
    if (tiles_ == 1) {
      Rank<T> top = 0;
      for (std::size_t i = 0; i < place.height; ++i) {
        top = std::max(top, greatest_rank(first + i * stride, place.width));
      }
      measures_[0] = std::bit_cast<T>(top);
      return;
    }
    Strip<T> columns;
    if (place.height > 1) {
      std::copy_n(first, place.width, columns.begin());
      for (std::size_t i = 1; i < place.height; ++i) {
        const T* row = first + i * stride;
        for (std::size_t j = 0; j < place.width; ++j) {
          columns[j] = std::bit_cast<T>(std::max(rank_of(columns[j]), rank_of(row[j])));
        }
      }
      first = columns.data();
    }
    Strip<T> largest;
    if (tile_width_ > 1) {
      row_maxima(first, largest.data(), 1, place.width, tile_width_);
      first = largest.data();
    }
    for (std::size_t t = 0; t < tiles_; ++t) measures_[t] = std::abs(first[t * tile_width_]);
  }

  /// `tile` counts among all the call's. The pieces of one tile leave its record to the first.
  void choose_scales(const TileLayout::Rectangle& place, std::size_t tile, bool records) {
    if (job_.piece_tiles == 0 || !call_.quantizer.scaled()) {
      std::fill_n(measures_.begin(), tiles_, job_.measure);
    } else if (call_.measures()) {
      measure(place);
    } else {
      std::copy_n(call_.given + tile, tiles_, measures_.begin());
    }
    if (call_.quantizer.format.blocks.scale == BlockScale::e4m3) {
      set_fp8_scales(call_.quantizer.format, job_.factor);
    } else {
      set_scales(call_.quantizer, job_.factor);
    }
    if (call_.scales == nullptr || !records) return;
    std::copy_n(values_.begin(), tiles_, call_.scales + tile);
  }

  /// With all inlined, what depends on the format alone is found once for the piece.
  // NOLINTNEXTLINE(performance-unnecessary-value-param): no store can alias a copy.
  __attribute__((flatten)) void set_scales(const Quantizer quantizer, double factor) {
    for (std::size_t t = 0, count = tiles_; t < count; ++t) {
      const SharedScale scale = tile_scale(quantizer, measures_[t], factor);
      values_[t] = scale.value;
      multipliers_[t] = scale.multiplier;
      divides_back_ |= scale.method == Method::multiply_and_divide;
    }
  }

  /// The same for BlockScale::e4m3, whose small blocks would spend more time here than anywhere.
  /// step_kernels.cpp says why the exact quotient may be rounded to a double first.
  __attribute__((flatten)) void set_fp8_scales(const Format& format, double factor) {
    const Dialect dialect = format.blocks.dialect;
    const double max = format.max();
    const std::size_t count = tiles_;
    const std::span codes(values_.data(), (count + 31) / 32 * 32);
    std::fill(codes.begin() + count, codes.end(), 0);
    for (std::size_t t = 0; t < count; ++t) {
      codes[t] = dialect == Dialect::exact ? measures_[t] / (max * factor)
                                           : wanted_fp8_scale(dialect, measures_[t], max, factor);
    }
    halp::round(codes, codes, scale_format(format));
    for (std::size_t t = 0; t < count; ++t) {
      const bool exact = dialect == Dialect::exact;
      const SharedScale scale = fp8_scale(dialect, codes[t], max, factor);
      const double measure = exact ? measures_[t] : static_cast<float>(measures_[t]);
      values_[t] = measure < HUGE_VAL ? (exact ? codes[t] * factor : scale.value) : std::nan("");
      multipliers_[t] = scale.multiplier;
    }
  }

  template <class W, Way How>
  void round_rows(const TileLayout::Rectangle& place) {
    Work<W> work;
    const std::size_t width = std::min(place.width, strip);
    const std::size_t run = std::min(tile_width_, width);
    const bool library = is_library_rule();
    // Until they are spread, the tiles' numbers wait in the strips that come last.
    for (std::size_t t = 0; t < tiles_; ++t) {
      const auto scale = static_cast<W>(values_[t]);
      work.element[t] = scale;
      // The scale NaN has no multiplier.
      if (How == Way::multiply)
        work.value[t] = library && scale == scale ? multipliers_[t] : 1 / scale;
    }
    int nans = 0;
    for (std::size_t t = 0; t < tiles_; ++t) nans |= int{work.element[t] != work.element[t]};
    spoilt_ = nans != 0;
    spread(work.element.data(), tiles_, run, work.scale.data());
    if (How == Way::multiply) spread(work.value.data(), tiles_, run, work.multiplier.data());

    // Narrow rows that follow each other in memory make one strip.
    const std::size_t stride = job_.layout.columns;
    const std::size_t step = width == stride ? std::min(strip / width, place.height) : 1;
    for (std::size_t i = 1; i < step; ++i) {
      std::copy_n(work.scale.begin(), width, work.scale.begin() + i * width);
      if (How == Way::multiply) {
        std::copy_n(work.multiplier.begin(), width, work.multiplier.begin() + i * width);
      }
    }
    for (std::size_t i = 0; i < place.height; i += step) {
      const std::size_t length = std::min(step, place.height - i) * place.width;
      for (std::size_t j = 0; j < length; j += strip) {
        const std::size_t first = place.first + i * stride + j;
        const bool goes_down = j + strip >= length && i + step < place.height;
        round_strip<W, How>(work, first, std::min(strip, length - j),
                            goes_down ? place.first + (i + step) * stride : first + strip);
      }
    }
  }

  /// `next` is where the strip after this one is likely to start.
  template <class W, Way How>
  void round_strip(Work<W>& work, std::size_t first, std::size_t size, std::size_t next) {
    const T* const in = in_ + first;
    bool doubts = false;
    if constexpr (How == Way::divide) {
      doubts = divide_to_odd(work, in, size);
    } else {
      for (std::size_t i = 0; i < size; ++i) {
        work.quotient[i] = static_cast<W>(in[i]) * work.multiplier[i];
      }
    }
    // Or else memory would idle while a strip is rounded, and the core while the next is read.
    const std::size_t ahead = std::min(next, job_.layout.size() - size);
    for (std::size_t i = 0; i < size; i += 64 / sizeof(T)) {
      hwy::Prefetch(in_ + ahead + i);
      hwy::Prefetch(out_ + ahead + i);
    }
    // Whole vectors, as the kernels would round a tail one element at a time.
    const std::size_t padded = (size + 31) / 32 * 32;
    std::fill(work.quotient.begin() + size, work.quotient.begin() + padded, 0);
    halp::round(std::span<const W>(work.quotient.data(), padded),
                std::span<W>(work.element.data(), padded), format_, mode_,
                {random_, call_.first + first});
    for (std::size_t i = 0; doubts && i < size; ++i) {
      if (is_sure(in[i], work.quotient[i], work.scale[i]) != 0) continue;
      work.element[i] = static_cast<W>(element_in_block(in[i], work.scale[i], format_, mode_,
                                                        random_.bits(call_.first + first + i)));
    }
    for (std::size_t i = 0; How == Way::multiply && spoilt_ && i < size; ++i) {
      // Which of two NaNs a product keeps would differ between instruction sets.
      if (std::isnan(work.scale[i])) work.element[i] = work.scale[i];
    }
    if (How == Way::multiply && divides_back_) {
      for (std::size_t i = 0; i < size; ++i) work.value[i] = work.element[i] / work.multiplier[i];
    } else {
      for (std::size_t i = 0; i < size; ++i) work.value[i] = work.element[i] * work.scale[i];
    }
    if (call_.tally != nullptr) count(work, in, size);
    const W* const results = call_.scales != nullptr ? work.element.data() : work.value.data();
    T* const out = out_ + first;
    for (std::size_t i = 0; i < size; ++i) out[i] = static_cast<T>(results[i]);
  }

  /// Whether a quotient that was rounded to odd rounds as the exact one does. Its remainder must
  /// not have underflowed, and a double must have room for the format's bits and the random ones.
  /// The result is 1 or 0, as wide as a double so that no vector of them needs narrowing.
  HWY_INLINE std::uint64_t is_sure(double x, double quotient, double scale) const {
    using Flag = std::uint64_t;
    const double q = std::abs(quotient);
    const Flag in_range = Flag{std::abs(x) > 0x1p-900} & Flag{q > 0x1p-900} & Flag{q < 0x1p900};
    return (in_range & Flag{format_.mantissa_bits <= 19}) | (Flag{x == 0} & Flag{scale > 0});
  }

  /// Returns whether any quotient is not sure.
  bool divide_to_odd(Work<double>& work, const T* in, std::size_t size) const {
    std::uint64_t doubts = 0;
    for (std::size_t i = 0; i < size; ++i) {
      const double x = in[i];
      const double nearest = x / work.scale[i];
      const double rest = std::fma(-nearest, work.scale[i], x);
      const auto bits = std::bit_cast<std::uint64_t>(nearest);
      const std::uint64_t sure = is_sure(x, nearest, work.scale[i]);
      // A quotient that is not sure must stay so, and so as it is.
      const std::uint64_t inexact = sure & std::uint64_t{rest != 0};
      const std::uint64_t overshot = (bits ^ std::bit_cast<std::uint64_t>(rest)) >> 63;
      work.quotient[i] = std::bit_cast<double>((bits - (overshot & inexact)) | inexact);
      doubts |= sure ^ 1;
    }
    return doubts != 0;
  }

  /// The twin of QuantizeTally::add. Its sums are in T, unless that has too little range for them.
  template <class W>
  void count(const Work<W>& work, const T* in, std::size_t size) {
    const auto high = static_cast<W>(QuantizeTally::slack * format_.max());
    const auto low = static_cast<W>(QuantizeTally::slack * format_.lowest());
    T signal = 0;
    T error = 0;
    int nonzero = 0;
    int underflow = 0;
    int clipped = 0;
#pragma omp simd reduction(+ : signal, error, nonzero, underflow, clipped)
    for (std::size_t i = 0; i < size; ++i) {
      const auto change = static_cast<T>(work.value[i] - in[i]);
      signal += in[i] * in[i];
      error += change * change;
      nonzero += int{in[i] != 0};
      underflow += int{in[i] != 0} & int{work.value[i] == 0};
      clipped += int{work.quotient[i] > high} | int{work.quotient[i] < low};
    }
    // Above this, an error of one ulp still has a normal square.
    constexpr T least = 0x1p50F * std::numeric_limits<T>::min();
    if (std::isfinite(signal + error) && (signal > least || nonzero == 0)) {
      tally_ += {static_cast<double>(size), 0, signal, error, 1.0 * underflow, 1.0 * clipped};
      return;
    }
    for (std::size_t i = 0; i < size; ++i) {
      tally_.add(in[i], work.quotient[i], work.value[i], format_);
    }
  }

  const ArrayJob& job_;
  const QuantizeCall& call_;
  Format format_;
  Rounding mode_;
  RandomStream random_;
  const T* in_;
  T* out_;
  QuantizeTally tally_;
  bool divides_back_ = false;
  // Of the piece in hand.
  std::size_t tiles_ = 0;
  std::size_t tile_width_ = 1;
  bool spoilt_ = false;  // Whether a scale is NaN.
  std::array<double, strip> measures_;
  alignas(64) std::array<double, strip> values_;
  std::array<float, strip> multipliers_;
};

template <class T>
QuantizeTally round_pieces(const ArrayJob& job, std::size_t begin, std::size_t end) {
  PieceRounder<T> rounder(job);
  for (std::size_t piece = begin; piece < end; ++piece) rounder.round(piece);
  return rounder.tally();
}

}  // namespace

QuantizeTally quantize_any(const ArrayJob& job, std::size_t begin, std::size_t end) {
  return job.call.wide ? round_pieces<double>(job, begin, end)
                       : round_pieces<float>(job, begin, end);
}

double greatest_any(const void* values, bool wide, std::size_t begin, std::size_t end, Skip skip) {
  return wide ? greatest(static_cast<const double*>(values) + begin, end - begin, skip)
              : greatest(static_cast<const float*>(values) + begin, end - begin, skip);
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(quantize_any);
HWY_EXPORT(greatest_any);

QuantizeTally quantize_pieces(const ArrayJob& job, std::size_t begin, std::size_t end) {
  return HWY_DYNAMIC_DISPATCH(quantize_any)(job, begin, end);
}
double greatest_of(const void* values, bool wide, std::size_t begin, std::size_t end, Skip skip) {
  return HWY_DYNAMIC_DISPATCH(greatest_any)(values, wide, begin, end, skip);
}

}  // namespace halp::detail
#endif
