// SIMD twins of PixelScale, and of the rounding of its numbers.
#pragma once

#include "halp/emu/random.hpp"
#include "halp/numerics/pixels.hpp"

namespace halp::cpu {

/// to[i] = scale(pixels[i], first + i) · factor.
void decode_pixels(const PixelScale& scale, const std::uint8_t* pixels, std::size_t first,
                   std::size_t size, float factor, float* to);

/// Rounds plain pixels stochastically to fixed point, and leaves the counts of steps, which are at
/// most `most`. Pixel i, times `factor`, is a number of steps, and draws `random.bits(first + i)`.
/// This is decode(), round() and encode() in one pass that skips the blank parts of images.
/// The power of two `factor` must be within 2^±30, and first + size at most 2^32.
void round_pixels(const PixelScale& scale, const std::uint8_t* pixels, std::size_t size,
                  float factor, int most, RandomStream::Segment random, std::uint32_t first,
                  std::uint8_t* counts);

}  // namespace halp::cpu
