// LowFloat against the conversions and the arithmetic that CUDA's headers give the host.
#include "halp/emu/low_float.hpp"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <gtest/gtest.h>

#include <vector>

#include "halp/emu/random.hpp"

namespace halp::test {
namespace {

using Half = LowFloat<5, 10>;
using Brain = LowFloat<8, 7>;

static_assert(sizeof(Half) == sizeof(__half) && alignof(Half) == alignof(__half));
static_assert(sizeof(Brain) == sizeof(__nv_bfloat16) && alignof(Brain) == alignof(__nv_bfloat16));
static_assert(!std::is_convertible_v<__half, Brain> && !std::is_convertible_v<Half, __nv_bfloat16>);
static_assert(!std::is_convertible_v<LowFloat<5, 10, FormatOptions{.saturate = true}>, __half>);
// Or else CUDA's operators would take two modes, and round to nearest.
static_assert(!std::is_convertible_v<Rounded<Half, Rounding::up>, __half> &&
              std::is_constructible_v<__half, Rounded<Half, Rounding::up>>);

/// Every value and every midpoint, the one past the largest included, and the `T` on each side.
template <class T>
std::vector<T> around_midpoints(const Format& format) {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  std::vector<T> values{infinity, -infinity, std::numeric_limits<T>::max(),
                        std::numeric_limits<T>::quiet_NaN()};
  for (std::uint64_t code = 0; code <= format.max_code(); ++code) {
    const double low = format.magnitude_value(code);
    for (const double point : {low, (low + format.magnitude_value(code + 1)) / 2}) {
      const auto x = static_cast<T>(point);
      for (const T near : {std::nextafter(x, -infinity), x, std::nextafter(x, infinity)}) {
        values.insert(values.end(), {near, -near});
      }
    }
  }
  return values;
}

/// CUDA gives every NaN one code, and LowFloat keeps its sign.
template <class X>
bool same(X ours, X theirs) {
  return ours.code() == theirs.code() || (isnan(ours) && isnan(theirs));
}

template <class X, class T, class Convert>
void expect_same_rounding(Rounding mode, const Convert& convert) {
  for (const T x : around_midpoints<T>(X::format)) {
    ASSERT_TRUE(same(X(x, mode), X(convert(x)))) << std::hexfloat << x;
  }
}

template <class X, class Widen>
void expect_same_values(const Widen& widen) {
  for (std::uint32_t code = 0; code >> X::format.bits() == 0; ++code) {
    const auto ours = static_cast<float>(X::from_code(code));
    const float theirs = widen(X::from_code(code));
    ASSERT_TRUE(std::bit_cast<std::uint32_t>(ours) == std::bit_cast<std::uint32_t>(theirs) ||
                (std::isnan(ours) && std::isnan(theirs)))
        << code;
  }
}

TEST(CudaTypes, Fp16ConvertsAlike) {
  expect_same_values<Half>(__half2float);
  expect_same_rounding<Half, double>(Rounding::near, __double2half);
  expect_same_rounding<Half, float>(Rounding::near, __float2half_rn);
  expect_same_rounding<Half, float>(Rounding::zero, __float2half_rz);
  expect_same_rounding<Half, float>(Rounding::up, __float2half_ru);
  expect_same_rounding<Half, float>(Rounding::down, __float2half_rd);
}

TEST(CudaTypes, Bf16ConvertsAlike) {
  expect_same_values<Brain>(__bfloat162float);
  expect_same_rounding<Brain, double>(Rounding::near, __double2bfloat16);
  expect_same_rounding<Brain, float>(Rounding::near, __float2bfloat16_rn);
  expect_same_rounding<Brain, float>(Rounding::zero, __float2bfloat16_rz);
  expect_same_rounding<Brain, float>(Rounding::up, __float2bfloat16_ru);
  expect_same_rounding<Brain, float>(Rounding::down, __float2bfloat16_rd);
}

template <Format F>
void expect_same_fp8(__nv_fp8_interpretation_t kind) {
  using X = BasicFloat<F>;
  const __nv_saturation_t overflow = F.saturate ? __NV_SATFINITE : __NV_NOSAT;
  expect_same_values<X>([=](X x) { return __half2float(__nv_cvt_fp8_to_halfraw(x.code(), kind)); });
  expect_same_rounding<X, double>(Rounding::near, [=](double x) {
    return X::from_code(__nv_cvt_double_to_fp8(x, overflow, kind));
  });
  expect_same_rounding<X, float>(Rounding::near, [=](float x) {
    return X::from_code(__nv_cvt_float_to_fp8(x, overflow, kind));
  });
  for (std::uint32_t code = 0; code < 1 << 16; ++code) {
    const __half native = Half::from_code(code);
    const __nv_bfloat16 brain = Brain::from_code(code);
    ASSERT_TRUE(
        same(X(Half(native)), X::from_code(__nv_cvt_halfraw_to_fp8(native, overflow, kind))) &&
        same(X(Brain(brain)), X::from_code(__nv_cvt_bfloat16raw_to_fp8(brain, overflow, kind))))
        << code;
  }
}

TEST(CudaTypes, Fp8ConvertsAlike) {
  expect_same_fp8<formats::e4m3fn>(__NV_E4M3);
  expect_same_fp8<formats::e4m3fn.saturating()>(__NV_E4M3);
  expect_same_fp8<formats::e5m2>(__NV_E5M2);
  expect_same_fp8<formats::e5m2.saturating()>(__NV_E5M2);
}

/// Every code meets the specials, and 32 others: half near it, for ties and cancellation.
template <class X>
void expect_same_arithmetic() {
  using Limits = std::numeric_limits<X>;
  std::vector<X> others{
      X(0), -X(0), Limits::infinity(), Limits::quiet_NaN(), Limits::max(), Limits::denorm_min()};
  const std::size_t specials = others.size();
  for (std::uint32_t code = 0; code < 1 << 16; ++code) {
    others.resize(specials);
    for (std::uint32_t i = 0; i < 32; ++i) {
      const std::uint32_t bits = RandomStream(code).bits(i) >> 16;
      others.push_back(X::from_code(i % 2 == 0 ? bits : code ^ (bits & 0x8FFF)));
    }
    const X a = X::from_code(code);
    for (const X b : others) {
      const typename X::Native x = a;
      const typename X::Native y = b;
      ASSERT_TRUE(same<X>(a + b, x + y) && same<X>(a - b, x - y) && same<X>(a * b, x * y) &&
                  same<X>(a / b, x / y) && same<X>(-a, -x) && (a == b) == (x == y) &&
                  (a != b) == (x != y) && (a < b) == (x < y) && (a <= b) == (x <= y) &&
                  (a > b) == (x > y) && (a >= b) == (x >= y))
          << a << " and " << b;
    }
  }
}

TEST(CudaTypes, Fp16CalculatesAlike) { expect_same_arithmetic<Half>(); }
TEST(CudaTypes, Bf16CalculatesAlike) { expect_same_arithmetic<Brain>(); }

}  // namespace
}  // namespace halp::test
