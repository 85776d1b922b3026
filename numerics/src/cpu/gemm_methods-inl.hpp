// The ways in which a GEMM's kernel adds one term to a vector of sums. This is compiled once for
// each instruction set.
//
// Chain is the definition. The others take Quads: each lane is four bytes, and they add the four
// products exactly. Highway 1.0 has no such operation, so the instructions are named here.
#if defined(HALP_GEMM_METHODS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HALP_GEMM_METHODS_INL
#undef HALP_GEMM_METHODS_INL
#else
#define HALP_GEMM_METHODS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <optional>

#include "cpu/dot_instructions.hpp"
#include "cpu/gemm.hpp"

#undef HALP_HAS_PAIRS
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4  // Later targets have lower numbers.
#define HALP_HAS_PAIRS 1
#else
#define HALP_HAS_PAIRS 0
#endif
#undef HALP_IS_NEON
#if HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
#define HALP_IS_NEON 1
#else
#define HALP_IS_NEON 0
#endif

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::CappedTag<T, 64 / sizeof(T)>;
template <class T>
constexpr std::size_t lanes = hn::MaxLanes(Tag<T>());

template <class Lane, class V>
HWY_INLINE auto as(V v) {
  return hn::BitCast(hn::Repartition<Lane, hn::DFromV<V>>(), v);
}

/// sum + a·b with one rounding, which Highway's MulAdd gives only where the hardware does.
struct Chain {
  static constexpr bool exact = false;
  static constexpr std::size_t panel_rows = 6;

  template <class V>
  static HWY_INLINE V add(V sum, V a, V b) {
#if HWY_NATIVE_FMA
    return hn::MulAdd(a, b, sum);
#else
    const hn::DFromV<V> d;
    std::array<std::array<hn::TFromV<V>, hn::MaxLanes(d)>, 3> x;
    hn::StoreU(a, d, x[0].data());
    hn::StoreU(b, d, x[1].data());
    hn::StoreU(sum, d, x[2].data());
    for (std::size_t i = 0; i < x[2].size(); ++i) x[2][i] = std::fma(x[0][i], x[1][i], x[2][i]);
    return hn::LoadU(d, x[2].data());
#endif
  }
};

/// What the methods with sums of 32 bits share.
struct WideSums {
  static constexpr bool exact = true;
  static constexpr std::size_t panel_rows = 6;

  template <class V>
  static HWY_INLINE auto sum_of(V bits) {
    return as<std::int32_t>(bits);
  }
  template <class Sum>
  static HWY_INLINE Sum total(Sum sum) {
    return sum;
  }
};

/// Four products of bytes in one instruction: VNNI's, with a unsigned, or Arm's, with a signed.
/// They are written out, so that no more instruction sets need compiling. The portable target has
/// the scalar twin of the first.
struct Dot : WideSums {
  static constexpr bool is_signed = HALP_IS_NEON;

  static bool available() {
#if HALP_HAS_PAIRS
    return (HWY_TARGET <= HWY_AVX3 && dot_instructions().avx512) ||
           (HWY_TARGET == HWY_AVX2 && dot_instructions().avx2);
#else
    return !is_signed || dot_instructions().neon;
#endif
  }

  template <class Sum, class V>
  static HWY_INLINE Sum add(Sum sum, V a, V b) {
#if HALP_HAS_PAIRS && HWY_TARGET <= HWY_AVX3
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#elif HALP_HAS_PAIRS && HWY_TARGET == HWY_AVX2
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#elif HALP_IS_NEON
    __asm__(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
            : "+w"(sum.raw)
            : "w"(a.raw), "w"(b.raw));
#else
    const hn::DFromV<Sum> d;
    std::array<std::array<std::int32_t, hn::MaxLanes(d)>, 3> x;
    hn::StoreU(hn::BitCast(d, a), d, x[0].data());
    hn::StoreU(hn::BitCast(d, b), d, x[1].data());
    hn::StoreU(sum, d, x[2].data());
    for (std::size_t i = 0; i < x[2].size(); ++i) {
      for (int shift = 0; shift < 32; shift += 8) {
        x[2][i] += static_cast<std::uint8_t>(x[0][i] >> shift) *
                   static_cast<std::int8_t>(x[1][i] >> shift);
      }
    }
    sum = hn::LoadU(d, x[2].data());
#endif
    return sum;
  }
};

