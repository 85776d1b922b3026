/// \file
/// LowFloat: a number type whose format is fixed at compile time.
#pragma once

#include <bit>
#include <cmath>
#include <compare>
#include <complex>
#include <cstdint>
#include <functional>
#include <limits>
#include <type_traits>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/kernel_bits.hpp"
#include "halp/emu/low_float_codes.hpp"
#include "halp/emu/low_float_text.hpp"
#include "halp/emu/native_float.hpp"

namespace halp {

/// A value of the format `F`, stored as its code. Usually spelled LowFloat or Rounded.
///
/// It stands in for `float` in generic code:
///
///     using Half = LowFloat<5, 10>;
///     Half x = 0.1;
///     Half y = sqrt(2 * x + 1);  // Three operations, each rounded to fp16.
///
/// The operators, `sqrt` and `fma` round correctly in `Mode`; `add`, `multiply` and their kin take
/// any mode. A plain number is first rounded to the type. Every other conversion is explicit, so
/// that no expression is evaluated in a wider type unseen. An operation whose result is NaN throws
/// std::domain_error if the format has no code for it.
///
/// A stochastic mode that is given no random bits draws from this thread's stream. In CUDA device
/// code only a type whose own `Mode` is stochastic has one (kernel_bits.hpp), and for any other the
/// kernel stops with an error.
///
/// In CUDA device code, fp16 and bf16 convert, compare and round to nearest with the GPU's own
/// instructions. Only the bits within a NaN may then differ from the host's.
template <Format F, Rounding Mode = Rounding::near>
class BasicFloat {
  static_assert(F.valid(), "a format needs 1-11 exponent bits and values that fit in a double");
  static_assert(!F.blocks && !F.is_integer(), "a block or fixed-point format is no LowFloat");

 public:
  static constexpr Format format = F;         ///< The run-time face of this type.
  static constexpr Rounding rounding = Mode;  ///< The mode of its operators.

  /// The least unsigned type that holds a code.
  using Code = std::conditional_t<
      (F.bits() <= 8), std::uint8_t,
      std::conditional_t<(F.bits() <= 16), std::uint16_t,
                         std::conditional_t<(F.bits() <= 32), std::uint32_t, std::uint64_t>>>;

  /// `__half` for fp16, `__nv_bfloat16` for bf16, and otherwise `void`.
  using Native = detail::NativeType<F>;

  /// Uninitialised, like a `float`. `LowFloat<5, 10>{}` has code 0.
  BasicFloat() = default;

  /// `x`, rounded once in the type's mode. A value that the format holds draws no random bits.
  template <Roundable T>
  HALP_HOT HALP_HOST_DEVICE constexpr BasicFloat(T x)  // NOLINT(google-explicit-constructor)
      : code_(code_of(x, is_stochastic(Mode) ? Rounding::near : Mode, 0)) {
    if constexpr (is_stochastic(Mode)) {
      if (!holds(x)) code_ = code_of(x, Mode, {});
    }
  }

  /// `x`, rounded once in `mode`.
  template <Roundable T>
  HALP_HOST_DEVICE constexpr explicit BasicFloat(T x, Rounding mode, RandomWord random = {})
      : code_(code_of(x, mode, random)) {}

  /// The same bits as CUDA's type.
  template <std::same_as<Native> N>
  HALP_HOST_DEVICE BasicFloat(const N& x)  // NOLINT(google-explicit-constructor)
      : code_(std::bit_cast<Code>(x)) {}
  /// The same bits in CUDA's type. In another mode than `near` it takes a cast, or else two modes
  /// could meet in CUDA's operators, which round to nearest.
  template <std::same_as<Native> N>
  // NOLINTNEXTLINE(google-explicit-constructor)
  HALP_HOST_DEVICE explicit(Mode != Rounding::near) operator N() const {
    return std::bit_cast<N>(code_);
  }

  /// A value of another format or mode, rounded once in this type's mode.
  template <Format G, Rounding Other>
  HALP_HOST_DEVICE constexpr explicit BasicFloat(BasicFloat<G, Other> x) : BasicFloat(x.value()) {}

