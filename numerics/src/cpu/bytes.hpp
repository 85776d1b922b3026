// Elements that are held in one byte each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "halp/emu/format.hpp"
#include "halp/numerics/pixels.hpp"

namespace halp::cpu {

/// What the bytes of a tensor stand for. No byte is an infinity or a NaN.
struct ByteCode {
  enum class Kind : std::uint8_t {
    integer,   ///< So many times `least`, in two's complement.
    floating,  ///< The sign, and below it a format's magnitude. `least` is its least normal number.
    pixels,    ///< What `scale` says.
  };

  /// The code for the finite values of a format, if there is one.
  static std::optional<ByteCode> of(const Format& format);

  Kind kind = Kind::integer;
  std::uint8_t mantissa_bits = 0;
  bool fits_half = false;  ///< Whether its exponent fields are all among those of finite fp16.
  float least = 1;
  PixelScale scale{};
};

/// to[i] = factor times the value of bytes[first + i], where `bytes` is the start of a storage.
void decode(const ByteCode& code, const std::uint8_t* bytes, std::size_t first, std::size_t size,
            float factor, float* to);
/// The greatest magnitude among the same values.
float largest_of(const ByteCode& code, const std::uint8_t* bytes, std::size_t first,
                 std::size_t size);
/// The bytes of values that have one. The code is not that of pixels.
void encode(const ByteCode& code, const float* from, std::size_t size, std::uint8_t* to);

/// The least and the greatest of some integers, and of zero.
struct Range {
  int least = 0;
  int most = 0;

  int magnitude() const { return most > -least ? most : -least; }
};
Range range_of(const std::int8_t* integers, std::size_t size);

/// Interleaves four rows of integers, each with `offset` added: to[4i + r] = rows[r][i] + offset.
void interleave(const std::array<const std::int8_t*, 4>& rows, std::size_t size, int offset,
                std::uint8_t* to);

}  // namespace halp::cpu
