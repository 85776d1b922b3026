/// \file
/// LowFloat: a number type whose format is fixed at compile time.
#pragma once

#include <bit>
#include <cmath>
#include <compare>
#include <cstdint>
#include <iosfwd>
#include <limits>
#include <type_traits>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/native_float.hpp"

namespace halp {

/// A value of the format `F`, stored as its code. Usually spelled LowFloat.
///
/// The operators, `sqrt` and `fma` round to nearest, correctly; `add`, `multiply` and their kin
/// take any mode. Conversions are explicit, so that precision never changes unseen. An operation
/// whose result is NaN throws std::domain_error if the format has no code for it.
///
/// A stochastic mode that is given no random bits draws from this thread's stream, or in CUDA
/// device code stops the kernel with an error.
///
/// In CUDA device code, fp16 and bf16 convert, compare and round to nearest with the GPU's own
/// instructions. Only the bits within a NaN may then differ from the host's.
template <Format F>
class BasicFloat {
  static_assert(F.valid(), "a format needs 1-11 exponent bits and values that fit in a double");
  static_assert(!F.blocks && !F.is_integer(), "a block or fixed-point format is no LowFloat");

 public:
  static constexpr Format format = F;  ///< The run-time face of this type.

  /// The least unsigned type that holds a code.
  using Code = std::conditional_t<
      (F.bits() <= 8), std::uint8_t,
      std::conditional_t<(F.bits() <= 16), std::uint16_t,
                         std::conditional_t<(F.bits() <= 32), std::uint32_t, std::uint64_t>>>;

  /// `__half` for fp16, `__nv_bfloat16` for bf16, and otherwise `void`.
  using Native = detail::NativeType<F>;

  /// Uninitialised, like a `float`. `LowFloat<5, 10>{}` has code 0.
  BasicFloat() = default;

  /// `x`, rounded once.
  template <Roundable T>
  HALP_HOST_DEVICE constexpr explicit BasicFloat(T x, Rounding mode = Rounding::near,
                                                 RandomWord random = {})
      : code_(code_of(x, mode, random)) {}

  /// The same bits as CUDA's type.
  template <std::same_as<Native> N>
  HALP_HOST_DEVICE BasicFloat(const N& x)  // NOLINT(google-explicit-constructor)
      : code_(std::bit_cast<Code>(x)) {}
  /// The same bits in CUDA's type.
  template <std::same_as<Native> N>
  HALP_HOST_DEVICE operator N() const {  // NOLINT(google-explicit-constructor)
    return std::bit_cast<N>(code_);
  }

  /// A value of another format, rounded once.
  template <Format G>
  HALP_HOST_DEVICE constexpr explicit BasicFloat(BasicFloat<G> x, Rounding mode = Rounding::near,
                                                 RandomWord random = {})
      : BasicFloat(x.value(), mode, random) {}

  /// The number with this code. Bits above the format's width are dropped.
  HALP_HOST_DEVICE static constexpr BasicFloat from_code(std::uint64_t code) {
    BasicFloat result{};
    result.code_ = static_cast<Code>(code & (~std::uint64_t{0} >> (64 - own().bits())));
    return result;
  }

  /// The bit pattern.
  HALP_HOST_DEVICE constexpr Code code() const { return code_; }
  /// The value, exactly.
  HALP_HOST_DEVICE constexpr double value() const {
    HALP_ON_NATIVE(true, static_cast<float>(native()))
    return decode(code_, own());
  }
  /// The value, converted as a double would be.
  template <class T>
  requires std::is_arithmetic_v<T> HALP_HOST_DEVICE constexpr explicit operator T() const {
    HALP_ON_NATIVE(true, static_cast<T>(static_cast<float>(native())))
    const double x = value();
    const auto convert = [](double y) { return static_cast<T>(y); };
    // Only a result that is inexact or subnormal depends on the floating-point state.
    const bool is_plain = own().template fits_in<float>() && detail::unpack(x).exponent >= -126;
    return std::same_as<T, double> || is_plain ? convert(x) : in_default_environment(convert, x);
  }

  /// \cond Operators and functions with the meanings that they have for `float`.
  using X = BasicFloat;

