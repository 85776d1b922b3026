// SIMD twins of halp::round for fixed point and the few-bit modes, and of halp::round_in_block.
//
// Each vector is divided by its blocks' scales and then rounded by one of step_methods-inl.hpp.
// Floats whose format needs more range go by way of doubles.
#include <algorithm>
#include <array>
#include <cmath>

#include "halp/emu/block.hpp"
#include "round_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "step_kernels.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "step_methods-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace halp::detail::HWY_NAMESPACE {
namespace {

/// Values over their blocks' scales, the scales, and the lanes that must be left to the definition.
template <class T>
struct Scaled {
  Vec<T> quotient, scale;
  Flags<T> doubtful;
};

/// The scale of a format without blocks.
template <class T>
struct Unit {
  HWY_INLINE Unit(const Format& /*format*/, double /*factor*/) {}

  HWY_INLINE Scaled<T> operator()(Vec<T> x, const T* /*largest*/) const {
    return {x, splat<T>(1), hn::IsNaN(x)};
  }
};

/// The scales that are powers of two.
template <class T>
class PowerOfTwo {
  using C = Carrier<T>;
  static constexpr int limit = std::min(127, -C::min_exponent);  // Keeps an inverse normal.

 public:
  HWY_INLINE PowerOfTwo(const Format& format, double /*factor*/) {
    const double max = format.max();
    const double top = pow2(unpack(max).exponent);
    // A significand that raises the scale carries into the exponent when this is added.
    const auto above = [top](double kept) HWY_ATTR {
      return hn::Sub(bits_of<T>(splat<T>(2 * top)),
                     hn::Add(bits_of<T>(splat<T>(kept)), word<T>(1)));
    };
    const int spare = C::mantissa_bits - format.mantissa_bits + (format.is_integer() ? 1 : 0);
    switch (format.blocks.scale) {
      case BlockScale::up: carry_ = above(max); break;
      case BlockScale::ceil: carry_ = above(top); break;
      case BlockScale::even: carry_ = word<T>((std::uint64_t{1} << spare) / 2); break;
      default: carry_ = word<T>(0);
    }
    inverse_top_ = splat<T>(1 / top);
    // Floats cannot reach the last scales, which are left to the definition.
    constexpr bool all = limit == 127;
    least_ = splat<T>(all ? 0 : std::max(top, 1.0) * pow2(-limit));
    most_ = splat<T>(all ? std::numeric_limits<T>::max() : std::min(top, 1.0) * pow2(limit));
  }

  HWY_INLINE Scaled<T> operator()(Vec<T> x, const T* maxima) const {
    const auto largest = hn::LoadU(Floats<T>(), maxima);
    const auto raised = from_bits<T>(hn::Add(bits_of<T>(largest), carry_));
    const auto wanted = hn::Mul(hn::And(raised, splat<T>(HUGE_VAL)), inverse_top_);
    const auto scale = hn::Min(hn::Max(wanted, splat<T>(pow2(-limit))), splat<T>(pow2(limit)));
    const auto inverse = from_bits<T>(hn::Sub(exponent_word<T>(2 * C::bias), bits_of<T>(scale)));
    // Any scale serves a block of zeros.
    const auto tiny = hn::And(hn::Lt(largest, least_), hn::Gt(largest, hn::Zero(Floats<T>())));
    const auto huge = hn::Gt(hn::BitCast(Ints<T>(), largest), hn::BitCast(Ints<T>(), most_));
    return {hn::Mul(x, inverse), scale, hn::Or(tiny, hn::RebindMask(Floats<T>(), huge))};
  }

