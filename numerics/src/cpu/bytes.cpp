// Each code has a scalar definition, which also takes the last few elements, and a SIMD twin.
#include "cpu/bytes.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "cpu/map_kernels.hpp"
#include "cpu/pixel_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/bytes.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Ints = hn::RebindToSigned<Floats>;
template <class Lane>
using Narrow = hn::Rebind<Lane, Floats>;
constexpr std::size_t lanes = hn::MaxLanes(Floats());

/// Calls `vector(i)` for each whole vector of `size` elements, and `scalar(i)` for the rest.
template <class Vector, class Scalar>
HWY_INLINE void sweep(std::size_t size, const Vector& vector, const Scalar& scalar) {
  const std::size_t whole = size - size % lanes;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < whole; i += lanes) vector(i);
  for (std::size_t i = whole; i < size; ++i) scalar(i);
}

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

// A code of up to five exponent bits is the top of an fp16 number, for which CPUs have conversions.
// Its value is that number's, times the ratio of their least normal numbers.
#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_SSE4
constexpr bool has_halves = false;
#else
constexpr bool has_halves = true;
#endif

HWY_NOINLINE void decode_floating(const ByteCode& code, const std::uint8_t* HWY_RESTRICT from,
                                  std::size_t size, float factor, float* HWY_RESTRICT to) {
  const auto scalar = [=, floating = Floating(code)](std::size_t i) {
    to[i] = floating.value(from[i]) * factor;
  };
  const float ratio = code.least * 0x1p14F * factor;
  if (!has_halves || !code.fits_half || !std::isnormal(ratio)) {
    for (std::size_t i = 0; i < size; ++i) scalar(i);
    return;
  }
  const Narrow<std::int16_t> words;
  const int shift = 10 - code.mantissa_bits;
  const auto kept = hn::Set(words, static_cast<std::int16_t>(0x8000 | 0x7F << shift));
  const auto vector = [&](std::size_t i) HWY_ATTR {
    const auto bytes =
        hn::LoadU(Narrow<std::int8_t>(), reinterpret_cast<const std::int8_t*>(from + i));
    const auto bits = hn::And(hn::ShiftLeftSame(hn::PromoteTo(words, bytes), shift), kept);
    const auto half = hn::PromoteTo(Floats(), hn::BitCast(Narrow<hwy::float16_t>(), bits));
    hn::StoreU(hn::Mul(half, hn::Set(Floats(), ratio)), Floats(), to + i);
  };
  sweep(size, vector, scalar);
}

HWY_NOINLINE void encode_floating(const ByteCode& code, const float* HWY_RESTRICT from,
                                  std::size_t size, std::uint8_t* HWY_RESTRICT to) {
  const auto scalar = [=, floating = Floating(code)](std::size_t i) {
    to[i] = floating.byte(from[i]);
  };
  if (!has_halves || !code.fits_half) {
    for (std::size_t i = 0; i < size; ++i) scalar(i);
    return;
  }
  const Narrow<std::int16_t> words;
  const int shift = 10 - code.mantissa_bits;
  const auto ratio = hn::Set(Floats(), 0x1p-14F / code.least);
  const auto vector = [&](std::size_t i) HWY_ATTR {
    const auto x = hn::Mul(hn::LoadU(Floats(), from + i), ratio);
    const auto bits = hn::BitCast(words, hn::DemoteTo(Narrow<hwy::float16_t>(), x));
    // The arithmetic shift leaves some zeros between the sign and the magnitude, which are filled.
    const auto sign = hn::AndNot(hn::Set(words, 0x7F), hn::ShiftRight<15>(bits));
    const auto byte = hn::Or(hn::ShiftRightSame(bits, shift), sign);
    hn::StoreU(hn::DemoteTo(Narrow<std::int8_t>(), byte), Narrow<std::int8_t>(),
               reinterpret_cast<std::int8_t*>(to + i));
  };
  sweep(size, vector, scalar);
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
    decode_floating(code, bytes, size, factor, to);
  } else {
    const float step = code.least;
    const auto vector = [=](std::size_t i) HWY_ATTR {
      const auto counts =
          hn::LoadU(Narrow<std::int8_t>(), reinterpret_cast<const std::int8_t*>(bytes + i));
      const auto value =
          hn::Mul(hn::ConvertTo(Floats(), hn::PromoteTo(Ints(), counts)), hn::Set(Floats(), step));
      hn::StoreU(hn::Mul(value, hn::Set(Floats(), factor)), Floats(), to + i);
    };
    sweep(size, vector, [=](std::size_t i) {
      to[i] = static_cast<float>(std::bit_cast<std::int8_t>(bytes[i])) * step * factor;
    });
  }
}

void encode_floats(const ByteCode& code, const float* HWY_RESTRICT from, std::size_t size,
                   std::uint8_t* HWY_RESTRICT to) {
  if (code.kind == ByteCode::Kind::floating) {
    encode_floating(code, from, size, to);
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
  // With two mantissa bits or more, the sign of a byte is that of the fp16 number.
  const bool fits_half =
      format.exponent_bits <= 5 && format.max_code() >> format.mantissa_bits <= 30;
  const int mantissa_bits = std::max(format.mantissa_bits, fits_half ? 2 : 0);
  return ByteCode{Kind::floating, static_cast<std::uint8_t>(mantissa_bits), fits_half,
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