  /// A value of another format, rounded once in `mode`.
  template <Format G, Rounding Other>
  HALP_HOST_DEVICE constexpr explicit BasicFloat(BasicFloat<G, Other> x, Rounding mode,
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
    return calculate<Operation::add>(a, b, mode, random);
  }
  HALP_HOST_DEVICE friend constexpr X subtract(X a, X b, Rounding mode, RandomWord random = {}) {
    return calculate<Operation::subtract>(a, b, mode, random);
  }
  HALP_HOST_DEVICE friend constexpr X multiply(X a, X b, Rounding mode, RandomWord random = {}) {
    return calculate<Operation::multiply>(a, b, mode, random);
  }
  HALP_HOST_DEVICE friend constexpr X divide(X a, X b, Rounding mode, RandomWord random = {}) {
    return calculate<Operation::divide>(a, b, mode, random);
  }
  HALP_HOST_DEVICE friend X sqrt(X a, Rounding mode = Mode, RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, detail::native_root(a.native()))
#ifdef __CUDA_ARCH__
    return of(detail::root(a.value()), mode, random);
#else
    return with_code(Codes::square_root(a.code_, mode, bits(mode, random)));
#endif
  }
  HALP_HOST_DEVICE friend constexpr X fma(X a, X b, X c, Rounding mode = Mode,
                                          RandomWord random = {}) {
    HALP_ON_NATIVE(mode == Rounding::near, __hfma(a.native(), b.native(), c.native()))
    HALP_ON_HOST(
        with_code(Codes::multiply_add(a.code_, b.code_, c.code_, mode, bits(mode, random))))
    return of(detail::fused(a.value(), b.value(), c.value(), mode), mode, random);
  }

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations.
#define HALP_OPERATOR(symbol, name)                                        \
  HALP_HOT HALP_HOST_DEVICE friend constexpr X operator symbol(X a, X b) { \
    return operate<Operation::name>(a, b);                                 \
  }                                                                        \
  HALP_HOT HALP_HOST_DEVICE constexpr X& operator symbol##=(X other) {     \
    return *this = operate<Operation::name>(*this, other);                 \
  }
  // NOLINTEND(bugprone-macro-parentheses)
  HALP_OPERATOR(+, add)
  HALP_OPERATOR(-, subtract)
  HALP_OPERATOR(*, multiply)
  HALP_OPERATOR(/, divide)