 private:
  hn::Vec<Words<T>> carry_;
  Vec<T> inverse_top_, least_, most_;
};

/// BlockScale::e4m3, in doubles.
///
/// Both quotients are rounded to double first. That does harm only if one lands on a threshold of
/// the second rounding that it did not lie on. A threshold of up to 25 bits times the divisor is a
/// double, which rules that out. Longer ones come from random bits, and are left to the definition.
class Fp8Scale {
 public:
  HWY_INLINE Fp8Scale(const Format& format, double factor)
      : to_scale_(scale_format(format), Rounding::near),
        factor_(splat<double>(factor)),
        divisor_(splat<double>(format.max() * factor)),
        past_draws_(word<double>((std::uint64_t{1} << (20 - format.mantissa_bits)) - 1)) {}

  HWY_INLINE Scaled<double> operator()(Vec<double> x, const double* maxima) const {
    const Floats<double> d;
    const auto largest = hn::LoadU(d, maxima);
    const auto scale =
        hn::Mul(to_scale_(hn::Div(largest, divisor_), hn::Zero(Draws<double>())), factor_);
    const auto vanishes = hn::Eq(scale, hn::Zero(d));
    const auto quotient = hn::IfThenElse(vanishes, hn::Mul(x, scale), hn::Div(x, scale));
    const auto clear = [bits = bits_of<double>(quotient)](auto mask) HWY_ATTR {
      return hn::RebindMask(Floats<double>(), hn::Eq(hn::And(bits, mask), word<double>(0)));
    };
    const auto on_threshold = hn::AndNot(clear(word<double>((1U << 28) - 1)), clear(past_draws_));
    return {quotient, scale, hn::Or(on_threshold, hn::Not(hn::IsFinite(largest)))};
  }