  HALP_HOST_DEVICE friend constexpr X add(X a, X b, Rounding mode, RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, __hadd_rn(a.native(), b.native()))
    return of(detail::fused(a.value(), 1.0, b.value(), mode), mode, random);
  }
  HALP_HOST_DEVICE friend constexpr X subtract(X a, X b, Rounding mode, RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, __hsub_rn(a.native(), b.native()))
    return of(detail::fused(a.value(), 1.0, -b.value(), mode), mode, random);
  }
  HALP_HOST_DEVICE friend constexpr X multiply(X a, X b, Rounding mode, RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, __hmul_rn(a.native(), b.native()))
    return of(detail::cut(detail::product(a.value(), b.value())), mode, random);
  }
  HALP_HOST_DEVICE friend constexpr X divide(X a, X b, Rounding mode, RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, detail::native_quotient(a.native(), b.native()))
    return of(detail::quotient(a.value(), b.value()), mode, random);
  }
  HALP_HOST_DEVICE friend X sqrt(X a, Rounding mode = Rounding::near, RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, detail::native_root(a.native()))
    return of(detail::root(a.value()), mode, random);
  }
  HALP_HOST_DEVICE friend constexpr X fma(X a, X b, X c, Rounding mode = Rounding::near,
                                          RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, __hfma(a.native(), b.native(), c.native()))
    return of(detail::fused(a.value(), b.value(), c.value(), mode), mode, random);
  }

  HALP_HOST_DEVICE friend constexpr X operator+(X a, X b) { return add(a, b, Rounding::near); }
  HALP_HOST_DEVICE friend constexpr X operator-(X a, X b) { return subtract(a, b, Rounding::near); }
  HALP_HOST_DEVICE friend constexpr X operator*(X a, X b) { return multiply(a, b, Rounding::near); }
  HALP_HOST_DEVICE friend constexpr X operator/(X a, X b) { return divide(a, b, Rounding::near); }
  HALP_HOST_DEVICE constexpr X operator+() const { return *this; }
  HALP_HOST_DEVICE constexpr X operator-() const { return with_sign(!signbit(*this)); }
  HALP_HOST_DEVICE constexpr X& operator+=(X other) { return *this = *this + other; }
  HALP_HOST_DEVICE constexpr X& operator-=(X other) { return *this = *this - other; }
  HALP_HOST_DEVICE constexpr X& operator*=(X other) { return *this = *this * other; }
  HALP_HOST_DEVICE constexpr X& operator/=(X other) { return *this = *this / other; }

  HALP_HOST_DEVICE friend constexpr bool operator==(X a, X b) {
    HALP_ON_NATIVE(true, __heq(a.native(), b.native()))
    return compare([](double x, double y) { return x == y; }, a.value(), b.value());
  }
  HALP_HOST_DEVICE friend constexpr std::partial_ordering operator<=>(X a, X b) {
    return compare([](double x, double y) { return x <=> y; }, a.value(), b.value());
  }
  HALP_HOST_DEVICE friend constexpr bool operator<(X a, X b) {
    HALP_ON_NATIVE(true, __hlt(a.native(), b.native()))
    return compare([](double x, double y) { return x < y; }, a.value(), b.value());
  }
  HALP_HOST_DEVICE friend constexpr bool operator<=(X a, X b) {
    HALP_ON_NATIVE(true, __hle(a.native(), b.native()))
    return compare([](double x, double y) { return x <= y; }, a.value(), b.value());
  }
  HALP_HOST_DEVICE friend constexpr bool operator>(X a, X b) { return b < a; }
  HALP_HOST_DEVICE friend constexpr bool operator>=(X a, X b) { return b <= a; }

  HALP_HOST_DEVICE friend constexpr bool isnan(X a) { return a.kind() == Kind::nan; }
  HALP_HOST_DEVICE friend constexpr bool isinf(X a) { return a.kind() == Kind::infinite; }
  HALP_HOST_DEVICE friend constexpr bool isfinite(X a) { return !isnan(a) && !isinf(a); }
  HALP_HOST_DEVICE friend constexpr bool isnormal(X a) {
    const detail::Unpacked exact = detail::unpack(a.value());
    return exact.kind == Kind::finite && exact.exponent >= own().min_exponent();
  }
  HALP_HOST_DEVICE friend constexpr bool signbit(X a) {
    return own().has_negative_zero() ? (a.code_ & own().sign_bit()) != 0
                                     : detail::unpack(a.value()).negative;
  }
  HALP_HOST_DEVICE friend constexpr X abs(X a) { return a.with_sign(false); }
  HALP_HOST_DEVICE friend constexpr X fabs(X a) { return abs(a); }
  HALP_HOST_DEVICE friend constexpr X copysign(X a, X b) { return a.with_sign(signbit(b)); }
  HALP_HOST_DEVICE friend constexpr X fmin(X a, X b) { return isnan(a) || b < a ? b : a; }
  HALP_HOST_DEVICE friend constexpr X fmax(X a, X b) { return isnan(a) || b > a ? b : a; }

  HALP_HOST_DEVICE friend constexpr X ldexp(X a, int exponent) {
    constexpr int limit = 4096;  // Takes any value out of any format's range.
    detail::Unpacked exact = detail::unpack(a.value());
    exact.exponent += exponent < -limit ? -limit : (exponent > limit ? limit : exponent);
    return of(exact, Rounding::near, 0);
  }

  HALP_HOST_DEVICE friend constexpr X nextafter(X from, X to) {
    if (isnan(from)) return from;
    if (isnan(to) || from == to) return to;
    if (isinf(from)) return from_code(from.code_ - 1);
    const bool rising = from < to;
    const double nudge = std::numeric_limits<double>::denorm_min();
    const Rounding mode = rising ? Rounding::up : Rounding::down;
    return of(detail::fused(rising ? nudge : -nudge, 0.5, from.value(), mode), mode, 0);
  }

