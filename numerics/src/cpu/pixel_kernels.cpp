#include "cpu/pixel_kernels.hpp"

#include <algorithm>
#include <span>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/pixel_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Ints = hn::RebindToSigned<Floats>;
using Bytes = hn::Rebind<std::uint8_t, Floats>;
constexpr std::size_t lanes = hn::MaxLanes(Floats());
/// Examples come from main memory, and are fetched so many bytes before their use.
constexpr std::size_t ahead = 1024;

/// Toward zero, for values within range.
HWY_INLINE hn::Vec<Ints> truncated(hn::Vec<Floats> x) {
#if HWY_TARGET == HWY_AVX2
  return {_mm256_cvttps_epi32(x.raw)};  // ConvertTo spends three more instructions on the others.
#else
  return hn::ConvertTo(Ints(), x);
#endif
}

/// byte / 255 without a division. In base 256 the quotient is the byte, repeated for ever. Three
/// digits fill a float, and the next three decide how it rounds.
class Quotient {
 public:
  /// The power of two `factor` must keep all the digits within the range of normal floats.
  explicit Quotient(const PixelScale& scale, float factor = 1)
      : head_(hn::Set(Floats(), factor * (scale.unit ? 0x010101p-24F : 1))),
        tail_(hn::Set(Floats(), factor * (scale.unit ? 0x010101p-48F : 0))) {}

  HWY_INLINE hn::Vec<Floats> operator()(const std::uint8_t* bytes) const {
    const auto x = hn::ConvertTo(Floats(), hn::PromoteTo(Ints(), hn::LoadU(Bytes(), bytes)));
    return hn::MulAdd(x, head_, hn::Mul(x, tail_));  // The products are exact, fused or not.
  }

 private:
  hn::Vec<Floats> head_;
  hn::Vec<Floats> tail_;
};

/// The SIMD part of round_pixels().
class PixelRounder {
  using Segment = RandomStream::Segment;
  using Words = hn::RebindToUnsigned<Floats>;

 public:
  static constexpr std::size_t chunk = std::max<std::size_t>(lanes, 8);
  static constexpr std::size_t most_chunks = 2048 / chunk;

  PixelRounder(const PixelScale& scale, float factor, int most, Segment random)
      : quotient_(scale, factor), most_(static_cast<float>(most)), random_(random) {}

  /// Rounds the chunks that start at these places. Drawing, rounding and narrowing have a loop
  /// each: one long chain of dependent instructions would leave the units idle.
  HWY_NOINLINE void operator()(const std::uint8_t* pixels, std::span<const std::uint32_t> places,
                               std::uint32_t first, std::uint8_t* counts) const {
    const Floats d;
    const Words words;
    alignas(64) std::array<std::uint32_t, chunk * most_chunks> stage;
    const auto strides = hn::Mul(hn::Iota(words, 0), hn::Set(words, Segment::stride));
    const auto twist = hn::Set(words, random_.twist);
    for (std::size_t i = 0; i < places.size(); ++i) {
      const std::uint32_t start = (first + places[i]) * Segment::stride + random_.offset;
      auto counter = hn::Add(strides, hn::Set(words, start));
      for (std::size_t j = 0; j < chunk; j += lanes) {
        auto x =
            hn::Mul(hn::Xor(counter, hn::ShiftRight<16>(counter)), hn::Set(words, Segment::first));
        x = hn::Add(x, twist);
        x = hn::Mul(hn::Xor(x, hn::ShiftRight<15>(x)), hn::Set(words, Segment::second));
        hn::Store(hn::ShiftRight<1>(x), words, &stage[i * chunk + j]);
        counter = hn::Add(counter, hn::Set(words, std::uint32_t{lanes} * Segment::stride));
      }
    }
    const Quotient quotient = quotient_;
    const auto most = hn::Set(d, most_);
    for (std::size_t i = 0; i < places.size(); ++i) {
      const std::size_t place = places[i];
      for (std::size_t j = 0; j < chunk; j += lanes) {
        const auto steps = hn::Min(quotient(pixels + place + j), most);
        const auto fraction = hn::Sub(steps, hn::Floor(steps));
        const auto odds = hn::BitCast(words, truncated(hn::Mul(fraction, hn::Set(d, 0x1p31F))));
        const auto rise = hn::ShiftRight<31>(hn::Add(odds, hn::Load(words, &stage[i * chunk + j])));
        hn::Store(hn::Add(hn::BitCast(words, truncated(steps)), rise), words,
                  &stage[i * chunk + j]);
      }
    }
    for (std::size_t i = 0; i < places.size(); ++i) {
      for (std::size_t j = 0; j < chunk; j += lanes) {
        const auto count = hn::BitCast(Ints(), hn::Load(words, &stage[i * chunk + j]));
        hn::StoreU(hn::DemoteTo(Bytes(), count), Bytes(), counts + places[i] + j);
      }
    }
  }