#undef HALP_OPERATOR
  HALP_HOST_DEVICE constexpr X operator+() const { return *this; }
  HALP_HOST_DEVICE constexpr X operator-() const { return with_sign(!signbit(*this)); }
  HALP_HOST_DEVICE constexpr X& operator++() { return *this += 1; }
  HALP_HOST_DEVICE constexpr X& operator--() { return *this -= 1; }
  HALP_HOST_DEVICE constexpr X operator++(int) {
    const X before = *this;
    ++*this;
    return before;
  }
  HALP_HOST_DEVICE constexpr X operator--(int) {
    const X before = *this;
    --*this;
    return before;
  }

  HALP_HOST_DEVICE friend constexpr bool operator==(X a, X b) {
    HALP_ON_NATIVE(true, __heq(a.native(), b.native()))
    return !isunordered(a, b) && a.rank() == b.rank();
  }
  HALP_HOST_DEVICE friend constexpr std::partial_ordering operator<=>(X a, X b) {
    if (isunordered(a, b)) return std::partial_ordering::unordered;
    return a.rank() <=> b.rank();
  }
  HALP_HOST_DEVICE friend constexpr bool operator<(X a, X b) {
    HALP_ON_NATIVE(true, __hlt(a.native(), b.native()))
    return !isunordered(a, b) && a.rank() < b.rank();
  }
  HALP_HOST_DEVICE friend constexpr bool operator<=(X a, X b) {
    HALP_ON_NATIVE(true, __hle(a.native(), b.native()))
    return !isunordered(a, b) && a.rank() <= b.rank();
  }
  HALP_HOST_DEVICE friend constexpr bool operator>(X a, X b) { return b < a; }
  HALP_HOST_DEVICE friend constexpr bool operator>=(X a, X b) { return b <= a; }
  HALP_HOST_DEVICE friend constexpr bool isunordered(X a, X b) { return isnan(a) || isnan(b); }
  HALP_HOST_DEVICE friend constexpr bool isless(X a, X b) { return a < b; }
  HALP_HOST_DEVICE friend constexpr bool islessequal(X a, X b) { return a <= b; }
  HALP_HOST_DEVICE friend constexpr bool isgreater(X a, X b) { return a > b; }
  HALP_HOST_DEVICE friend constexpr bool isgreaterequal(X a, X b) { return a >= b; }
  HALP_HOST_DEVICE friend constexpr bool islessgreater(X a, X b) { return a < b || a > b; }

  HALP_HOST_DEVICE friend constexpr bool isnan(X a) {
    if constexpr (F.is_signed() && !F.has_negative_zero()) return a.code_ == sign_mask;
    return a.magnitude() > last_number;
  }
  HALP_HOST_DEVICE friend constexpr bool isinf(X a) {
    return own().has_infinity() && a.magnitude() == last_number;
  }
  HALP_HOST_DEVICE friend constexpr bool isfinite(X a) { return !isnan(a) && !isinf(a); }
  HALP_HOST_DEVICE friend constexpr bool isnormal(X a) { return fpclassify(a) == FP_NORMAL; }
  HALP_HOST_DEVICE friend constexpr int fpclassify(X a) {
    if (!isfinite(a)) return isnan(a) ? FP_NAN : FP_INFINITE;
    if (!own().is_signed() || a.magnitude() >> own().mantissa_bits != 0) return FP_NORMAL;
    return a.rank() == 0 ? FP_ZERO : FP_SUBNORMAL;
  }
  HALP_HOST_DEVICE friend constexpr bool signbit(X a) {
    return (a.code_ & sign_mask) != 0 && (own().has_negative_zero() || !isnan(a));
  }
  HALP_HOST_DEVICE friend constexpr X abs(X a) { return a.with_sign(false); }
  HALP_HOST_DEVICE friend constexpr X fabs(X a) { return abs(a); }
  HALP_HOST_DEVICE friend constexpr X copysign(X a, X b) { return a.with_sign(signbit(b)); }
  HALP_HOST_DEVICE friend constexpr X fmin(X a, X b) { return isnan(a) || b < a ? b : a; }
  HALP_HOST_DEVICE friend constexpr X fmax(X a, X b) { return isnan(a) || b > a ? b : a; }
  HALP_HOST_DEVICE friend constexpr X fdim(X a, X b) { return a <= b ? X(0) : a - b; }

  HALP_HOST_DEVICE friend constexpr X scalbln(X a, long exponent) {
    constexpr long limit = 4096;  // Takes any value out of any format's range.
    detail::Unpacked exact = detail::unpack(a.value());
    exact.exponent +=
        static_cast<int>(exponent < -limit ? -limit : (exponent > limit ? limit : exponent));
    return of(exact, Mode, {});
  }
  HALP_HOST_DEVICE friend constexpr X scalbn(X a, int exponent) { return scalbln(a, exponent); }
  HALP_HOST_DEVICE friend constexpr X ldexp(X a, int exponent) { return scalbln(a, exponent); }
  HALP_HOST_DEVICE friend constexpr int ilogb(X a) {
    if (!isfinite(a)) return isnan(a) ? FP_ILOGBNAN : std::numeric_limits<int>::max();
    return fpclassify(a) == FP_ZERO ? FP_ILOGB0 : detail::unpack(a.value()).exponent;
  }
  HALP_HOST_DEVICE friend constexpr X frexp(X a, int* exponent) {
    *exponent = isfinite(a) && fpclassify(a) != FP_ZERO ? ilogb(a) + 1 : 0;
    return *exponent == 0 ? a : ldexp(a, -*exponent);
  }
  HALP_HOST_DEVICE friend X modf(X a, X* whole) {
    *whole = trunc(a);
    return copysign(isinf(a) ? X(0) : a - *whole, a);
  }

  HALP_HOST_DEVICE friend constexpr X nextafter(X from, X to) {
    if (isnan(from)) return from;
    if (isnan(to) || from == to) return to;
    if (isinf(from)) return from_code(from.code_ - 1);
    const bool rising = from < to;
    const double nudge = std::numeric_limits<double>::denorm_min();
    const Rounding mode = rising ? Rounding::up : Rounding::down;
    Format unflushed = own();  // Flushing would undo a step from zero.
    if (unflushed.subnormals == Subnormals::flush) unflushed.subnormals = Subnormals::none;
    const detail::Unpacked beyond = detail::fused(rising ? nudge : -nudge, 0.5, from.value(), mode);
    return from_code(detail::encode(beyond, unflushed, mode, 0));
  }

