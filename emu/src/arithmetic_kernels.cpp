// Results rounded to odd, from the hardware's nearest result and the sign of its error.
#include "arithmetic_kernels.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "arithmetic_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

#include "round_vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

/// A result rounded to nearest.
template <class T>
struct Nearest {
  Vec<T> value;
  Vec<T> error;  ///< Has the sign of exact - value, or is zero with it. NaN if that is not known.
};

/// c - a·b, rounded once.
template <class T>
HWY_INLINE Vec<T> residual(Vec<T> a, Vec<T> b, Vec<T> c) {
#if HWY_NATIVE_FMA
  return hn::NegMulAdd(a, b, c);
#else
  const Floats<T> d;
  std::array<std::array<T, 64 / sizeof(T)>, 3> lanes{};
  hn::StoreU(a, d, lanes[0].data());
  hn::StoreU(b, d, lanes[1].data());
  hn::StoreU(c, d, lanes[2].data());
  for (std::size_t i = 0; i < hn::Lanes(d); ++i) {
    lanes[2][i] = std::fma(-lanes[0][i], lanes[1][i], lanes[2][i]);
  }
  return hn::LoadU(d, lanes[2].data());
#endif
}

/// `error`, or NaN where `size` is so small that a residual may have underflowed. Where `factor` is
/// zero the result is exact, whatever the size.
template <class T>
HWY_INLINE Vec<T> unless_tiny(Vec<T> error, Vec<T> size, Vec<T> factor) {
  const auto least = splat<T>(pow2(Carrier<T>::min_exponent + Carrier<T>::mantissa_bits + 3));
  const auto known = hn::Or(hn::Ge(size, least), hn::Eq(factor, hn::Zero(Floats<T>())));
  return hn::IfThenElse(known, error, splat<T>(std::numeric_limits<double>::quiet_NaN()));
}

/// Knuth's TwoSum. `flip` is -0 to give x - x the sign that it has in rounding down, or else +0.
template <class T>
HWY_INLINE Nearest<T> sum(Vec<T> a, Vec<T> b, Vec<T> flip) {
  const auto s = hn::Xor(hn::Add(hn::Xor(a, flip), hn::Xor(b, flip)), flip);
  const auto from_b = hn::Sub(s, a);
  return {s, hn::Add(hn::Sub(a, hn::Sub(s, from_b)), hn::Sub(b, from_b))};
}

template <class T>
HWY_INLINE Nearest<T> product(Vec<T> a, Vec<T> b) {
  const auto p = hn::Mul(a, b);
  return {p, unless_tiny<T>(hn::Neg(residual<T>(a, b, p)), hn::Abs(p),
                            hn::Min(hn::Abs(a), hn::Abs(b)))};
}

template <ArrayOperation Op, class T>
HWY_INLINE Nearest<T> nearest(const std::array<const T*, 3>& operands, std::size_t i, Vec<T> flip) {
  const Floats<T> d;
  const auto a = hn::LoadU(d, operands[0] + i);
  if constexpr (Op == ArrayOperation::convert) {
    return {a, hn::Zero(d)};
  } else if constexpr (Op == ArrayOperation::sqrt) {
    const auto root = hn::Sqrt(a);
    return {root, unless_tiny<T>(residual<T>(root, root, a), a, a)};
  } else {
    const auto b = hn::LoadU(d, operands[1] + i);
    if constexpr (Op == ArrayOperation::add) {
      return sum<T>(a, b, flip);
    } else if constexpr (Op == ArrayOperation::subtract) {
      return sum<T>(a, hn::Neg(b), flip);
    } else if constexpr (Op == ArrayOperation::multiply) {
      return product<T>(a, b);
    } else if constexpr (Op == ArrayOperation::divide) {
      const auto q = hn::Div(a, b);
      const auto error = hn::Xor(residual<T>(q, b, a), hn::And(b, splat<T>(-0.0)));
      return {q, unless_tiny<T>(error, hn::Min(hn::Abs(a), hn::Abs(q)), a)};
    } else {  // The products of narrow factors are exact. Others are left to the definition.
      const Nearest<T> p = product<T>(a, b);
      const Nearest<T> s = sum<T>(p.value, hn::LoadU(d, operands[2] + i), flip);
      return {s.value, hn::IfThenElse(hn::Eq(p.error, hn::Zero(d)), s.error,
                                      splat<T>(std::numeric_limits<double>::quiet_NaN()))};
    }
  }
}

template <class T>
struct Proxy {
  Vec<T> value;
  hn::Mask<Floats<T>> known;  ///< The lanes in which `value` is right, and within ±max.
};