#if HALP_HAS_PAIRS
// NOLINTBEGIN(portability-simd-intrinsics)
/// Unsigned bytes times signed ones, with neighbours added. The sums saturate at 16 bits.
HWY_INLINE __m128i byte_pairs(__m128i a, __m128i b) { return _mm_maddubs_epi16(a, b); }
/// The sums of neighbours, from 16 bits to 32.
HWY_INLINE __m128i word_pairs(__m128i x) { return _mm_madd_epi16(x, _mm_set1_epi16(1)); }
#if HWY_TARGET <= HWY_AVX2
HWY_INLINE __m256i byte_pairs(__m256i a, __m256i b) { return _mm256_maddubs_epi16(a, b); }
HWY_INLINE __m256i word_pairs(__m256i x) { return _mm256_madd_epi16(x, _mm256_set1_epi16(1)); }
#endif
#if HWY_TARGET <= HWY_AVX3
HWY_INLINE __m512i byte_pairs(__m512i a, __m512i b) { return _mm512_maddubs_epi16(a, b); }
HWY_INLINE __m512i word_pairs(__m512i x) { return _mm512_madd_epi16(x, _mm512_set1_epi16(1)); }
#endif
// NOLINTEND(portability-simd-intrinsics)

/// An empty statement that needs the sum in a register. Without it GCC forms all of a step's
/// products before it adds any, and runs out of registers.
template <class Sum>
HWY_INLINE Sum pinned(Sum sum) {
  __asm__ volatile("" : "+v"(sum.raw));
  return sum;
}

/// Sums of 16 bits, two to a lane. They may wrap round on the way, as long as they end in range.
struct ShortPairs {
  static constexpr bool exact = true;
  static constexpr std::size_t panel_rows = 6;

  template <class V>
  static HWY_INLINE auto sum_of(V bits) {
    return as<std::int16_t>(bits);
  }
  template <class Sum, class V>
  static HWY_INLINE Sum add(Sum sum, V a, V b) {
    return pinned(hn::Add(sum, Sum{byte_pairs(as<std::uint8_t>(a).raw, as<std::int8_t>(b).raw)}));
  }
  template <class Sum>
  static HWY_INLINE auto total(Sum sum) {
    return as<std::int32_t>(Sum{word_pairs(sum.raw)});
  }
};

/// Widens at every step. With `Swapped`, b is the unsigned factor.
template <bool Swapped>
struct Pairs : WideSums {
  static constexpr std::size_t panel_rows = 5;  // word_pairs() needs a register of ones.

  template <class Sum, class V>
  static HWY_INLINE Sum add(Sum sum, V a, V b) {
    const auto pairs =
        byte_pairs(as<std::uint8_t>(Swapped ? b : a).raw, as<std::int8_t>(Swapped ? a : b).raw);
    return pinned(hn::Add(sum, Sum{word_pairs(pairs)}));
  }
};
#endif

/// Calls `visit` with the method that `quads` names.
template <class Visit>
HWY_INLINE void with_method([[maybe_unused]] const Quads& quads, const Visit& visit) {
#if HALP_HAS_PAIRS
  if (quads.method == Quads::Method::short_pairs) return visit(ShortPairs());
  if (quads.method == Quads::Method::pairs) return visit(Pairs<false>());
  if (quads.method == Quads::Method::swapped_pairs) return visit(Pairs<true>());
#endif
#if !HALP_HAS_PAIRS || HWY_TARGET != HWY_SSE4
  visit(Dot());
#endif
}

/// See plan_quads().
inline std::optional<Quads> choose_method(Range a, [[maybe_unused]] Range b) {
  if (Dot::available()) return Quads{Quads::Method::dot, Dot::is_signed ? 0 : -a.least};
#if HALP_HAS_PAIRS
  constexpr int most = 32767;
  constexpr int worthwhile_run = 24;
  const int run = most / std::max(2 * a.magnitude() * b.magnitude(), 1);
  if (2 * (a.most - a.least) * b.magnitude() <= most) {
    if (run < worthwhile_run) return Quads{Quads::Method::pairs, -a.least};
    return Quads{Quads::Method::short_pairs, -a.least, static_cast<std::size_t>(run)};
  }
  if (b.least == 0) return Quads{Quads::Method::swapped_pairs};  // 2·127·128 is within range.
#endif
  return std::nullopt;
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