 private:
  Quotient quotient_;
  float most_;
  Segment random_;
};

}  // namespace

void pixels_to_floats(const PixelScale& scale, const std::uint8_t* HWY_RESTRICT from,
                      std::size_t first, std::size_t size, float factor, float* HWY_RESTRICT to) {
  const Floats d;
  const Quotient quotient(scale);
  const auto times = hn::Set(d, factor);
  std::size_t i = 0;
  if (scale.plain()) {
    const std::size_t whole = size - size % lanes;
#pragma GCC unroll 4
    for (; i < whole; i += lanes) {
      hwy::Prefetch(from + i + ahead);
      hn::StoreU(hn::Mul(quotient(from + i), times), d, to + i);
    }
  } else {
    // Three vectors hold whole pixels.
    std::array<float, 3 * lanes> mean;
    std::array<float, 3 * lanes> deviation;
    for (std::size_t j = 0; j < mean.size(); ++j) {
      mean[j] = scale.mean[(first + j) % 3];
      deviation[j] = scale.deviation[(first + j) % 3];
    }
    for (; i + 3 * lanes <= size; i += 3 * lanes) {
      hwy::Prefetch(from + i + ahead);
      for (std::size_t j = 0; j < 3 * lanes; j += lanes) {
        const auto centred = hn::Sub(quotient(from + i + j), hn::LoadU(d, &mean[j]));
        const auto value = hn::Div(centred, hn::LoadU(d, &deviation[j]));
        hn::StoreU(hn::Mul(value, times), d, to + i + j);
      }
    }
  }
  for (; i < size; ++i) to[i] = scale(from[i], first + i) * factor;
}

void round_plain_pixels(const PixelScale& scale, const std::uint8_t* pixels, std::size_t size,
                        float factor, int most, RandomStream::Segment random, std::uint32_t first,
                        std::uint8_t* HWY_RESTRICT counts) {
  const PixelRounder rounder(scale, factor, most, random);
  constexpr std::size_t chunk = PixelRounder::chunk;
  std::fill_n(counts, size, 0);
  std::size_t place = 0;
  while (place + chunk <= size) {
    // A list has no branch to mispredict.
    std::array<std::uint32_t, PixelRounder::most_chunks> inked;
    std::size_t found = 0;
    for (const std::size_t end = std::min(size - size % chunk, place + inked.size() * chunk);
         place < end; place += chunk) {
      std::array<std::uint64_t, chunk / 8> bits;
      hwy::CopyBytes<chunk>(pixels + place, bits.data());
      inked[found] = static_cast<std::uint32_t>(place);
      found += (bits.front() | bits.back()) != 0 ? 1 : 0;
    }
    rounder(pixels, std::span(inked).first(found), first, counts);
  }
  std::array<std::uint8_t, chunk> last{};
  std::copy(pixels + place, pixels + size, last.begin());
  rounder(last.data(), std::array{0U}, first + static_cast<std::uint32_t>(place), last.data());
  std::copy_n(last.begin(), size - place, counts + place);
}

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(pixels_to_floats);
HWY_EXPORT(round_plain_pixels);

void decode_pixels(const PixelScale& scale, const std::uint8_t* pixels, std::size_t first,
                   std::size_t size, float factor, float* to) {
  HWY_DYNAMIC_DISPATCH(pixels_to_floats)(scale, pixels, first, size, factor, to);
}
void round_pixels(const PixelScale& scale, const std::uint8_t* pixels, std::size_t size,
                  float factor, int most, RandomStream::Segment random, std::uint32_t first,
                  std::uint8_t* counts) {
  HWY_DYNAMIC_DISPATCH(round_plain_pixels)
  (scale, pixels, size, factor, most, random, first, counts);
}

}  // namespace halp::cpu
#endif
