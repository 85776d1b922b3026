// Stagnation, and its cure by stochastic rounding. It prints CSV.
//
// To nearest, s + t is s once t is under half the spacing of the numbers around s, and all further
// such terms are lost. Stochastic rounding moves s with a chance in proportion to t, so on average
// nothing is lost. The algorithms below are plain generic code, and know nothing of either.
#include <cstdio>

#include "halp/emu/low_float.hpp"

/// 1 + 1/2 + ... + 1/n.
template <class T>
T harmonic_sum(int n) {
  T sum = 0;
  for (int i = 1; i <= n; ++i) sum += 1.0 / i;
  return sum;
}

/// y(1) where y' = -y and y(0) = 1, by Euler's method. More steps should bring it nearer to 1/e.
template <class T>
T decay(int steps) {
  const T h = 1.0 / steps;
  T y = 1;
  for (int i = 0; i < steps; ++i) y -= h * y;
  return y;
}

int main() {  // NOLINT(bugprone-exception-escape): only a format without NaN throws.
  using Half = halp::LowFloat<5, 10>;
  using Noisy = halp::Rounded<Half, halp::Rounding::stoc>;
  halp::seed_rounding(42);
  std::puts("problem,n,fp64,fp16,fp16_stoc");
  for (int n = 64; n <= 16384; n *= 4) {
    std::printf("sum,%d,%.4f,%.4f,%.4f\n", n, harmonic_sum<double>(n),
                harmonic_sum<Half>(n).value(), harmonic_sum<Noisy>(n).value());
  }
  for (int n = 64; n <= 16384; n *= 4) {
    std::printf("ode,%d,%.4f,%.4f,%.4f\n", n, decay<double>(n), decay<Half>(n).value(),
                decay<Noisy>(n).value());
  }
}
