/// \file
/// The random bits of a stochastic rounding whose caller gives none.
///
/// Each thread has a stream of its own, seeded by the operating system, and each such rounding
/// takes fresh bits from it. The child of a `fork` continues on a stream that differs from its
/// parent's and its siblings'. Training runs never draw from these streams.
#pragma once

#include <cstdint>
#include <optional>

#include "halp/emu/random.hpp"

namespace halp {

/// Restarts this thread's stream from `seed`, so that the calls that follow can be repeated.
void seed_rounding(std::uint64_t seed);

/// The next RandomStream of this thread, independent of all those before it.
RandomStream fresh_stream();

/// `given` if there is one, and else a fresh_stream() if any bits are `needed`. A GPU's threads
/// have no streams, so there a need for one stops the kernel with an error.
HALP_INLINE constexpr RandomStream given_or_fresh(const std::optional<RandomStream>& given,
                                                  bool needed) {
  if (given) return *given;
  if (!needed) return RandomStream();
#ifdef __CUDA_ARCH__
  __trap();
  __builtin_unreachable();
#else
  return fresh_stream();
#endif
}

/// The 32 random bits of one rounding. Pass a `std::uint32_t`, or nothing for fresh bits.
class RandomWord {
 public:
  /// Fresh bits, which are drawn only if they are needed.
  constexpr RandomWord() = default;
  /// These bits.
  // NOLINTNEXTLINE(google-explicit-constructor)
  HALP_INLINE constexpr RandomWord(std::uint32_t bits) : bits_(bits) {}

  /// The bits, as given_or_fresh() finds them.
  HALP_INLINE constexpr std::uint32_t get(bool needed) const {
    if (bits_ != none || !needed) return static_cast<std::uint32_t>(bits_);
    return given_or_fresh(std::nullopt, true).bits(0);
  }

 private:
  static constexpr std::uint64_t none = std::uint64_t{1} << 32;

  std::uint64_t bits_ = none;
};

}  // namespace halp
