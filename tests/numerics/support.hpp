// Seeded inputs and small conveniences that several test files share.
#pragma once

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "halp/emu/error.hpp"
#include "halp/numerics/engine.hpp"

namespace halp::test {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline constexpr Precision fp32{formats::fp32};
inline constexpr Precision fp64{formats::fp64};

inline constexpr std::array all_modes{Rounding::near, Rounding::away, Rounding::zero, Rounding::up,
                                      Rounding::down, Rounding::odd,  Rounding::stoc};
inline constexpr std::array<Transposes, 4> all_transposes{
    {{false, false}, {false, true}, {true, false}, {true, true}}};

constexpr Precision scaled(const Format& format, Rounding mode = Rounding::near) {
  return {format, mode, Scaling::tensor};
}

/// Equality that tells the zeros apart and takes all NaNs as one.
inline bool same(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

/// Matches a call that throws an InputError with this in its message.
inline auto refuses(const std::string& cause) {
  return testing::ThrowsMessage<InputError>(testing::HasSubstr(cause));
}

/// The standard fixes this generator's output, so a seed gives the same cases everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : bits_(seed) {}

  std::uint64_t bits() { return bits_(); }
  /// An integer in [low, high].
  std::size_t between(std::size_t low, std::size_t high) { return low + bits() % (high - low + 1); }
  bool one_in(std::size_t count) { return bits() % count == 0; }
  /// A number in [low, high).
  double uniform(double low = -1, double high = 1) {
    return low + (high - low) * 0x1p-53 * static_cast<double>(bits() >> 11);
  }
  /// Numbers in [-bound, bound).
  std::vector<double> numbers(std::size_t count, double bound = 1) {
    std::vector<double> result(count);
    for (double& x : result) x = bound * uniform();
    return result;
  }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[bits() % choices.size()];
  }

 private:
  std::mt19937_64 bits_;
};

/// A tensor of numbers in [-bound, bound).
inline Tensor random_tensor(Engine& engine, Random& random, const Shape& shape,
                            const Precision& precision, double bound = 1) {
  return engine.from_values(random.numbers(shape.size(), bound), shape, precision, Contents::values,
                            {});
}

/// A tensor of these numbers: one row, unless a shape is given.
inline Tensor tensor_of(Engine& engine, const std::vector<double>& values,
                        const Precision& precision = fp64, const Shape& shape = {}) {
  return engine.from_values(values, shape.rank() == 0 ? Shape{values.size()} : shape, precision,
                            Contents::values, {});
}

inline Tensor indices_of(Engine& engine, const std::vector<double>& values) {
  return engine.from_values(values, {values.size()}, fp32, Contents::indices);
}

/// A small convolution. Its padding may reach past the window, its stride may skip pixels, and
/// pixels may be left over.
inline Convolution random_convolution(Random& random) {
  const std::size_t kernel = random.between(1, 5);
  const std::size_t stride = random.one_of<std::size_t>({1, 1, 2, 2, 3, 4, 6});
  const std::size_t padding = random.between(0, kernel + 1);
  const std::size_t least = kernel > 2 * padding ? kernel - 2 * padding : 1;
  const auto side = [&] { return least + random.between(0, 7); };
  const auto channels = [&] { return random.one_of<std::size_t>({1, 1, 2, 3, 4, 5, 9, 16}); };
  return {{random.between(1, 2), side(), side(), channels()}, channels(), kernel, stride, padding};
}

}  // namespace halp::test
