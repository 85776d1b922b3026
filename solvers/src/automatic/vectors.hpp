// Vectors in fp64 on the host, for the recenterings. Sums have a fixed order, so that their bits do
// not depend on the machine.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

namespace halp::automatic {

using Vector = std::vector<double>;

inline double dot(std::span<const double> a, std::span<const double> b) {
  std::array<double, 8> sums{};
  const std::size_t whole = a.size() - a.size() % sums.size();
  for (std::size_t i = 0; i < whole; i += sums.size()) {
    for (std::size_t k = 0; k < sums.size(); ++k) sums[k] += a[i + k] * b[i + k];
  }
  double sum = 0;
  for (std::size_t i = whole; i < a.size(); ++i) sum += a[i] * b[i];
  for (const double part : sums) sum += part;
  return sum;
}

inline Vector times(double factor, Vector x) {
  for (double& element : x) element *= factor;
  return x;
}

/// The Euclidean norm, even where the squares would overflow or underflow.
inline double length(std::span<const double> x) {
  const double squares = dot(x, x);
  if (squares > 1e-280 && squares < 1e280) return std::sqrt(squares);
  // A power of two changes no digit, while the last bit of std::hypot depends on the machine.
  const double scale = squares < 1 ? 0x1p600 : 0x1p-600;
  const Vector scaled = times(scale, {x.begin(), x.end()});
  return std::sqrt(dot(scaled, scaled)) / scale;
}

/// a + factor·b
inline Vector plus(Vector a, double factor, std::span<const double> b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

/// The greatest power of two that is at most x, for a positive x.
inline double power_of_two(double x) { return std::ldexp(1.0, std::ilogb(x)); }

}  // namespace halp::automatic