 private:
  Nearest<double> to_scale_;
  Vec<double> factor_, divisor_;
  hn::Vec<Words<double>> past_draws_;
};

/// The definition, for elements [begin, end).
template <class T>
HWY_NOINLINE void step_scalars(const T* in, T* out, std::size_t begin, std::size_t end,
                               const RoundJob& job, const BlockJob<T>& blocks) {
  if (!job.format.blocks) return round_scalars(in, out, begin, end, job);
  for (std::size_t i = begin; i < end; ++i) {
    const SharedScale scale = block_scale(blocks.largest[i], job.format, blocks.factor);
    const std::uint32_t random = job.segment.bits(job.first + static_cast<std::uint32_t>(i));
    const double element =
        decode(encode_in_block(in[i], scale, job.format, job.mode, random), job.format);
    out[i] = static_cast<T>(blocks.unscaled ? element : scale.times(element));
  }
}

/// Runs a method over the whole vectors of an array, and returns how many elements they hold.
template <class Scaler, class Method, class T>
HWY_NOINLINE std::size_t sweep(const T* in, T* out, std::size_t size, const RoundJob& job,
                               const BlockJob<T>& blocks) {
  const Floats<T> d;
  const std::size_t lanes = hn::Lanes(d);
  const Scaler scaler(job.format, blocks.factor);
  const Method method(job.format, job.mode);
  const T* const largest = blocks.largest != nullptr ? blocks.largest : in;
  const T* const ahead = blocks.ahead != nullptr ? blocks.ahead : in;
  // A NaN from overflow keeps its sign, which multiplication need not.
  const bool as_it_is = std::is_same_v<Scaler, Unit<T>> || blocks.unscaled;
  Generator<T> generator(job.segment, job.first);
  std::size_t i = 0;
  for (; i + lanes <= size; i += lanes) {
    const auto random = generator.next();  // Compiled away if the method does not read it.
    const auto x = hn::LoadU(d, in + i);
    hwy::Prefetch(ahead + i);
    auto [quotient, scale, doubtful] = scaler(x, largest + i);
    if constexpr (std::is_same_v<Method, Steps<T, Family::other>>) {
      // A directed mode sees a value whose quotient underflows.
      const auto lost = hn::And(hn::Eq(quotient, hn::Zero(d)), hn::Gt(scale, hn::Zero(d)));
      doubtful = hn::Or(doubtful, hn::AndNot(hn::Eq(x, hn::Zero(d)), lost));
    }
    if (HWY_UNLIKELY(!hn::AllFalse(d, doubtful))) {
      step_scalars(in, out, i, i + lanes, job, blocks);
      continue;
    }
    const auto element = method(quotient, random);
    hn::StoreU(as_it_is ? element : hn::Mul(element, scale), d, out + i);
  }
  return i;
}

/// Whether sweep_nvfp4 serves: no scale or quotient comes near the ends of a float's range.
bool floats_serve_nvfp4(const RoundJob& job, const BlockJob<float>& blocks) {
  return !blocks.unscaled && job.format.has_negative_zero() &&
         Nearest<float>::serves(job.format, job.mode) && std::abs(job.format.max_exponent()) < 20 &&
         blocks.factor > 0x1p-80 && blocks.factor < 0x1p80;
}

/// BlockScale::e4m3 to nearest, in floats. Each quotient has met up to four roundings, so a vector
/// that holds one within as many of a tie is left to the definition. An element times its scale's
/// code is exact, so the product with the factor rounds once.
HWY_NOINLINE void sweep_nvfp4(const float* in, float* out, std::size_t size, const RoundJob& job,
                              const BlockJob<float>& blocks) {
  const Floats<float> d;
  const std::size_t lanes = hn::Lanes(d);
  const Nearest<float> to_scale(scale_format(job.format), job.mode);
  const Nearest<float> to_element(job.format, job.mode);
  const auto factor = splat<float>(blocks.factor);
  const auto inverse_divisor = splat<float>(1 / (job.format.max() * blocks.factor));
  const float* const maxima = blocks.largest;
  const float* const ahead = blocks.ahead != nullptr ? blocks.ahead : in;
  // The scales come first, a few at a time: one long chain of steps would leave units idle.
  alignas(64) std::array<float, 256> codes;
  std::size_t i = 0;
  while (i + lanes <= size) {
    const std::size_t count = std::min(codes.size(), (size - i) / lanes * lanes);
    auto last = splat<float>(-1);
    auto code = last;
    for (std::size_t j = 0; j < count; j += lanes) {
      hwy::Prefetch(ahead + i + j);
      const auto largest = hn::LoadU(d, maxima + i + j);
      if (!hn::AllTrue(d, hn::Eq(largest, last))) {
        const auto [nearest, sure] = to_scale.roughly(hn::Mul(largest, inverse_divisor));
        const auto usable = hn::And(sure, hn::Lt(largest, splat<float>(HUGE_VAL)));
        code = hn::IfThenElse(usable, nearest, splat<float>(-1));
        last = largest;
      }
      hn::Store(code, d, &codes[j]);
    }
    for (std::size_t j = 0; j < count; j += lanes, i += lanes) {
      code = hn::Load(d, &codes[j]);
      // Under the scale 0, any finite quotient gives a zero of the right sign.
      const auto scale = hn::Max(hn::Mul(code, factor), splat<float>(0x1p-100));
      const auto [element, sure] = to_element.roughly(hn::Div(hn::LoadU(d, in + i), scale));
      if (HWY_UNLIKELY(!hn::AllTrue(d, hn::AndNot(hn::Lt(code, hn::Zero(d)), sure)))) {
        step_scalars(in, out, i, i + lanes, job, blocks);
        continue;
      }
      hn::StoreU(hn::Mul(hn::Mul(element, code), factor), d, out + i);
    }
  }
  step_scalars(in, out, i, size, job, blocks);
}

template <class Scaler, class T>
auto* choose_sweep(const RoundJob& job) {
  if (Nearest<T>::serves(job.format, job.mode)) return &sweep<Scaler, Nearest<T>, T>;
  if constexpr (std::is_same_v<Scaler, Unit<float>>) {
    if (job.mode == Rounding::stoc && job.format.is_integer())
      return &sweep<Scaler, EvenSteps<T>, T>;
  }
  if (job.mode == Rounding::stoc) return &sweep<Scaler, Steps<T, Family::stoc>, T>;
  if (is_few_bit(job.mode)) return &sweep<Scaler, Steps<T, Family::few_bit>, T>;
  return &sweep<Scaler, Steps<T, Family::other>, T>;
}

template <class Scaler, class T>
void sweep_in_mode(const T* in, T* out, std::size_t size, const RoundJob& job,
                   const BlockJob<T>& blocks) {
  auto* const run = choose_sweep<Scaler, T>(job);
  const std::size_t done = run(in, out, size, job, blocks);
  if (done == size) return;
  // The last, short vector takes the same path, from padded copies.
  std::array<T, 64 / sizeof(T)> values{};
  std::array<T, 64 / sizeof(T)> largest{};
  std::copy(in + done, in + size, values.begin());
  if (job.format.blocks) std::copy(blocks.largest + done, blocks.largest + size, largest.begin());
  RoundJob rest = job;
  rest.first += static_cast<std::uint32_t>(done);
  run(values.data(), values.data(), hn::Lanes(Floats<T>()), rest,
      {largest.data(), blocks.factor, blocks.unscaled});
  std::copy_n(values.begin(), size - done, out + done);
}

}  // namespace

