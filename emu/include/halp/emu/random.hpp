/// \file
/// Counter-based random bits for stochastic rounding.
#pragma once

#include <cstdint>

#include "halp/emu/portability.hpp"

namespace halp {

/// An endless array of random 32-bit words, each a pure function of a key and its index.
///
/// Nothing is consumed, so neither the order of evaluation nor the number of threads can change a
/// result. Keys are derived from a seed along a path: `RandomStream(seed).fork(step).fork(tensor)`.
///
/// The hash is short, for speed. Each word is uniform, but two words of one segment whose indices
/// differ by a multiple of 2^25 can have leading bits that correlate, by the order of 0.01.
class RandomStream {
 public:
  /// The words that hash an index within one run of 2^32 indices.
  struct Segment {
    static constexpr std::uint32_t stride = 0x9E3779B9;  ///< 2^32 over the golden ratio.
    static constexpr std::uint32_t first = 0x21F0AAAD;   ///< Multipliers of low avalanche bias,
    static constexpr std::uint32_t second = 0x735A2D97;  ///< from Wellons's hash prospector.

    std::uint32_t offset;  ///< Enters before the first multiplication.
    /// Enters between the two multiplications, so that no stream is a shifted copy of another.
    std::uint32_t twist;

    /// The word at `index`. SIMD kernels repeat these steps lane by lane.
    HALP_INLINE constexpr std::uint32_t bits(std::uint32_t index) const {
      std::uint32_t x = index * stride + offset;
      x = (x ^ (x >> 16)) * first + twist;
      return (x ^ (x >> 15)) * second;
    }
  };

  /// The root stream of a seed.
  HALP_HOST_DEVICE constexpr explicit RandomStream(std::uint64_t seed = 0) : key_(mix(seed)) {}

  /// A stream that is independent of this one and of the forks with other ids.
  HALP_HOST_DEVICE constexpr RandomStream fork(std::uint64_t id) const {
    // The key is mixed once more than a seed is, or else a seed and an id could trade places.
    return RandomStream(mix(key_) ^ mix(~id));
  }

  /// The segment that holds `index`.
  HALP_HOST_DEVICE constexpr Segment segment(std::uint64_t index) const {
    const std::uint64_t key = mix(key_ + (index >> 32));
    return {static_cast<std::uint32_t>(key), static_cast<std::uint32_t>(key >> 32)};
  }

  /// The word at `index`. Its high bits are the best mixed, and rounding leans on those.
  HALP_HOST_DEVICE constexpr std::uint32_t bits(std::uint64_t index) const {
    return segment(index).bits(static_cast<std::uint32_t>(index));
  }

 private:
  /// One step of SplitMix64, a bijection.
  HALP_HOST_DEVICE static constexpr std::uint64_t mix(std::uint64_t x) {
    x += 0x9E3779B97F4A7C15;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  }

  std::uint64_t key_;
};

}  // namespace halp
