/// \file
/// The numbers that the bytes of an image stand for.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace halp {

/// (byte / 255 - mean) / deviation, with each step rounded to fp32. Element i of a tensor takes
/// entry i % 3 of each list, as the colours of a pixel lie side by side.
struct PixelScale {
  bool unit = true;                         ///< Whether to divide by 255.
  std::array<float, 3> mean{0, 0, 0};       ///< Of red, green and blue.
  std::array<float, 3> deviation{1, 1, 1};  ///< The same.

  /// The number of `byte` at this place in a tensor.
  constexpr float operator()(std::uint8_t byte, std::size_t place) const {
    return (static_cast<float>(byte) / (unit ? 255.F : 1.F) - mean[place % 3]) /
           deviation[place % 3];
  }
  /// Whether nothing follows the division by 255.
  constexpr bool plain() const { return *this == PixelScale{unit}; }
  /// Scales are equal when all their fields are.
  constexpr bool operator==(const PixelScale&) const = default;
};

}  // namespace halp
