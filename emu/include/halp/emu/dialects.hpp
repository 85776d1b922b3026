/// \file
/// The scales of MX and NVFP4 blocks in the fp32 arithmetic of torchao and of Transformer Engine.
///
/// Here `a` is a block's greatest magnitude, and M the greatest element. Each operation rounds to
/// fp32, in the order in which the library does it: a / M and a·(1 / M) are not the same.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "halp/emu/shared_scale.hpp"

/// \cond
namespace halp::detail {

/// Infinity becomes the largest float.
HALP_INLINE constexpr float capped(float x) {
  return std::min(x, std::numeric_limits<float>::max());
}

HALP_INLINE constexpr float float_pow2(int exponent) { return static_cast<float>(pow2(exponent)); }

/// floor(log2 x) and ceil(log2 x) of a positive number.
struct Log2 {
  int floor, ceil;
};

HALP_HOST_DEVICE constexpr Log2 exact_log2(float x) {
  const Unpacked parts = unpack(x);
  return {parts.exponent, parts.exponent + (parts.significand << 1 != 0 ? 1 : 0)};
}

/// The same, of a logarithm that has been rounded to fp32, as `torch.log2` gives it. Some ulps from
/// a power of two 2^n, that is n itself. There two terms of the series decide, with no call of a
/// library whose last bit could differ between machines.
HALP_HOST_DEVICE constexpr Log2 rounded_log2(float x) {
  const Unpacked parts = unpack(x);
  const int n = parts.exponent + static_cast<int>(parts.significand >> 62 & 1);
  const double excess = static_cast<double>(x) * pow2(-n) - 1;
  const auto whole = static_cast<float>(n);
  const auto log = static_cast<float>(n + (excess - excess * excess / 2) * 1.4426950408889634);
  return {log < whole ? n - 1 : n, log > whole ? n + 1 : n};
}

/// The exponent of BlockScale::up. torchao calls its rule RCEIL.
HALP_HOST_DEVICE constexpr int exponent_up(Dialect dialect, double largest, double max) {
  const auto a = static_cast<float>(largest);
  const auto m = static_cast<float>(max);
  const float ratio = dialect == Dialect::torchao ? a / m : a * (1 / m);
  if (ratio == 0) return -127;
  return (dialect == Dialect::torchao ? rounded_log2(ratio) : exact_log2(ratio)).ceil;
}

/// The scale 2^exponent. Under the least, torchao divides by 1 for RCEIL and otherwise by 2^-126.
HALP_HOST_DEVICE constexpr SharedScale power_of_two_scale(const Blocks& blocks, int exponent) {
  int divides_by = exponent;
  if (blocks.dialect == Dialect::torchao && exponent == -127) {
    divides_by = blocks.scale == BlockScale::up ? 0 : -126;
  }
  return {float_pow2(exponent), float_pow2(-divides_by)};
}

/// Transformer Engine's g = 448·M / A, where the factor A is the tensor's greatest magnitude.
HALP_INLINE constexpr float te_gain(float m, float factor) { return capped(448 * m / factor); }

/// NVFP4's block scale, before it is rounded to e4m3.
HALP_HOST_DEVICE constexpr float wanted_fp8_scale(Dialect dialect, double largest, double max,
                                                  double factor) {
  const auto a = static_cast<float>(largest);
  const auto m = static_cast<float>(max);
  const auto t = static_cast<float>(factor);
  return dialect == Dialect::torchao ? std::max(a / m / t, 0x1p-6F) : a * (te_gain(m, t) * (1 / m));
}

/// NVFP4's scale, from that e4m3 number.
HALP_HOST_DEVICE constexpr SharedScale fp8_scale(Dialect dialect, double code_value, double max,
                                                 double factor) {
  const auto s = static_cast<float>(code_value);
  const auto m = static_cast<float>(max);
  const auto t = static_cast<float>(factor);
  if (dialect == Dialect::torchao) return {t * s, capped(1 / t / s)};
  return {s * t * (1 / (448 * m)), capped(1 / (s * (1 / te_gain(m, t))))};
}

}  // namespace halp::detail
/// \endcond
