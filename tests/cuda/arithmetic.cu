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