// These are evaluated in double and then rounded, so they are correct unless the true value lies
// within the C library's error, about 2^-52 of it, of a midpoint.
#define HALP_UNARY(name)                                                                \
  HALP_HOST_DEVICE friend X name(X a) {                                                 \
    return X(in_default_environment([](double x) { return std::name(x); }, a.value())); \
  }
#define HALP_BINARY(name)                                                                          \
  HALP_HOST_DEVICE friend X name(X a, X b) {                                                       \
    return X(in_default_environment([](double x, double y) { return std::name(x, y); }, a.value(), \
                                    b.value()));                                                   \
  }
  // clang-format off
  HALP_UNARY(exp) HALP_UNARY(exp2) HALP_UNARY(expm1) HALP_UNARY(cbrt) HALP_UNARY(erf)
  HALP_UNARY(log) HALP_UNARY(log2) HALP_UNARY(log10) HALP_UNARY(log1p) HALP_UNARY(erfc)
  HALP_UNARY(sin) HALP_UNARY(cos) HALP_UNARY(tan) HALP_UNARY(asin) HALP_UNARY(acos) HALP_UNARY(atan)
  HALP_UNARY(sinh) HALP_UNARY(cosh) HALP_UNARY(tanh) HALP_UNARY(asinh) HALP_UNARY(acosh)
  HALP_UNARY(atanh) HALP_UNARY(floor) HALP_UNARY(ceil) HALP_UNARY(trunc) HALP_UNARY(round)
  HALP_UNARY(rint) HALP_BINARY(pow) HALP_BINARY(hypot) HALP_BINARY(atan2) HALP_BINARY(fmod)
#undef HALP_UNARY
#undef HALP_BINARY

  template <class Char, class Traits>
  friend std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& out, X a) {
    const DefaultFloatEnvironment environment;
    return out << a.value();
  }
  // clang-format on
  /// \endcond

 private:
  using Kind = detail::Unpacked::Kind;

  /// A copy of `F`, as device code cannot refer to a template's parameter.
  HALP_INLINE static constexpr Format own() {
    constexpr Format copy = F;
    return copy;
  }

  HALP_INLINE auto native() const { return std::bit_cast<Native>(code_); }

  template <Roundable T>
  HALP_HOST_DEVICE static constexpr Code code_of(T x, Rounding mode, RandomWord random) {
    if constexpr (std::floating_point<T>) {
      HALP_ON_NATIVE(mode == Rounding::near, std::bit_cast<Code>(Native(x)))
    }
    return static_cast<Code>(encode(x, own(), mode, random));
  }

  HALP_HOST_DEVICE static constexpr BasicFloat of(const detail::Unpacked& exact, Rounding mode,
                                                  RandomWord random) {
    return from_code(detail::encode(exact, own(), mode, random));
  }

  /// A processor that flushes subnormal doubles compares them as zeros. Few formats have any.
  template <class Comparison>
  HALP_HOST_DEVICE static constexpr auto compare(const Comparison& comparison, double x, double y) {
    constexpr bool has_any = own().min_exponent() - own().mantissa_bits < -1022;
    return has_any ? in_default_environment(comparison, x, y) : comparison(x, y);
  }

  HALP_HOST_DEVICE constexpr Kind kind() const { return detail::unpack(value()).kind; }

  HALP_HOST_DEVICE constexpr BasicFloat with_sign(bool negative) const {
    if (!own().is_signed()) return negative ? from_code(own().nan_code()) : *this;
    const std::uint64_t magnitude = code_ & (own().sign_bit() - 1);
    // Where there is no -0, flipping the sign bit would turn zero and NaN into each other.
    if (magnitude == 0 && !own().has_negative_zero()) return *this;
    return from_code(negative ? magnitude | own().sign_bit() : magnitude);
  }

  Code code_;
};

