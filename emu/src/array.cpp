#include "halp/emu/array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "halp/emu/block_array.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/emu/names.hpp"
#include "halp/emu/scaled_array.hpp"
#include "round_kernels.hpp"

namespace halp {
namespace {

/// Elements converted at a time: the values and the wide codes both stay in the L1 cache.
constexpr std::size_t strip = 1024;

void check_arrays(std::size_t in, std::size_t out, const Format& format) {
  require_valid(format);
  if (in != out) {
    throw InputError(fmt::format("the input has {} elements, but the output has {}", in, out));
  }
}

template <class Code>
void check_codes(const Format& format) {
  if (format.blocks) {
    throw InputError(fmt::format(
        "{} has scales as well as codes: use encode_blocks or decode_blocks", format_name(format)));
  }
  if (format.bits() > static_cast<int>(sizeof(Code) * 8)) {
    throw InputError(fmt::format("the codes of {} take {} bits, but the array's have {}",
                                 format_name(format), format.bits(), sizeof(Code) * 8));
  }
}

/// Rounds as under gradual underflow, and then drops the subnormal results.
template <class T>
void round_and_flush(const T* in, T* out, std::size_t size, detail::RoundJob job) {
  if constexpr (std::is_same_v<T, float>) {
    if (detail::flushing_kernel(in, out, size, job)) return;
  }
  job.format.subnormals = Subnormals::gradual;
  const auto least = static_cast<T>(job.format.min_normal());
  const T zero = job.format.has_negative_zero() ? -T{0} : T{0};
  for (std::size_t done = 0; done < size; done += strip, job.first += strip) {
    const std::span values(out + done, std::min(strip, size - done));
    detail::round_kernel(in + done, values.data(), values.size(), job);
    // Adding -0 changes nothing, and adding +0 turns -0 into +0.
    for (T& x : values) x = std::abs(x) < least ? x * 0 + zero : x;
  }
}

template <class T>
void round_segment(const T* in, T* out, std::size_t size, const detail::RoundJob& job) {
  const Format& format = job.format;
  const bool flushes = format.subnormals == Subnormals::flush && format.is_signed();
  if (format.is_integer() || is_few_bit(job.mode) ||
      (flushes && format.min_exponent() > detail::Carrier<T>::max_exponent)) {
    detail::step_kernel(in, out, size, job);
  } else if (flushes) {
    round_and_flush(in, out, size, job);
  } else {
    detail::round_kernel(in, out, size, job);
  }
}

template <class T>
void round_values(std::span<const T> in, std::span<T> out, const Format& format, Rounding mode,
                  const RandomBits& random) {
  const DefaultFloatEnvironment environment;
  check_arrays(in.size(), out.size(), format);
  if (format.blocks) return round(in, out, BlockLayout{1, in.size(), 1}, format, mode, random);
  detail::for_each_segment(in.size(), format, mode, random,
                           [&](std::size_t done, std::size_t size, const detail::RoundJob& job) {
                             round_segment(in.data() + done, out.data() + done, size, job);
                           });
}

template <class T, class Code>
void encode_values(std::span<const T> in, std::span<Code> codes, const Format& format,
                   Rounding mode, const RandomBits& random) {
  const DefaultFloatEnvironment environment;
  check_arrays(in.size(), codes.size(), format);
  check_codes<Code>(format);
  if (!format.has_nan()) {
    const auto nan = std::find_if(in.begin(), in.end(), [](T x) { return std::isnan(x); });
    if (nan != in.end()) {
      throw std::domain_error(fmt::format("element {} is NaN, and {} has no code for NaN",
                                          nan - in.begin(), format_name(format)));
    }
  }
  const RandomStream stream = given_or_fresh(random.stream, is_stochastic(mode));
  if (!detail::can_pack<T>(format)) {
    for (std::size_t i = 0; i < in.size(); ++i) {
      codes[i] = static_cast<Code>(encode(in[i], format, mode, stream.bits(random.first + i)));
    }
    return;
  }
  std::array<T, strip> values;
  std::array<typename detail::Carrier<T>::Bits, strip> wide;
  for (std::size_t done = 0; done < in.size(); done += strip) {
    const std::size_t size = std::min(strip, in.size() - done);
    round_values(in.subspan(done, size), std::span(values.data(), size), format, mode,
                 {stream, random.first + done});
    detail::pack_kernel(values.data(), wide.data(), size, format);
    std::transform(wide.begin(), wide.begin() + size, codes.data() + done,
                   [](auto code) { return static_cast<Code>(code); });
  }
}

template <class T, class Code>
void decode_values(std::span<const Code> codes, std::span<T> out, const Format& format) {
  const DefaultFloatEnvironment environment;
  check_arrays(codes.size(), out.size(), format);
  check_codes<Code>(format);
  if (!format.fits_in<T>()) {
    throw InputError(fmt::format("{} has values that do not fit in a float: decode to doubles",
                                 format_name(format)));
  }
  if (!detail::can_pack<T>(format)) {
    std::transform(codes.begin(), codes.end(), out.begin(),
                   [&format](Code code) { return static_cast<T>(decode(code, format)); });
    return;
  }
  using Bits = typename detail::Carrier<T>::Bits;
  std::array<Bits, strip> wide;
  for (std::size_t done = 0; done < codes.size(); done += strip) {
    const std::size_t size = std::min(strip, codes.size() - done);
    std::transform(codes.data() + done, codes.data() + done + size, wide.begin(),
                   [](Code code) { return static_cast<Bits>(code); });
    detail::unpack_kernel(wide.data(), out.data() + done, size, format);
  }
}

}  // namespace

void round(std::span<const float> in, std::span<float> out, const Format& format, Rounding mode,
           const RandomBits& random) {
  round_values(in, out, format, mode, random);
}

void round(std::span<const double> in, std::span<double> out, const Format& format, Rounding mode,
           const RandomBits& random) {
  round_values(in, out, format, mode, random);
}

void round_scaled(std::span<const float> in, std::array<float, 2> factors, std::span<float> out,
                  const Format& format, Rounding mode, const RandomBits& random) {
  const DefaultFloatEnvironment environment;
  check_arrays(in.size(), out.size(), format);
  bool fused = true;
  detail::for_each_segment(in.size(), format, mode, random,
                           [&](std::size_t done, std::size_t size, detail::RoundJob job) {
                             job.factors = factors;
                             fused = detail::scaling_kernel(in.data() + done, out.data() + done,
                                                            size, job);
                           });
  if (fused) return;
  std::ranges::transform(in, out.begin(),
                         [factors](float x) { return x * factors[0] * factors[1]; });
  round_values<float>(out, out, format, mode, random);
}

template <class Code>
void encode(std::span<const float> in, std::span<Code> codes, const Format& format, Rounding mode,
            const RandomBits& random) {
  encode_values(in, codes, format, mode, random);
}

template <class Code>
void encode(std::span<const double> in, std::span<Code> codes, const Format& format, Rounding mode,
            const RandomBits& random) {
  encode_values(in, codes, format, mode, random);
}

template <class Code>
void decode(std::span<const Code> codes, std::span<float> out, const Format& format) {
  decode_values(codes, out, format);
}

template <class Code>
void decode(std::span<const Code> codes, std::span<double> out, const Format& format) {
  decode_values(codes, out, format);
}

#define HALP_INSTANTIATE(Code)                                                            \
  template void encode(std::span<const float>, std::span<Code>, const Format&, Rounding,  \
                       const RandomBits&);                                                \
  template void encode(std::span<const double>, std::span<Code>, const Format&, Rounding, \
                       const RandomBits&);                                                \
  template void decode(std::span<const Code>, std::span<float>, const Format&);           \
  template void decode(std::span<const Code>, std::span<double>, const Format&);
HALP_INSTANTIATE(std::uint8_t)
HALP_INSTANTIATE(std::uint16_t)
HALP_INSTANTIATE(std::uint32_t)
HALP_INSTANTIATE(std::uint64_t)
#undef HALP_INSTANTIATE

}  // namespace halp
