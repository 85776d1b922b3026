/// \file
/// One block of an NVIDIA tensor core, after Khattak and Mikaitis, "Accurate Models of NVIDIA
/// Tensor Cores". halp::dot_product chains the blocks.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "halp/emu/arithmetic.hpp"

namespace halp {

/// What a GPU's tensor cores do with one kind of input.
struct TensorCore {
  std::uint32_t block = 0;  ///< The products that are added at once, or 0 for no tensor core.
  int aligned_bits = 23;    ///< The bits of each term that are kept below the greatest exponent.
  int a_min_exponent = 0;   ///< The exponent that a subnormal left factor counts as having.
  int b_min_exponent = 0;   ///< The same for a right factor.
  Rounding rounding = Rounding::zero;  ///< Of a block's sum: `zero` to fp32, and `near` to fp16.
  bool split = false;  ///< Whether a block is summed in two halves, as detail::add_block says.
};

namespace detail {

/// The least exponent of the `float` that a block adds to its products.
inline constexpr int addend_min_exponent = -126;

/// The exponent of a finite value that is not zero, as a format that ends at `least` codes it.
HALP_INLINE constexpr int coded_exponent(double x, int least) {
  const int exponent = static_cast<int>(std::bit_cast<std::uint64_t>(x) >> 52 & 0x7FF) - 1023;
  return exponent > least ? exponent : least;
}

/// c plus the terms from `begin` to `end`:
///
/// 1. Products are exact and are not normalised: the exponent of each is the sum of its factors'.
/// 2. Every term, c too, is cut toward zero at `aligned_bits` below the greatest exponent. Terms
///    that are zero take no part.
/// 3. The terms are added exactly, and the sum is rounded to `format` in the core's mode.
///
/// No measurement covers the rest: infinities and NaNs add as in IEEE 754, a sum beyond the
/// format's last binade is infinite, and an exact zero is +0.
template <class A, class B>
HALP_HOST_DEVICE double sum_block(const TensorCore& core, const Format& format, const A& a,
                                  const B& b, std::size_t begin, std::size_t end, double c) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr int below_all = -512;
  int greatest = c != 0 ? coded_exponent(c, addend_min_exponent) : below_all;
  double rough = c;  // Finite if all the terms are, since no input type exceeds a float.
  for (std::size_t p = begin; p < end; ++p) {
    const auto x = widen(a(p));
    const auto y = widen(b(p));
    rough += x * y;
    const int exponent =
        coded_exponent(x, core.a_min_exponent) + coded_exponent(y, core.b_min_exponent);
    if (x != 0 && y != 0 && exponent > greatest) greatest = exponent;
  }
  if (!(rough > -infinity && rough < infinity)) return rough;

  const double to_units = pow2(core.aligned_bits - greatest);
  auto units = static_cast<std::int64_t>(c * to_units);
  for (std::size_t p = begin; p < end; ++p) {
    units += static_cast<std::int64_t>(widen(a(p)) * widen(b(p)) * to_units);
  }
  const double sum = static_cast<double>(units) * pow2(greatest - core.aligned_bits);
  const double beyond = pow2(format.max_exponent() + 1);
  if (sum >= beyond || sum <= -beyond) return sum * infinity;
  return round(sum, format, core.rounding);
}

/// The same, for one block of any core. A split block sums its products 0, 1, 4, 5, ... from zero,
/// and adds products 2, 3, 6, 7, ... to that. Only then is c added, rounding to nearest.
template <class A, class B>
HALP_HOST_DEVICE double add_block(const TensorCore& core, const Format& format, const A& a,
                                  const B& b, std::size_t begin, std::size_t end, double c) {
  if (!core.split) return sum_block(core, format, a, b, begin, end, c);
  double sum = 0;
  for (std::size_t half = 0; half < 2; ++half) {
    const auto own = [&](const auto& factor) {
      return [&](std::size_t p) { return (p - begin) / 2 % 2 == half ? widen(factor(p)) : 0.0; };
    };
    sum = sum_block(core, format, own(a), own(b), begin, end, sum);
  }
  return add(c, sum, format);
}

}  // namespace detail
}  // namespace halp