/// A float with `E` exponent bits and `M` mantissa bits, IEEE-style unless `Options` says
/// otherwise: `LowFloat<5, 10>` is fp16, and `LowFloat<4, 3, FormatOptions{.saturate = true}>`
/// clamps at 240. For a named format, write `BasicFloat<formats::e4m3fn>`.
template <int E, int M, FormatOptions Options = FormatOptions{}>
using LowFloat = BasicFloat<Format::make(E, M, Options)>;

}  // namespace halp

/// \cond
template <halp::Format F>
struct std::numeric_limits<halp::BasicFloat<F>> {
 private:
  using X = halp::BasicFloat<F>;

  /// floor(log10 x), for x > 0.
  static constexpr int floor_log10(long double x) {
    int result = 0;
    for (; x >= 10; x /= 10) ++result;
    for (; x < 1; x *= 10) --result;
    return result;
  }

 public:
  static constexpr bool is_specialized = true;
  static constexpr bool is_signed = F.is_signed();
  static constexpr bool is_integer = false;
  static constexpr bool is_exact = false;
  static constexpr bool is_bounded = true;
  static constexpr bool is_modulo = false;
  static constexpr bool has_infinity = F.has_infinity();
  static constexpr bool has_quiet_NaN = F.has_nan();
  static constexpr bool has_signaling_NaN =
      F.specials == halp::Specials::ieee && F.mantissa_bits > 1;
  static constexpr bool has_denorm_loss = false;
  static constexpr float_denorm_style has_denorm =
      F.min_positive() < F.min_normal() ? denorm_present : denorm_absent;
  static constexpr bool is_iec559 =
      F == halp::formats::fp16 || F == halp::formats::fp32 || F == halp::formats::fp64;
  static constexpr bool traps = !F.has_nan();
  static constexpr bool tinyness_before = false;
  static constexpr float_round_style round_style = round_to_nearest;
  static constexpr int radix = 2;
  static constexpr int digits = F.mantissa_bits + 1;
  static constexpr int digits10 = floor_log10(1 / F.epsilon());
  static constexpr int max_digits10 = floor_log10(2 / F.epsilon()) + 2;
  static constexpr int min_exponent = F.min_exponent() + 1;
  static constexpr int max_exponent = F.max_exponent() + 1;
  static constexpr int min_exponent10 = -floor_log10(1.0L / F.min_normal());
  static constexpr int max_exponent10 = F.max() > 0 ? floor_log10(F.max()) : 0;

  /// The least normal number, or max() in a format that has none.
  static constexpr X min() { return X(F.min_normal(), halp::Rounding::zero); }
  static constexpr X max() { return X::from_code(F.max_code()); }
  static constexpr X lowest() { return is_signed ? -max() : min(); }
  /// 2^-M, or the least positive value in a format that cannot hold that.
  static constexpr X epsilon() { return X(F.epsilon(), halp::Rounding::up); }
  static constexpr X round_error() { return X(0.5, halp::Rounding::up); }
  static constexpr X denorm_min() { return X(F.min_positive(), halp::Rounding::zero); }
  static constexpr X infinity() { return X::from_code(has_infinity ? F.max_code() + 1 : 0); }
  static constexpr X quiet_NaN() { return X::from_code(has_quiet_NaN ? F.nan_code() : 0); }
  static constexpr X signaling_NaN() {
    return has_signaling_NaN ? X::from_code(F.max_code() + 2) : quiet_NaN();
  }
};
/// \endcond
