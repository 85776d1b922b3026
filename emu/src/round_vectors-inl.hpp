// What the rounding kernels share. Like them, this is compiled once for each instruction set.
#if defined(HALP_ROUND_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALP_ROUND_VECTORS_INL
#undef HALP_ROUND_VECTORS_INL
#else
#define HALP_ROUND_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <cmath>

#include "round_kernels.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Wide enough for AVX-512, and fixed so that vectors can be members.
template <class T>
using Floats = hn::CappedTag<T, 64 / sizeof(T)>;
template <class T>
using Words = hn::RebindToUnsigned<Floats<T>>;
template <class T>
using Ints = hn::RebindToSigned<Floats<T>>;
template <class T>
using Draws = hn::Rebind<std::uint32_t, Floats<T>>;
template <class T>
using Vec = hn::Vec<Floats<T>>;
template <class T>
using DrawVec = hn::Vec<Draws<T>>;

template <class T>
HWY_INLINE Vec<T> splat(double x) {
  return hn::Set(Floats<T>(), static_cast<T>(x));
}
template <class T>
HWY_INLINE auto word(std::uint64_t x) {
  return hn::Set(Words<T>(), static_cast<typename Carrier<T>::Bits>(x));
}
template <class T>
HWY_INLINE auto bits_of(Vec<T> x) {
  return hn::BitCast(Words<T>(), x);
}
template <class T>
HWY_INLINE Vec<T> from_bits(hn::Vec<Words<T>> x) {
  return hn::BitCast(Floats<T>(), x);
}

/// RandomStream::Segment::bits, for consecutive indices.
template <class T>
class Generator {
  using Segment = RandomStream::Segment;

 public:
  HWY_INLINE Generator(const Segment& segment, std::uint32_t first) {
    const Draws<T> d;
    // Not Iota(d, first), whose scalar fallbacks do not all wrap round.
    const auto index = hn::Add(hn::Iota(d, 0), hn::Set(d, first));
    counter_ = hn::Add(hn::Mul(index, hn::Set(d, Segment::stride)), hn::Set(d, segment.offset));
    twist_ = hn::Set(d, segment.twist);
  }

  HWY_INLINE DrawVec<T> next() {
    const Draws<T> d;
    auto x = counter_;
    counter_ = hn::Add(x, hn::Set(d, static_cast<std::uint32_t>(hn::Lanes(d) * Segment::stride)));
    x = hn::Add(hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(d, Segment::first)), twist_);
    return hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(d, Segment::second));
  }

 private:
  DrawVec<T> counter_;
  DrawVec<T> twist_;
};

/// `step` where floor(fraction·2^31) + random/2 ≥ 2^31, else zero.
template <class T>
HWY_INLINE Vec<T> step_at_random(Vec<T> fraction, DrawVec<T> random, Vec<T> step) {
  const Floats<T> d;
  const hn::RebindToSigned<Draws<T>> d32;
  const auto draw = hn::BitCast(d32, hn::ShiftRight<1>(random));
  const auto scaled = hn::Mul(fraction, splat<T>(0x1p31));
  if constexpr (sizeof(T) == 4) {
#if HWY_TARGET == HWY_AVX2
    // ConvertTo spends three more instructions on values out of range, which these are not.
    const hn::Vec<Ints<T>> odds{_mm256_cvttps_epi32(scaled.raw)};
#else
    const auto odds = hn::ConvertTo(d32, scaled);
#endif
    const auto sum = hn::Add(hn::BitCast(Words<T>(), odds), hn::BitCast(Words<T>(), draw));
    return hn::And(step, hn::BitCast(d, hn::BroadcastSignBit(hn::BitCast(d32, sum))));
  } else {
    return hn::IfThenElseZero(hn::Ge(scaled, hn::Sub(splat<T>(0x1p31), hn::PromoteTo(d, draw))),
                              step);
  }
}

template <class T>
HWY_INLINE auto exponent_word(int exponent) {
  return word<T>(static_cast<std::uint64_t>(exponent) << Carrier<T>::mantissa_bits);
}

/// The power of two at the foot of the value's binade, or `lowest` if that is more.
template <class T>
HWY_INLINE Vec<T> binade_of(Vec<T> x, Vec<T> lowest) {
  return hn::Max(hn::And(x, splat<T>(HUGE_VAL)), lowest);
}

/// The definition, for elements [begin, end).
template <class T>
HWY_NOINLINE void round_scalars(const T* in, T* out, std::size_t begin, std::size_t end,
                                const RoundJob& job) {
  for (std::size_t i = begin; i < end; ++i) {
    const std::uint32_t random = job.segment.bits(job.first + static_cast<std::uint32_t>(i));
    out[i] = static_cast<T>(
        halp::round(in[i] * job.factors[0] * job.factors[1], job.format, job.mode, random));
  }
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