// These are evaluated in double and then rounded, so they are correct unless the true value lies
// within the C library's error, about 2^-52 of it, of a point where the rounding changes.
#define HALP_UNARY(Result, name)                                                     \
  HALP_HOST_DEVICE friend Result name(X a) {                                         \
    return in_default_environment([](double x) { return std::name(x); }, a.value()); \
  }
// These have no zero or pole but at 0, and can leave a double's range.
#define HALP_STEEP(name)                                                                           \
  HALP_HOST_DEVICE friend X name(X a) {                                                            \
    return of_result(in_default_environment([](double x) { return std::name(x); }, a.value()), a); \
  }
#define HALP_BINARY(name)                                                                          \
  HALP_HOST_DEVICE friend X name(X a, X b) {                                                       \
    return X(in_default_environment([](double x, double y) { return std::name(x, y); }, a.value(), \
                                    b.value()));                                                   \
  }
  // clang-format off
  HALP_STEEP(exp) HALP_STEEP(exp2) HALP_STEEP(expm1) HALP_STEEP(sinh) HALP_STEEP(cosh)
  HALP_STEEP(erfc) HALP_STEEP(tgamma)
  HALP_UNARY(X, log) HALP_UNARY(X, log2) HALP_UNARY(X, log10) HALP_UNARY(X, log1p)
  HALP_UNARY(X, sin) HALP_UNARY(X, cos) HALP_UNARY(X, tan)
  HALP_UNARY(X, asin) HALP_UNARY(X, acos) HALP_UNARY(X, atan)
  HALP_UNARY(X, tanh) HALP_UNARY(X, asinh) HALP_UNARY(X, acosh) HALP_UNARY(X, atanh)
  HALP_UNARY(X, cbrt) HALP_UNARY(X, erf) HALP_UNARY(X, lgamma)
  HALP_UNARY(X, floor) HALP_UNARY(X, ceil) HALP_UNARY(X, trunc) HALP_UNARY(X, round)
  HALP_UNARY(X, rint) HALP_UNARY(X, nearbyint) HALP_UNARY(X, logb)
  HALP_UNARY(long, lround) HALP_UNARY(long, lrint)
  HALP_UNARY(long long, llround) HALP_UNARY(long long, llrint)
  HALP_BINARY(hypot) HALP_BINARY(atan2) HALP_BINARY(fmod) HALP_BINARY(remainder)
