/// \file
/// Elementary functions that give the same bits on every machine.
///
/// They use only correctly rounded +, -, × and ÷ and integer operations, and they have no branches,
/// so a loop over one vectorises to exactly the scalar result. Each is within 4 ulp of the truth,
/// and erfc within 6.
/// Unlike their namesakes in the C library, expm1, log1p and tanh take -0 to +0.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <numbers>
#include <type_traits>

#include "halp/emu/portability.hpp"

namespace halp::math {
/// \cond
namespace detail {

template <std::floating_point T>
struct Traits {
  static constexpr bool single = sizeof(T) == 4;
  using Bits = std::conditional_t<single, std::uint32_t, std::uint64_t>;
  static constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  /// Adding this rounds to an integer and leaves it in the low bits.
  static constexpr T magic = T(3) * T(Bits{1} << (mantissa_bits - 1));
  /// ln 2 in two parts, the first so short that its product with any exponent is exact.
  static constexpr T ln2_high = single ? T(0x1.62e4p-1) : T(0x1.62e42feep-1);
  static constexpr T ln2_low = single ? T(0x1.7f7d1cf79abcap-20) : T(0x1.a39ef35793c76p-33);
  /// Beyond this, exp is zero or infinite.
  static constexpr T exp_limit = single ? 105 : 747;
  /// The first term left out of each series is below a quarter of an ulp.
  static constexpr int exp_terms = single ? 7 : 13;
  static constexpr int log_terms = single ? 5 : 11;
};

/// Keeps NaN.
template <class T>
HALP_INLINE T clamp(T x, T low, T high) {
  const T raised = x < low ? low : x;
  return raised > high ? high : raised;
}

/// 2^k, for a whole k in the range of normal exponents.
template <class T>
HALP_INLINE T power_of_two(T k) {
  using C = Traits<T>;
  const auto bits = std::bit_cast<typename C::Bits>(k + (C::magic + T(C::bias)));
  return std::bit_cast<T>(bits << C::mantissa_bits);
}

/// x·2^k, for a whole k of up to twice the range of normal exponents.
template <class T>
HALP_INLINE T scale(T x, T k) {
  const T half = (k * T(0.5) + Traits<T>::magic) - Traits<T>::magic;
  return x * power_of_two(half) * power_of_two(k - half);
}

constexpr double factorial(int n) { return n < 2 ? 1 : n * factorial(n - 1); }

/// 1/N! + r/(N+1)! + r²/(N+2)! + ...
template <int N, class T>
HALP_INLINE T exp_series(T r) {
  constexpr T coefficient = T(1 / factorial(N));
  if constexpr (N == Traits<T>::exp_terms) {
    return coefficient;
  } else {
    return coefficient + r * exp_series<N + 1>(r);
  }
}

/// 1/(2N+1) + z/(2N+3) + z²/(2N+5) + ...
template <int N, class T>
HALP_INLINE T atanh_series(T z) {
  constexpr T coefficient = T(1.0 / (2 * N + 1));
  if constexpr (N + 1 == Traits<T>::log_terms) {
    return coefficient;
  } else {
    return coefficient + z * atanh_series<N + 1>(z);
  }
}

/// c[N] + c[N+1]·q + c[N+2]·q² + ...
template <std::size_t N = 0, class T, std::size_t Size>
HALP_INLINE T polynomial(const std::array<T, Size>& c, T q) {
  if constexpr (N + 1 == Size) {
    return c[N];
  } else {
    return c[N] + q * polynomial<N + 1>(c, q);
  }
}

/// (1 + 2a)·e^(a²)·erfc(a), which stays near 1. These are Chebyshev fits in q = (a - K) / (a + K),
/// to a quarter of an ulp, from 0 to where erfc underflows.
HALP_INLINE float scaled_erfc(float a) {
  return polynomial(std::array{1.27697839F, -0.0927639115F, -0.166031403F, 0.164053421F,
                               -0.0542045392F, -0.00804556518F, 0.00863576043F, 0.00127345517F,
                               -0.00124995839F, -0.000362295492F, 2.68610928e-05F},
                    (a - 2) / (a + 2));
}
HALP_INLINE double scaled_erfc(double a) {
  return polynomial(
      std::array{1.2329951186255526,     -0.1396211168405626,     0.015379652102606335,
                 0.06809705425470826,    -0.10103906603558883,    0.09373283499780011,
                 -0.06633036582719405,   0.03716751554495891,     -0.016197733896081708,
                 0.0050319699333652435,  -0.000757774311953688,   -0.00019925661348791846,
                 0.00015062572040252812, -2.4398824898573882e-05, -1.1232269801279568e-05,
                 5.707145040289054e-06,  3.103102566197293e-07,   -8.189831956867985e-07,
                 5.845493461944841e-08,  1.0181275012136232e-07,  -9.297814102078907e-09,
                 -8.85115922344989e-09},
      (a - 4) / (a + 4));
}

/// Sets k and returns q, where e^x = 2^k·(1 + q).
template <class T>
HALP_INLINE T reduce_exp(T x, T& k) {
  using C = Traits<T>;
  k = (x * std::numbers::log2e_v<T> + C::magic) - C::magic;
  const T r = (x - k * C::ln2_high) - k * C::ln2_low;
  return r * (T(1) + r * exp_series<2>(r));
}

}  // namespace detail
/// \endcond

/// e^x.
template <std::floating_point T>
HALP_INLINE T exp(T x) {
  constexpr T limit = detail::Traits<T>::exp_limit;
  T k;
  const T q = detail::reduce_exp(detail::clamp(x, -limit, limit), k);
  return detail::scale(T(1) + q, k);
}

/// e^x - 1, with a small relative error however small x is.
template <std::floating_point T>
HALP_INLINE T expm1(T x) {
  T k;
  const T q = detail::reduce_exp(detail::clamp(x, T(-40), detail::Traits<T>::exp_limit), k);
  // 2^k·(1 + q) - 1 = 2^k·(q + (1 - 2^-k)).
  return detail::scale(q + (T(1) - detail::power_of_two(k > T(64) ? T(-64) : -k)), k);
}

/// The hyperbolic tangent.
template <std::floating_point T>
HALP_INLINE T tanh(T x) {
  const T e = math::expm1(x < 0 ? 2 * x : -2 * x);
  const T t = e / (e + T(2));
  return x < 0 ? t : T(0) - t;
}

/// 1 - erf x, with a small relative error however large x is.
template <std::floating_point T>
HALP_INLINE T erfc(T x) {
  using C = detail::Traits<T>;
  const T a = detail::clamp(x < 0 ? -x : x, T(0), C::single ? T(10.5) : T(27.5));
  // e^(-a²) would magnify the rounding error of a², so a is cut to a head whose square is exact.
  constexpr int cut = C::mantissa_bits / 2 + 1;
  const T head = std::bit_cast<T>(std::bit_cast<typename C::Bits>(a) >> cut << cut);
  const T k = (-(a * a) * std::numbers::log2e_v<T> + C::magic) - C::magic;
  const T r = (-(head * head) - k * C::ln2_high) - (k * C::ln2_low + (a - head) * (a + head));
  const T ratio = detail::scaled_erfc(a) / (T(1) + 2 * a);
  const T tail = detail::scale(ratio + ratio * (r * (T(1) + r * detail::exp_series<2>(r))), k);
  return x < 0 ? T(2) - tail : tail;
}

/// The natural logarithm.
template <std::floating_point T>
HALP_INLINE T log(T x) {
  using C = detail::Traits<T>;
  using Bits = typename C::Bits;
  using Limits = std::numeric_limits<T>;
  // x = 2^k·m, with m in [√½, √2).
  const bool subnormal = x < Limits::min();
  const Bits root_half = std::bit_cast<Bits>(std::numbers::sqrt2_v<T> / 2);
  const Bits bits = std::bit_cast<Bits>(x * (subnormal ? T(0x1p60) : T(1))) +
                    (std::bit_cast<Bits>(T(1)) - root_half);
  const T field = std::bit_cast<T>(std::bit_cast<Bits>(C::magic) | bits >> C::mantissa_bits);
  const T k = (field - (C::magic + T(C::bias))) - (subnormal ? T(60) : T(0));
  const T f = std::bit_cast<T>((bits & ((Bits{1} << C::mantissa_bits) - 1)) + root_half) - T(1);
  // log m = 2·atanh s, with s = f / (2 + f). As 2s = f - s·f, the exact f can lead.
  const T s = f / (T(2) + f);
  const T tail = s * (f - 2 * (s * s) * detail::atanh_series<1>(s * s));
  const T finite = k * C::ln2_high + (f - (tail - k * C::ln2_low));
  const T outside = x == 0 ? -Limits::infinity() : Limits::quiet_NaN();
  const T inside = x < Limits::infinity() ? finite : x;
  return x > 0 ? inside : outside;
}

/// log(1 + x), with a small relative error however small x is.
template <std::floating_point T>
HALP_INLINE T log1p(T x) {
  const T sum = T(1) + x;
  const T lost = (x - (sum - T(1))) / sum;  // The rounding error of the sum, through log's slope.
  return math::log(sum) + (lost == lost ? lost : T(0));
}

}  // namespace halp::math
