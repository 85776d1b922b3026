// The loops here are plain C++. Highway compiles them once for each instruction set, and the
// compiler vectorises them without changing a bit.
#include "cpu/bytes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/map_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/bytes.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

/// A magnitude, shifted and rebiased, is the float of its value. A subnormal one reads as if it had
/// a hidden bit: halfway between its value and the least normal number.
class Floating {
 public:
  explicit Floating(const ByteCode& code)
      : least_(code.least),
        shift_(23 - code.mantissa_bits),
        rebias_(std::bit_cast<std::uint32_t>(code.least / 2)) {}

  HWY_INLINE float value(std::uint8_t byte) const {
    const auto wide = static_cast<std::uint32_t>(std::int32_t{std::bit_cast<std::int8_t>(byte)});
    const auto read = std::bit_cast<float>(((wide & 0x7F) << shift_) + rebias_);
    // Positive floats are in the order of their bits.
    const std::int32_t magnitude = std::min(std::bit_cast<std::int32_t>(read),
                                            std::bit_cast<std::int32_t>((read + read) - least_));
    return std::bit_cast<float>(static_cast<std::uint32_t>(magnitude) | (wide & 0x80000000));
  }

  HWY_INLINE std::uint8_t byte(float x) const {
    const float magnitude = std::abs(x);
    const std::uint32_t read = std::max(std::bit_cast<std::uint32_t>(magnitude),
                                        std::bit_cast<std::uint32_t>((magnitude + least_) * 0.5F));
    return static_cast<std::uint8_t>((read - rebias_) >> shift_ |
                                     std::bit_cast<std::uint32_t>(x) >> 31 << 7);
  }

 private:
  float least_;
  int shift_;
  std::uint32_t rebias_;
};

/// byte / 255 without a division. In base 256 the quotient is the byte, repeated for ever. Three
/// digits fill a float, and the next three decide how it rounds.
class Quotient {
 public:
  explicit Quotient(const PixelScale& scale)
      : head_(scale.unit ? 0x010101p-24F : 1), tail_(scale.unit ? 0x010101p-48F : 0) {}

  HWY_INLINE float operator()(std::uint8_t byte) const {
    const auto x = static_cast<float>(std::int32_t{byte});
    return x * head_ + x * tail_;
  }

 private:
  float head_;
  float tail_;
};

HWY_NOINLINE void decode_pixels(const PixelScale& scale, const std::uint8_t* HWY_RESTRICT from,
                                std::size_t first, std::size_t size, float factor,
                                float* HWY_RESTRICT to) {
  const Quotient quotient(scale);
  if (scale.plain()) {
    for (std::size_t i = 0; i < size; ++i) to[i] = quotient(from[i]) * factor;
    return;
  }
  constexpr std::size_t period = 192;  // Whole pixels, and whole vectors.
  std::array<float, period> mean;
  std::array<float, period> deviation;
  for (std::size_t i = 0; i < period; ++i) {
    mean[i] = scale.mean[(first + i) % 3];
    deviation[i] = scale.deviation[(first + i) % 3];
  }
  for (std::size_t done = 0; done < size; done += period) {
    const std::size_t count = std::min(period, size - done);
    for (std::size_t i = 0; i < count; ++i) {
      to[done + i] = (quotient(from[done + i]) - mean[i]) / deviation[i] * factor;
    }
  }
}

HWY_INLINE std::uint8_t greatest_byte(const std::uint8_t* bytes, std::size_t size,
                                      std::uint8_t mask) {
  std::uint8_t most = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < size; ++i) most = std::max<std::uint8_t>(most, bytes[i] & mask);
  return most;
}

}  // namespace

void decode_bytes(const ByteCode& code, const std::uint8_t* HWY_RESTRICT bytes, std::size_t first,
                  std::size_t size, float factor, float* HWY_RESTRICT to) {
  bytes += first;
  if (code.kind == ByteCode::Kind::pixels) {
    decode_pixels(code.scale, bytes, first, size, factor, to);
  } else if (code.kind == ByteCode::Kind::floating) {
    const Floating floating(code);
    for (std::size_t i = 0; i < size; ++i) to[i] = floating.value(bytes[i]) * factor;
  } else {
    const float step = code.least;
    for (std::size_t i = 0; i < size; ++i) {
      to[i] = static_cast<float>(std::bit_cast<std::int8_t>(bytes[i])) * step * factor;
    }
  }
}

