// The dispatched kernels behind array.hpp. They trust their arguments.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "halp/emu/block_array.hpp"

namespace halp::detail {

/// The layout of `float` or `double`.
template <class T>
struct Carrier {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  static constexpr int width = sizeof(T) * 8;
  static constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  static constexpr int min_exponent = std::numeric_limits<T>::min_exponent - 1;
  static constexpr int max_exponent = std::numeric_limits<T>::max_exponent - 1;
  static constexpr int bias = max_exponent;
};

/// What to round to, for a run of indices that stays within one random segment.
struct RoundJob {
  Format format;
  Rounding mode;
  RandomStream::Segment segment;
  std::uint32_t first;
  std::array<float, 2> factors{1, 1};  ///< For scaling_kernel alone.
};

/// Calls `visit(done, count, job)` for each such run among `size` elements.
template <class Visit>
void for_each_segment(std::size_t size, const Format& format, Rounding mode,
                      const RandomBits& random, const Visit& visit) {
  const RandomStream stream = given_or_fresh(random.stream, is_stochastic(mode));
  for (std::size_t done = 0; done < size;) {
    const std::uint64_t index = random.first + done;
    const auto within = static_cast<std::uint32_t>(index);
    const std::size_t count = std::min(size - done, (std::size_t{1} << 32) - within);
    visit(done, count, RoundJob{format, mode, stream.segment(index), within});
    done += count;
  }
}

/// For floating-point formats that do not flush, in the modes that Rounding names.
void round_kernel(const float* in, float* out, std::size_t size, const RoundJob& job);
void round_kernel(const double* in, double* out, std::size_t size, const RoundJob& job);

/// Rounds and flushes in one pass, for the usual formats and modes. Returns false, and does
/// nothing, for any other.
bool flushing_kernel(const float* in, float* out, std::size_t size, const RoundJob& job);

/// The same for multiplying by the job's factors and then rounding.
bool scaling_kernel(const float* in, float* out, std::size_t size, const RoundJob& job);

/// What step_kernel needs beyond a RoundJob for a block format.
template <class T>
struct BlockJob {
  const T* largest = nullptr;  ///< For each element, the greatest magnitude in its block.
  double factor = 1;           ///< The array's tensor_factor().
  bool unscaled = false;       ///< Whether to give the elements rather than the values.
  const T* ahead = nullptr;    ///< As many elements again, to be fetched into the cache meanwhile.
};

/// For fixed-point formats, block formats and the few-bit modes.
void step_kernel(const float* in, float* out, std::size_t size, const RoundJob& job,
                 const BlockJob<float>& blocks = {});
void step_kernel(const double* in, double* out, std::size_t size, const RoundJob& job,
                 const BlockJob<double>& blocks = {});

/// The elements past the end of `largest` that row_maxima may write.
inline constexpr std::size_t maxima_slack = 16;

/// Gives each element of some rows the greatest magnitude in its block. NaN is the greatest of all.
void row_maxima(const float* in, float* largest, std::size_t rows, std::size_t length,
                std::size_t block);
void row_maxima(const double* in, double* largest, std::size_t rows, std::size_t length,
                std::size_t block);

/// The greatest magnitude in each of `columns` columns, over rows that are `stride` apart.
void column_maxima(const float* in, float* largest, std::size_t rows, std::size_t columns,
                   std::size_t stride);
void column_maxima(const double* in, double* largest, std::size_t rows, std::size_t columns,
                   std::size_t stride);

/// The greatest finite magnitude, or 0.
double finite_maximum(const float* in, std::size_t size);
double finite_maximum(const double* in, std::size_t size);

/// \throws InputError unless the layout has `size` elements.
void require_filled(const BlockLayout& layout, std::size_t size);
/// \throws InputError unless the format is valid and has blocks.
void require_blocks(const Format& format);

/// The codes of values that are already in the format. Requires `can_pack<T>(format)`.
void pack_kernel(const float* values, std::uint32_t* codes, std::size_t size, const Format& format);
void pack_kernel(const double* values, std::uint64_t* codes, std::size_t size,
                 const Format& format);

/// The values of codes. Requires `can_pack<T>(format)`.
void unpack_kernel(const std::uint32_t* codes, float* values, std::size_t size,
                   const Format& format);
void unpack_kernel(const std::uint64_t* codes, double* values, std::size_t size,
                   const Format& format);

/// Whether the format's normal numbers are normal in T, and T has a binade with the spacing of its
/// subnormal ones.
template <class T>
constexpr bool can_pack(const Format& format) {
  using C = Carrier<T>;
  return format.is_signed() && !format.is_integer() && format.fits_in<T>() &&
         format.min_exponent() >= C::min_exponent &&
         format.min_exponent() - format.mantissa_bits + C::mantissa_bits < C::max_exponent;
}

}  // namespace halp::detail
