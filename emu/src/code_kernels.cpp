// SIMD conversion between the values of a format and its codes.
//
// A normal value's magnitude is its carrier's bits, shifted and rebiased. A subnormal one's is a
// count of steps, which appears in the low bits once a magic number with that spacing is added.
#include <cmath>

#include "round_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "code_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
class Codec {
  using C = Carrier<T>;
  using Bits = typename C::Bits;
  using Int = hwy::MakeSigned<T>;
  using D = hn::ScalableTag<T>;
  using DI = hn::RebindToSigned<D>;
  using DU = hn::RebindToUnsigned<D>;

 public:
  explicit Codec(const Format& format)
      : format_(format),
        dropped_(C::mantissa_bits - format.mantissa_bits),
        sign_shift_(C::width - format.bits()),
        rebias_(static_cast<Bits>(C::bias - format.bias) << format.mantissa_bits),
        magic_(
            static_cast<T>(pow2(format.min_exponent() - format.mantissa_bits + C::mantissa_bits))) {
  }

  void pack(const T* values, Bits* codes, std::size_t size) const {
    const D d;
    const DU du;
    const auto magic = hn::Set(d, magic_);
    const auto min_normal = hn::Set(d, static_cast<T>(format_.min_normal()));
    const auto infinite = hn::Set(du, static_cast<Bits>(format_.max_code() + 1));
    const auto nan = hn::Set(du, static_cast<Bits>(format_.nan_code()));
    std::size_t i = 0;
    for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
      const auto x = hn::LoadU(d, values + i);
      const auto a = hn::Abs(x);
      const auto normal =
          hn::Sub(hn::ShiftRightSame(hn::BitCast(du, a), dropped_), hn::Set(du, rebias_));
      const auto subnormal = hn::Sub(hn::BitCast(du, hn::Add(a, magic)), hn::BitCast(du, magic));
      auto code = hn::IfThenElse(hn::RebindMask(du, hn::Lt(a, min_normal)), subnormal, normal);
      code = hn::IfThenElse(hn::RebindMask(du, hn::IsInf(a)), infinite, code);
      code = hn::IfThenElse(hn::RebindMask(du, hn::IsNaN(a)), nan, code);
      const auto sign = hn::ShiftRightSame(hn::BitCast(du, hn::Xor(x, a)), sign_shift_);
      hn::StoreU(hn::Or(code, sign), du, codes + i);
    }
    for (; i < size; ++i) codes[i] = static_cast<Bits>(halp::encode(values[i], format_));
  }

  void unpack(const Bits* codes, T* values, std::size_t size) const {
    const D d;
    const DU du;
    const DI di;
    const auto magic = hn::Set(d, magic_);
    const auto nan = hn::Set(d, std::numeric_limits<T>::quiet_NaN());
    const auto past_max = format_.has_infinity() ? hn::Set(d, static_cast<T>(HUGE_VAL)) : nan;
    const auto sign_bit = hn::Set(du, static_cast<Bits>(format_.sign_bit()));
    const auto max_code = hn::Set(di, static_cast<Int>(format_.max_code()));
    const auto first_normal = hn::Set(di, Int{1} << format_.mantissa_bits);
    const bool gradual = format_.subnormals == Subnormals::gradual;
    const bool negative_zero = format_.has_negative_zero();
    std::size_t i = 0;
    for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
      const auto code = hn::LoadU(du, codes + i);
      const auto magnitude = hn::And(code, hn::Sub(sign_bit, hn::Set(du, 1)));
      const auto rank = hn::BitCast(di, magnitude);
      const auto normal =
          hn::BitCast(d, hn::ShiftLeftSame(hn::Add(magnitude, hn::Set(du, rebias_)), dropped_));
      const auto subnormal =
          gradual ? hn::Sub(hn::Or(magic, hn::BitCast(d, magnitude)), magic) : hn::Zero(d);
      auto x = hn::IfThenElse(hn::RebindMask(d, hn::Lt(rank, first_normal)), subnormal, normal);
      const auto excess = hn::Sub(rank, max_code);
      x = hn::IfThenElse(hn::RebindMask(d, hn::Gt(excess, hn::Zero(di))), past_max, x);
      x = hn::IfThenElse(hn::RebindMask(d, hn::Gt(excess, hn::Set(di, 1))), nan, x);
      const auto sign = hn::And(code, sign_bit);
      x = hn::Or(x, hn::BitCast(d, hn::ShiftLeftSame(sign, sign_shift_)));
      if (!negative_zero) {
        x = hn::IfThenElse(hn::RebindMask(d, hn::Eq(hn::Or(sign, magnitude), sign_bit)), nan, x);
      }
      hn::StoreU(x, d, values + i);
    }
    for (; i < size; ++i) values[i] = static_cast<T>(halp::decode(codes[i], format_));
  }

 private:
  Format format_;
  int dropped_;
  int sign_shift_;
  Bits rebias_;
  T magic_;
};

}  // namespace

void pack_floats(const float* in, std::uint32_t* out, std::size_t size, const Format& format) {
  Codec<float>(format).pack(in, out, size);
}
void pack_doubles(const double* in, std::uint64_t* out, std::size_t size, const Format& format) {
  Codec<double>(format).pack(in, out, size);
}
void unpack_floats(const std::uint32_t* in, float* out, std::size_t size, const Format& format) {
  Codec<float>(format).unpack(in, out, size);
}
void unpack_doubles(const std::uint64_t* in, double* out, std::size_t size, const Format& format) {
  Codec<double>(format).unpack(in, out, size);
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(pack_floats);
HWY_EXPORT(pack_doubles);
HWY_EXPORT(unpack_floats);
HWY_EXPORT(unpack_doubles);

void pack_kernel(const float* values, std::uint32_t* codes, std::size_t size,
                 const Format& format) {
  HWY_DYNAMIC_DISPATCH(pack_floats)(values, codes, size, format);
}
void pack_kernel(const double* values, std::uint64_t* codes, std::size_t size,
                 const Format& format) {
  HWY_DYNAMIC_DISPATCH(pack_doubles)(values, codes, size, format);
}
void unpack_kernel(const std::uint32_t* codes, float* values, std::size_t size,
                   const Format& format) {
  HWY_DYNAMIC_DISPATCH(unpack_floats)(codes, values, size, format);
}
void unpack_kernel(const std::uint64_t* codes, double* values, std::size_t size,
                   const Format& format) {
  HWY_DYNAMIC_DISPATCH(unpack_doubles)(codes, values, size, format);
}

}  // namespace halp::detail
#endif
