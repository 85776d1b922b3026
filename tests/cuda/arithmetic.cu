// Kernels as a user would write them. test_build.py reads their PTX.
#include "halp/emu/low_float.hpp"
#include "halp/emu/random.hpp"

using Half = halp::LowFloat<5, 10>;
using Brain = halp::LowFloat<8, 7>;

template <class X>
__device__ void calculate(X* x) {
  x[4] = x[0] + x[1];
  x[5] = x[0] - x[1];
  x[6] = x[0] * x[1] + x[2];
  x[7] = fma(x[0], x[1], x[3]);
  x[8] = x[0] < x[1] ? x[2] : -x[3];
}

extern "C" __global__ void half_arithmetic(Half* x) { calculate(x); }
extern "C" __global__ void brain_arithmetic(Brain* x) { calculate(x); }
extern "C" __global__ void float_arithmetic(float* x) { x[3] = x[0] * x[1] + x[2]; }
extern "C" __global__ void half_from_float(const float* x, Half* y) { *y = Half(*x); }

extern "C" __global__ void free_conversion(const __half* x, Half* y, __half* z) {
  *y = *x;
  *z = y[1];
}

extern "C" __global__ void emulated(halp::LowFloat<4, 3>* x, Half* y, unsigned seed) {
  const unsigned bits = halp::RandomStream(seed).bits(threadIdx.x);
  x[2] = fma(x[0], x[1], sqrt(x[0]) / x[1], halp::Rounding::stoc, bits);
  x[3] = nextafter(fmax(x[0], ldexp(abs(x[1]), 2)), exp(x[0]));
  y[2] = add(y[0], y[1], halp::Rounding::stoc, bits);
}

/// Generic code, which knows nothing of the mode.
template <class T>
__device__ T decay(T y, int steps) {
  for (int i = 0; i < steps; ++i) y -= y / 1000;
  return y > 0 ? sqrt(2 * y + 1) + fma(y, 0.1, pow(y, 2)) : 0;
}

using Upward = halp::Rounded<Half, halp::Rounding::up>;
using Noisy = halp::Rounded<Half, halp::Rounding::stoc>;

extern "C" __global__ void generic_nearest(Half* y, int steps) { *y = decay(*y, steps); }
extern "C" __global__ void generic_upward(Upward* y, int steps) { *y = decay(*y, steps); }
extern "C" __global__ void generic_noisy(Noisy* y, int steps, unsigned seed) {
  if (seed != 0) halp::seed_kernel_rounding(seed);
  y[threadIdx.x] = decay(y[threadIdx.x], steps);
}

extern "C" __global__ void generic_functions(Upward* x, int* n) {
  x[1] = frexp(x[0]++, n) + modf(x[0], x + 2) + fdim(x[0], 1) + logb(x[0]) + nearbyint(x[0]);
  x[3] = remainder(tgamma(x[0]), hypot(x[0], 2)) + scalbn(Upward(Brain(x[1])), 3);
  n[1] = ilogb(x[0]) + fpclassify(x[1]) + static_cast<int>(lround(x[2])) + isless(x[0], x[1]);
}