#undef HALP_UNARY
#undef HALP_STEEP
#undef HALP_BINARY
      // clang-format on

      HALP_HOST_DEVICE friend X pow(X a, X b) {
    const double power = in_default_environment([](double x, double y) { return std::pow(x, y); },
                                                a.value(), b.value());
    return isfinite(b) ? of_result(power, a) : X(power);
  }
  // An integer exponent is a count, and is not rounded: in e4m3, 17 would become even.
  template <std::integral N>
  HALP_HOST_DEVICE friend X pow(X a, N n) {
    const double power = in_default_environment(
        [](double x, N y) { return std::pow(x, static_cast<double>(y)); }, a.value(), n);
    return of_result(power, a);
  }
  // Without this, GCC's pow(complex, int) would take 0.5 for 0.
  template <std::same_as<std::complex<X>> Z, std::floating_point T>
  friend Z pow(const Z& z, T exponent) {
    return std::pow(z, X(exponent));
  }
  friend X hypot(X a, X b, X c) {
    return X(in_default_environment(
        [](double x, double y, double z) { return std::hypot(std::hypot(x, y), z); }, a.value(),
        b.value(), c.value()));
  }
  friend X remquo(X a, X b, int* quotient) {
    return X(in_default_environment([=](double x, double y) { return std::remquo(x, y, quotient); },
                                    a.value(), b.value()));
  }

  template <class Char, class Traits>
  friend std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& out, X a) {
    const DefaultFloatEnvironment environment;
    return out << a.value();
  }
  template <class Char, class Traits>
  friend std::basic_istream<Char, Traits>& operator>>(std::basic_istream<Char, Traits>& in, X& a) {
    if (const typename std::basic_istream<Char, Traits>::sentry ready(in); ready) {
      a = of(detail::read_number(in), Mode, {});
    }
    return in;
  }
  /// \endcond

 private:
  using Codes = detail::Codes<F>;
  using Operation = detail::Operation;

  static constexpr std::uint64_t sign_mask = F.sign_bit();
  /// The greatest magnitude that is not NaN.
  static constexpr std::uint64_t last_number = F.max_code() + (F.has_infinity() ? 1 : 0);

  /// A copy of `F`, as device code cannot refer to a template's parameter.
  HALP_INLINE static constexpr Format own() {
    constexpr Format copy = F;
    return copy;
  }

  HALP_INLINE auto native() const { return std::bit_cast<Native>(code_); }

  /// from_code(), for a code that has no stray bits.
  HALP_HOT HALP_HOST_DEVICE static constexpr X with_code(std::uint64_t code) {
    X result{};
    result.code_ = static_cast<Code>(code);
    return result;
  }

  /// The bits that a rounding in `mode` reads.
  HALP_HOT HALP_HOST_DEVICE static constexpr std::uint32_t bits(Rounding mode, RandomWord random) {
#ifdef __CUDA_ARCH__
    if constexpr (is_stochastic(Mode)) {
      // A RandomWord does not tell whether it holds bits, but one that is empty equals the default.
      const bool is_empty =
          std::bit_cast<std::uint64_t>(random) == std::bit_cast<std::uint64_t>(RandomWord());
      if (is_stochastic(mode) && is_empty) return detail::kernel_bits();
    }
#endif
    return random.get(is_stochastic(mode));
  }

  template <Roundable T>
  HALP_HOT HALP_HOST_DEVICE static constexpr Code code_of(T x, Rounding mode, RandomWord random) {
    if constexpr (std::floating_point<T>) {
      HALP_ON_NATIVE(mode == Rounding::near, std::bit_cast<Code>(Native(x)))
    }
    if constexpr (std::floating_point<T> || sizeof(T) <= 4) {
      HALP_ON_HOST(static_cast<Code>(Codes::convert(detail::widen(x), mode, bits(mode, random))))
    }
    return of(detail::unpack(x), mode, random).code_;
  }

  /// Whether this number, which is `x` to nearest, is `x` itself.
  template <Roundable T>
  HALP_HOST_DEVICE constexpr bool holds(T x) const {
    const detail::Unpacked ours = detail::unpack(value());
    const detail::Unpacked theirs = detail::unpack(x);
    return ours.kind == theirs.kind && ours.exponent == theirs.exponent &&
           ours.significand == theirs.significand;
  }

  HALP_HOST_DEVICE static constexpr X of(const detail::Unpacked& exact, Rounding mode,
                                         RandomWord random) {
    return from_code(detail::encode(exact, own(), mode, bits(mode, random)));
  }

  /// Rounds `y`, the C library's value at `a` of a function that has no zero or pole but at 0. An
  /// infinity or a zero elsewhere stands for a number beyond a double's range, which a directed
  /// mode may take to the greatest or the least number instead.
  HALP_HOST_DEVICE static X of_result(double y, X a) {
    using Kind = detail::Unpacked::Kind;
    const detail::Unpacked result = detail::unpack(y);
    const bool is_extreme = result.kind == Kind::infinite || result.kind == Kind::zero;
    if (Mode == Rounding::near || !is_extreme || !isfinite(a) || fpclassify(a) == FP_ZERO) {
      return X(y);
    }
    return of(detail::unpack(result.negative, 1, result.kind == Kind::zero ? -4096 : 4096), Mode,
              {});
  }

  template <Operation op>
  HALP_HOT HALP_HOST_DEVICE static constexpr X calculate(X a, X b, Rounding mode,
                                                         RandomWord random) {
    HALP_ON_NATIVE(mode == Rounding::near, detail::native_result<op>(a.native(), b.native()))
    HALP_ON_HOST(
        with_code(Codes::template calculate<op>(a.code_, b.code_, mode, bits(mode, random))))
    return of(detail::exact_result<op>(a.value(), b.value(), mode), mode, random);
  }

  template <Operation op>
  HALP_HOT HALP_HOST_DEVICE static constexpr X operate(X a, X b) {
    if constexpr (sizeof(Code) == 1 && !is_stochastic(Mode)) {
      HALP_ON_HOST(with_code(Codes::template look_up<op, Mode>(a.code_, b.code_)))
    }
    return calculate<op>(a, b, Mode, {});
  }

  HALP_HOST_DEVICE constexpr std::uint64_t magnitude() const { return code_ & (sign_mask - 1); }

  /// An integer that is in the same order as the values are. Not for NaN.
  HALP_HOST_DEVICE constexpr std::int64_t rank() const {
    auto size = static_cast<std::int64_t>(magnitude());
    if constexpr (F.is_signed() && F.subnormals != Subnormals::gradual) {
      if (size >> own().mantissa_bits == 0) size = 0;
    }
    return (code_ & sign_mask) != 0 ? -size : size;
  }

  HALP_HOST_DEVICE constexpr BasicFloat with_sign(bool negative) const {
    if (!own().is_signed()) return negative ? from_code(own().nan_code()) : *this;
    // Where there is no -0, flipping the sign bit would turn zero and NaN into each other.
    if (magnitude() == 0 && !own().has_negative_zero()) return *this;
    return from_code(negative ? magnitude() | sign_mask : magnitude());
  }

  Code code_;
};

