// How the exact back end stores its numbers: in half the bytes that Boost's take, and with their
// bits in reach of code that does not include Boost.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace halp::exact {

/// ±mantissa·2^(exponent + 1 - bits), as in cpp_bin_float_50.
struct Packed {
  static constexpr int bits = 168;
  enum class Kind : std::uint8_t { zero, normal, infinite, nan };

  std::array<std::uint64_t, 3>
      mantissa{};  // Least word first. Its top bit is set, if it is normal.
  int exponent = 0;
  Kind kind = Kind::zero;
  bool negative = false;
};

/// The 64 bits of a long integer from bit `first` up. Those outside it are zeros.
inline std::uint64_t bits_from(std::span<const std::uint64_t> words, int first) {
  const auto word = [&](int i) {
    return i >= 0 && i < std::ssize(words) ? words[static_cast<std::size_t>(i)] : 0;
  };
  const int shift = first & 63;
  return word(first >> 6) >> shift | (word((first >> 6) + 1) << 1) << (63 - shift);
}

}  // namespace halp::exact