template <class T>
HWY_INLINE Proxy<T> to_odd(const Nearest<T>& result, T max) {
  const Floats<T> d;
  const auto& [value, error] = result;
  // Where the error points toward zero, truncating takes one off the bits.
  const auto inward = hn::ShiftRight<Carrier<T>::width - 1>(bits_of<T>(hn::Xor(value, error)));
  const auto odd = from_bits<T>(hn::Or(hn::Sub(bits_of<T>(value), inward), word<T>(1)));
  const auto proxy = hn::IfThenElse(hn::Eq(error, hn::Zero(d)), value, odd);
  return {proxy, hn::And(hn::Le(hn::Abs(proxy), hn::Set(d, max)), hn::Eq(error, error))};
}

template <class T>
HWY_INLINE void add_counts(Vec<T> proxy, Vec<T> rounded, T tiny, FlagCounts& flags) {
  const Floats<T> d;
  const auto differs = hn::Gt(hn::Abs(hn::Sub(proxy, rounded)), hn::Zero(d));  // Not for NaN.
  flags.inexact += hn::CountTrue(d, differs);
  flags.underflow += hn::CountTrue(d, hn::And(differs, hn::Lt(hn::Abs(proxy), hn::Set(d, tiny))));
}

/// Calls `visit` with the operation as a constant.
template <class Visit>
auto with_constant(ArrayOperation operation, const Visit& visit) {
  using enum ArrayOperation;
  switch (operation) {
    case convert: return visit(std::integral_constant<ArrayOperation, convert>());
    case sqrt: return visit(std::integral_constant<ArrayOperation, sqrt>());
    case add: return visit(std::integral_constant<ArrayOperation, add>());
    case subtract: return visit(std::integral_constant<ArrayOperation, subtract>());
    case multiply: return visit(std::integral_constant<ArrayOperation, multiply>());
    case divide: return visit(std::integral_constant<ArrayOperation, divide>());
    case fma: break;
  }
  return visit(std::integral_constant<ArrayOperation, fma>());
}

template <ArrayOperation Op, class T>
bool write_proxies(const std::array<const T*, 3> operands, T* proxies, std::size_t size, T max,
                   Rounding mode) {
  const Floats<T> d;
  const auto flip = splat<T>(mode == Rounding::down ? -0.0 : 0.0);
  auto all_known = hn::Eq(flip, flip);
  for (std::size_t i = 0; i < size; i += hn::Lanes(d)) {
    const auto [proxy, known] = to_odd<T>(nearest<Op>(operands, i, flip), max);
    all_known = hn::And(all_known, known);
    hn::StoreU(hn::IfThenElse(known, proxy, splat<T>(std::numeric_limits<double>::quiet_NaN())), d,
               proxies + i);
  }
  return !hn::AllTrue(d, all_known);
}

template <class T>
bool proxies_of(ArrayOperation operation, const std::array<const T*, 3>& in, T* out,
                std::size_t size, T max, Rounding mode) {
  return with_constant(operation,
                       [&](auto op) { return write_proxies<op.value>(in, out, size, max, mode); });
}

template <class T>
FlagCounts count(const T* proxies, const T* rounded, T* out, std::size_t size, T tiny) {
  const Floats<T> d;
  FlagCounts flags;
  for (std::size_t i = 0; i < size; i += hn::Lanes(d)) {
    const auto result = hn::LoadU(d, rounded + i);
    add_counts<T>(hn::LoadU(d, proxies + i), result, tiny, flags);
    hn::StoreU(result, d, out + i);
  }
  return flags;
}

/// Rounds each proxy by adding and subtracting a number whose last bit is worth one step of the
/// format there, as round_kernels.cpp does.
template <ArrayOperation Op, class T>
std::size_t write_nearest(const std::array<const T*, 3> operands, T* out, std::size_t size,
                          const Format& format, FlagCounts& flags) {
  const Floats<T> d;
  const int spare = Carrier<T>::mantissa_bits - format.mantissa_bits;
  const auto tiny = static_cast<T>(format.min_normal());
  // Above this, the sum could overflow.
  const double top = pow2(Carrier<T>::max_exponent - spare - 1);
  const auto max = static_cast<T>(std::min(format.max(), top));
  if (tiny > top) return 0;
  FlagCounts counts;  // Local, so that they can stay in registers.
  std::size_t i = 0;
  for (; i < size; i += hn::Lanes(d)) {
    const auto [proxy, known] = to_odd<T>(nearest<Op>(operands, i, hn::Zero(d)), max);
    if (HWY_UNLIKELY(!hn::AllTrue(d, known))) break;
    const auto a = hn::Abs(proxy);
    const auto magic = from_bits<T>(
        hn::Add(bits_of<T>(binade_of<T>(a, hn::Set(d, tiny))), exponent_word<T>(spare)));
    const auto magnitude = hn::Sub(hn::Add(a, magic), magic);
    add_counts<T>(a, magnitude, tiny, counts);
    hn::StoreU(hn::Or(magnitude, hn::Xor(proxy, a)), d, out + i);
  }
  flags.inexact += counts.inexact;
  flags.underflow += counts.underflow;
  return i;
}

