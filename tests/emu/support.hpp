// Formats and inputs that several test files share.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <ostream>
#include <random>
#include <string>
#include <vector>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp {

inline void PrintTo(const Format& format, std::ostream* out) { *out << format_name(format); }

namespace test {

/// The standard fixes this engine's output, so a seed gives the same cases everywhere.
using Engine = std::mt19937_64;

template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

inline constexpr std::array deterministic_modes{Rounding::near, Rounding::away, Rounding::zero,
                                                Rounding::up,   Rounding::down, Rounding::odd};
inline constexpr std::array all_modes{Rounding::near, Rounding::away, Rounding::zero, Rounding::up,
                                      Rounding::down, Rounding::odd,  Rounding::stoc};

/// Equality that tells the zeros apart and takes all NaNs as one.
inline bool same(double a, double b) {
  return std::bit_cast<std::uint64_t>(a) == std::bit_cast<std::uint64_t>(b) ||
         (std::isnan(a) && std::isnan(b));
}

/// An integer in [low, high].
inline int between(Engine& engine, int low, int high) {
  return low + static_cast<int>(engine() % static_cast<std::uint64_t>(high - low + 1));
}

template <class T>
T one_of(Engine& engine, std::initializer_list<T> choices) {
  return choices.begin()[engine() % choices.size()];
}

/// A valid format. Its precision and the two ends of its range are often at or beside a limit of
/// `float` or `double`, where the kernels change method.
inline Format random_format(Engine& engine) {
  for (;;) {
    Format format;
    format.specials =
        one_of(engine, {Specials::ieee, Specials::ieee, Specials::ieee, Specials::nan_only,
                        Specials::fnuz, Specials::p3109, Specials::none, Specials::scale});
    format.subnormals = engine() % 4 == 0 ? Subnormals::none : Subnormals::gradual;
    format.saturate = engine() % 4 == 0;
    format.exponent_bits = one_of(engine, {between(engine, 1, 11), between(engine, 1, 11), 8, 11});
    const int m = one_of(engine, {0, between(engine, 0, 4), between(engine, 0, 52),
                                  between(engine, 20, 24), between(engine, 49, 52)});
    format.mantissa_bits = m;
    const int fields = 1 << format.exponent_bits;
    const bool narrow = engine() % 2 == 0;
    const int top = narrow ? 127 : 1023;
    const int digits = narrow ? 23 : 52;
    format.bias = one_of(engine, {fields / 2 - 1, top, top - m, top + digits - m, fields - 1 - top,
                                  fields - top + digits - m, 1 - top, 1 - top + digits - m,
                                  between(engine, -2 * top, 2 * top)}) +
                  one_of(engine, {-2, -1, 0, 0, 0, 1, 2});
    if (format.valid()) return format;
  }
}

/// Two neighbouring values of a format. After the largest comes the one that overflow stands for.
struct Gap {
  double low;
  double width;
};

/// The gaps at each end of the format's range and around its least normal number, then some more.
inline std::vector<Gap> gaps(const Format& format, Engine& engine, int random_gaps) {
  const std::uint64_t top = format.max_code();
  const std::uint64_t binade = std::uint64_t{1} << format.mantissa_bits;
  std::vector<std::uint64_t> magnitudes{0,          1,          2,       binade - 1, binade,
                                        binade + 1, 2 * binade, top - 1, top};
  for (int i = 0; i < random_gaps; ++i) {
    magnitudes.push_back(engine() % (i % 4 == 0 ? binade : top + 1));
  }
  std::vector<Gap> result;
  for (const std::uint64_t magnitude : magnitudes) {
    if (magnitude > top) continue;
    const double low = format.magnitude_value(magnitude);
    result.push_back({low, low < format.min_normal()
                               ? format.min_positive()
                               : std::ldexp(format.epsilon(), std::ilogb(low))});
  }
  return result;
}

/// Hard inputs for a format, each with both signs: the ends and the middle of gaps, the limits of
/// `T`, the neighbours in `T` of all those, NaNs of several payloads, and random bits.
template <class T>
std::vector<T> probes(const Format& format, Engine& engine, int random_gaps) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> result;
  const auto with_signs = [&result](T x) { result.insert(result.end(), {x, -x}); };
  const auto with_neighbours = [&with_signs](double exact) {
    const auto x = static_cast<T>(exact);
    for (const T y : {std::nextafter(x, T{0}), x, std::nextafter(x, Limits::infinity())}) {
      with_signs(y);
    }
  };
  for (const Gap& gap : gaps(format, engine, random_gaps)) {
    for (const double part : {0.0, 0.5, 1.0}) with_neighbours(gap.low + part * gap.width);
    with_signs(static_cast<T>(gap.low + static_cast<double>(engine()) * 0x1p-64 * gap.width));
  }
  for (const int shift : {2, 30, 31, 32, 63, 64, 65, 127, 128, 129}) {
    with_signs(static_cast<T>(std::ldexp(format.min_positive(), -shift)));
    with_signs(static_cast<T>(std::ldexp(format.max(), shift)));
  }
  for (const T x : {Limits::denorm_min(), Limits::min() / 2, Limits::min(), Limits::min() * T{1.5},
                    T{1}, Limits::max() / 4 * 3, Limits::max() / 2, Limits::max()}) {
    with_neighbours(x);
  }
  const auto exponent_field = std::bit_cast<Bits<T>>(Limits::infinity());
  const Bits<T> mantissa = (Bits<T>{1} << (Limits::digits - 1)) - 1;
  for (const Bits<T> payload : {Bits<T>{1}, mantissa / 2, mantissa / 2 + 1, mantissa}) {
    with_signs(std::bit_cast<T>(exponent_field | payload));
  }
  for (int i = 0; i < 2 * random_gaps; ++i) {
    with_signs(std::bit_cast<T>(static_cast<Bits<T>>(engine())));
  }
  return result;
}

/// The message of the InputError that `action` throws.
template <class Action>
std::string complaint(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace test
}  // namespace halp