/// A float with `E` exponent bits and `M` mantissa bits, IEEE-style unless `Options` says
/// otherwise: `LowFloat<5, 10>` is fp16, and `LowFloat<4, 3, FormatOptions{.saturate = true}>`
/// clamps at 240. For a named format, write `BasicFloat<formats::e4m3fn>`.
template <int E, int M, FormatOptions Options = FormatOptions{}>
using LowFloat = BasicFloat<Format::make(E, M, Options)>;

/// The LowFloat `T`, with operators, functions and conversions that round in `Mode`:
///
///     Rounded<LowFloat<5, 10>, Rounding::up> third = 1;
///     third /= 3;  // The least fp16 number above 1/3.
///
/// It has the layout of `T`, and a cast converts between the two exactly.
template <class T, Rounding Mode>
using Rounded = BasicFloat<T::format, Mode>;

}  // namespace halp

/// \cond
template <halp::Format F, halp::Rounding Mode>
struct std::hash<halp::BasicFloat<F, Mode>> {
  std::size_t operator()(halp::BasicFloat<F, Mode> x) const noexcept {
    return std::hash<std::uint64_t>()(fpclassify(x) == FP_ZERO ? 0 : x.code());  // As -0 == 0.
  }
};

template <halp::Format F, halp::Rounding Mode>
struct std::numeric_limits<halp::BasicFloat<F, Mode>> {
 private:
  using X = halp::BasicFloat<F, Mode>;
  static constexpr bool is_nearest = Mode == halp::Rounding::near || Mode == halp::Rounding::away;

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
      !halp::is_stochastic(Mode) && Mode != halp::Rounding::odd &&
      (F == halp::formats::fp16 || F == halp::formats::fp32 || F == halp::formats::fp64);
  static constexpr bool traps = !F.has_nan();
  static constexpr bool tinyness_before = false;
  static constexpr float_round_style round_style =
      is_nearest                     ? round_to_nearest
      : Mode == halp::Rounding::zero ? round_toward_zero
      : Mode == halp::Rounding::up   ? round_toward_infinity
      : Mode == halp::Rounding::down ? round_toward_neg_infinity
                                     : round_indeterminate;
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
  static constexpr X round_error() { return X(is_nearest ? 0.5 : 1.0, halp::Rounding::up); }
  static constexpr X denorm_min() { return X(F.min_positive(), halp::Rounding::zero); }
  static constexpr X infinity() { return X::from_code(has_infinity ? F.max_code() + 1 : 0); }
  static constexpr X quiet_NaN() { return X::from_code(has_quiet_NaN ? F.nan_code() : 0); }
  static constexpr X signaling_NaN() {
    return has_signaling_NaN ? X::from_code(F.max_code() + 2) : quiet_NaN();
  }
};
/// \endcond