void encode_floats(const ByteCode& code, const float* HWY_RESTRICT from, std::size_t size,
                   std::uint8_t* HWY_RESTRICT to) {
  if (code.kind == ByteCode::Kind::floating) {
    const Floating floating(code);
    for (std::size_t i = 0; i < size; ++i) to[i] = floating.byte(from[i]);
  } else {
    const float inverse = 1 / code.least;
    for (std::size_t i = 0; i < size; ++i) {
      to[i] = static_cast<std::uint8_t>(static_cast<std::int32_t>(from[i] * inverse));
    }
  }
}

Range range_of_integers(const std::int8_t* integers, std::size_t size) {
  std::int8_t least = 0;
  std::int8_t most = 0;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < size; ++i) {
    least = std::min(least, integers[i]);
    most = std::max(most, integers[i]);
  }
  return {least, most};
}

float largest_byte(const ByteCode& code, const std::uint8_t* bytes, std::size_t first,
                   std::size_t size) {
  if (code.kind == ByteCode::Kind::integer) {
    const auto* integers = reinterpret_cast<const std::int8_t*>(bytes + first);
    return static_cast<float>(range_of_integers(integers, size).magnitude()) * code.least;
  }
  if (code.kind == ByteCode::Kind::floating) {
    return Floating(code).value(greatest_byte(bytes + first, size, 0x7F));
  }
  if (code.scale.plain()) return code.scale(greatest_byte(bytes + first, size, 0xFF), 0);
  std::array<float, 3072> values;
  float largest = 0;
  for (std::size_t done = 0; done < size; done += values.size()) {
    const std::size_t count = std::min(values.size(), size - done);
    decode_bytes(code, bytes, first + done, count, 1, values.data());
    largest = std::max(largest, largest_of(values.data(), count));
  }
  return largest;
}

void interleave_rows(const std::array<const std::int8_t*, 4>& rows, std::size_t size, int offset,
                     std::uint8_t* HWY_RESTRICT to) {
  const auto [a, b, c, d] = rows;
  for (std::size_t i = 0; i < size; ++i) {
    to[4 * i] = static_cast<std::uint8_t>(a[i] + offset);
    to[4 * i + 1] = static_cast<std::uint8_t>(b[i] + offset);
    to[4 * i + 2] = static_cast<std::uint8_t>(c[i] + offset);
    to[4 * i + 3] = static_cast<std::uint8_t>(d[i] + offset);
  }
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(decode_bytes);
HWY_EXPORT(encode_floats);
HWY_EXPORT(largest_byte);
HWY_EXPORT(range_of_integers);
HWY_EXPORT(interleave_rows);

std::optional<ByteCode> ByteCode::of(const Format& format) {
  // Within this range no step of the coding, nor a product of two values, leaves normal floats.
  const bool moderate =
      format.min_exponent() - format.mantissa_bits >= -62 && format.max_exponent() <= 62;
  if (format.bits() > 8 || !format.is_signed() || format.blocks || !moderate) return std::nullopt;
  if (format.is_integer()) return ByteCode{.least = static_cast<float>(format.min_positive())};
  return ByteCode{Kind::floating, static_cast<std::uint8_t>(format.mantissa_bits),
                  static_cast<float>(format.min_normal())};
}

void decode(const ByteCode& code, const std::uint8_t* bytes, std::size_t first, std::size_t size,
            float factor, float* to) {
  HWY_DYNAMIC_DISPATCH(decode_bytes)(code, bytes, first, size, factor, to);
}
float largest_of(const ByteCode& code, const std::uint8_t* bytes, std::size_t first,
                 std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(largest_byte)(code, bytes, first, size);
}
void encode(const ByteCode& code, const float* from, std::size_t size, std::uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(encode_floats)(code, from, size, to);
}
Range range_of(const std::int8_t* integers, std::size_t size) {
  return HWY_DYNAMIC_DISPATCH(range_of_integers)(integers, size);
}
void interleave(const std::array<const std::int8_t*, 4>& rows, std::size_t size, int offset,
                std::uint8_t* to) {
  HWY_DYNAMIC_DISPATCH(interleave_rows)(rows, size, offset, to);
}

}  // namespace halp::cpu
#endif
