// The dispatched kernels behind array.hpp. They trust their arguments.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "halp/emu/array.hpp"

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
};

void round_kernel(const float* in, float* out, std::size_t size, const RoundJob& job);
void round_kernel(const double* in, double* out, std::size_t size, const RoundJob& job);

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