void step_doubles(const double* in, double* out, std::size_t size, const RoundJob& job,
                  const BlockJob<double>& blocks) {
  if (!suits<double>(job.format, job.mode) || job.format.blocks.dialect != Dialect::exact)
    return step_scalars(in, out, 0, size, job, blocks);
  switch (job.format.blocks.scale) {
    case BlockScale::none: return sweep_in_mode<Unit<double>>(in, out, size, job, blocks);
    case BlockScale::e4m3: return sweep_in_mode<Fp8Scale>(in, out, size, job, blocks);
    default: return sweep_in_mode<PowerOfTwo<double>>(in, out, size, job, blocks);
  }
}

void step_floats(const float* in, float* out, std::size_t size, const RoundJob& job,
                 const BlockJob<float>& blocks) {
  if (suits<float>(job.format, job.mode) && job.format.blocks.dialect == Dialect::exact) {
    if (!job.format.blocks) return sweep_in_mode<Unit<float>>(in, out, size, job, blocks);
    if (job.format.blocks.scale != BlockScale::e4m3) {
      return sweep_in_mode<PowerOfTwo<float>>(in, out, size, job, blocks);
    }
    if (floats_serve_nvfp4(job, blocks)) return sweep_nvfp4(in, out, size, job, blocks);
  }
  constexpr std::size_t strip = 512;
  std::array<double, strip> values;
  std::array<double, strip> largest;
  RoundJob part = job;
  for (std::size_t done = 0; done < size; done += strip, part.first += strip) {
    const std::size_t count = std::min(strip, size - done);
    std::copy_n(in + done, count, values.begin());
    if (job.format.blocks) std::copy_n(blocks.largest + done, count, largest.begin());
    step_doubles(values.data(), values.data(), count, part,
                 {job.format.blocks ? largest.data() : nullptr, blocks.factor, blocks.unscaled});
    for (std::size_t i = 0; i < count; ++i) out[done + i] = static_cast<float>(values[i]);
  }
}

}  // namespace halp::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::detail {

HWY_EXPORT(step_floats);
HWY_EXPORT(step_doubles);

void step_kernel(const float* in, float* out, std::size_t size, const RoundJob& job,
                 const BlockJob<float>& blocks) {
  HWY_DYNAMIC_DISPATCH(step_floats)(in, out, size, job, blocks);
}
void step_kernel(const double* in, double* out, std::size_t size, const RoundJob& job,
                 const BlockJob<double>& blocks) {
  HWY_DYNAMIC_DISPATCH(step_doubles)(in, out, size, job, blocks);
}

}  // namespace halp::detail
#endif