template <class T>
std::size_t nearest_of(ArrayOperation operation, const std::array<const T*, 3>& in, T* out,
                       std::size_t size, const Format& format, FlagCounts& flags) {
  if (format.subnormals != Subnormals::gradual || !format.has_negative_zero() ||
      format.mantissa_bits < 1 || format.mantissa_bits >= Carrier<T>::mantissa_bits ||
      format.min_exponent() < Carrier<T>::min_exponent) {
    return 0;
  }
  return with_constant(
      operation, [&](auto op) { return write_nearest<op.value>(in, out, size, format, flags); });
}

}  // namespace

std::size_t nearest_floats(ArrayOperation operation, const std::array<const float*, 3>& operands,
                           float* out, std::size_t size, const Format& format, FlagCounts& flags) {
  return nearest_of(operation, operands, out, size, format, flags);
}
std::size_t nearest_doubles(ArrayOperation operation, const std::array<const double*, 3>& operands,
                            double* out, std::size_t size, const Format& format,
                            FlagCounts& flags) {
  return nearest_of(operation, operands, out, size, format, flags);
}
bool float_proxies(ArrayOperation operation, const std::array<const float*, 3>& operands,
                   float* proxies, std::size_t size, float max, Rounding mode) {
  return proxies_of(operation, operands, proxies, size, max, mode);
}
bool double_proxies(ArrayOperation operation, const std::array<const double*, 3>& operands,
                    double* proxies, std::size_t size, double max, Rounding mode) {
  return proxies_of(operation, operands, proxies, size, max, mode);
}
FlagCounts count_floats(const float* proxies, const float* rounded, float* out, std::size_t size,
                        float tiny) {
  return count(proxies, rounded, out, size, tiny);
}
FlagCounts count_doubles(const double* proxies, const double* rounded, double* out,
                         std::size_t size, double tiny) {
  return count(proxies, rounded, out, size, tiny);
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(nearest_floats);
HWY_EXPORT(nearest_doubles);
HWY_EXPORT(float_proxies);
HWY_EXPORT(double_proxies);
HWY_EXPORT(count_floats);
HWY_EXPORT(count_doubles);

std::size_t nearest_kernel(ArrayOperation operation, const std::array<const float*, 3>& operands,
                           float* out, std::size_t size, const Format& format, FlagCounts& flags) {
  return HWY_DYNAMIC_DISPATCH(nearest_floats)(operation, operands, out, size, format, flags);
}
std::size_t nearest_kernel(ArrayOperation operation, const std::array<const double*, 3>& operands,
                           double* out, std::size_t size, const Format& format, FlagCounts& flags) {
  return HWY_DYNAMIC_DISPATCH(nearest_doubles)(operation, operands, out, size, format, flags);
}
bool proxy_kernel(ArrayOperation operation, const std::array<const float*, 3>& operands,
                  float* proxies, std::size_t size, float max, Rounding mode) {
  return HWY_DYNAMIC_DISPATCH(float_proxies)(operation, operands, proxies, size, max, mode);
}
bool proxy_kernel(ArrayOperation operation, const std::array<const double*, 3>& operands,
                  double* proxies, std::size_t size, double max, Rounding mode) {
  return HWY_DYNAMIC_DISPATCH(double_proxies)(operation, operands, proxies, size, max, mode);
}
FlagCounts count_kernel(const float* proxies, const float* rounded, float* out, std::size_t size,
                        float tiny) {
  return HWY_DYNAMIC_DISPATCH(count_floats)(proxies, rounded, out, size, tiny);
}
FlagCounts count_kernel(const double* proxies, const double* rounded, double* out, std::size_t size,
                        double tiny) {
  return HWY_DYNAMIC_DISPATCH(count_doubles)(proxies, rounded, out, size, tiny);
}

}  // namespace halp::detail
#endif
