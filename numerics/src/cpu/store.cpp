#include "cpu/store.hpp"

#include <algorithm>
#include <cmath>

#include "cpu/map_kernels.hpp"
#include "cpu/pixel_kernels.hpp"
#include "halp/emu/scaled_array.hpp"

namespace halp::cpu {
namespace {

bool is_within_range(const Tensor& out, double largest) {
  return std::ldexp(largest, -host(out).scale) <= out.precision().format.max();
}

/// Scales and rounds some elements into `to`.
template <class T>
void round_into(T* to, const Unsettled<T>& source, const Precision& precision, int scale,
                RandomStream random) {
  const auto [values, bytes, factor, first, size] = source;
  const bool rounds = precision.format != formats::fp64 &&
                      (precision.format != formats::fp32 || precision.rounding != Rounding::near);
  const auto inverse = static_cast<T>(detail::pow2(-scale));
  const T* from = to;
  if (bytes == nullptr) {
    from = values + first;
    if constexpr (std::is_same_v<T, float>) {
      if (rounds && !precision.format.is_integer() && (scale != 0 || factor != 1)) {
        return round_scaled({from, size}, {factor, inverse}, {to, size}, precision.format,
                            precision.rounding, {random, first});
      }
    }
    if (scale != 0 || factor != 1 || (!rounds && from != to)) {
      multiply(std::exchange(from, to), to, size, factor, inverse);
    }
  } else if constexpr (std::is_same_v<T, float>) {
    decode(*byte_code(*bytes), all_bytes(*bytes), bytes->offset() + first, size,
           factor == 1 ? inverse : factor, to);
    if (factor != 1 && inverse != 1) multiply(to, to, size, 1, inverse);
  }
  if (!rounds) return;
  round(std::span(from, size), std::span(to, size), precision.format, precision.rounding,
        {random, first});
}

/// Stores by round_pixels(), if that serves. A fixed-point run spends much of each step on it.
bool settle_pixels(const Tensor& out, const Unsettled<float>& source, int scale,
                   RandomStream random) {
  const ByteCode* const from = source.bytes != nullptr ? byte_code(*source.bytes) : nullptr;
  const auto& [format, rounding, scaling] = out.precision();
  if (from == nullptr || from->kind != ByteCode::Kind::pixels || !from->scale.plain() ||
      !format.is_integer() || rounding != Rounding::stoc || out.size() >> 32 != 0) {
    return false;
  }
  const double factor = source.factor * detail::pow2(-scale) / format.min_positive();
  if (factor < 0x1p-30 || factor > 0x1p30) return false;
  round_pixels(from->scale, all_bytes(*source.bytes) + source.bytes->offset() + source.first,
               source.size, static_cast<float>(factor), static_cast<int>(format.max_code()),
               random.segment(0), static_cast<std::uint32_t>(source.first),
               all_bytes(out) + source.first);
  return true;
}

}  // namespace

template <class T>
T Unsettled<T>::largest() const {
  if (bytes == nullptr) return largest_of(values + first, size) * factor;
  return largest_of(*byte_code(*bytes), all_bytes(*bytes), bytes->offset() + first, size) * factor;
}

void prepare_store(const Tensor& out, double largest, int scale) {
  host(out).scale = scale;
  if (!out.storage().compact) return;
  const Format& format = out.precision().format;
  const bool stays_finite =
      std::isfinite(largest) && (format.clamps() || is_within_range(out, largest));
  if (out.contents() == Contents::indices) {
    host(out).hold(largest <= 127 ? std::optional(ByteCode{}) : std::nullopt);
  } else {
    host(out).hold(stays_finite ? ByteCode::of(format) : std::nullopt);
  }
}

template <class T>
void settle(const MapCall& call, std::size_t result, const Unsettled<T>& source, int scale) {
  const Tensor& out = call.outputs[result];
  const ByteCode* const code = byte_code(out);
  const RandomStream random = call.site.random.fork(result);
  if (code == nullptr && host(out).wide == std::is_same_v<T, double>) {
    return round_into(elements<T>(out) + source.first, source, out.precision(), scale, random);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (settle_pixels(out, source, scale, random)) return;
  }
  // The carrier is narrower than the registers, so strips that fit the L1 cache go between.
  constexpr std::size_t strip = (16 << 10) / sizeof(T);
  alignas(64) std::array<T, strip> rounded;
  Unsettled<T> part = source;
  for (const std::size_t end = source.first + source.size; part.first < end; part.first += strip) {
    part.size = std::min(strip, end - part.first);
    round_into(rounded.data(), part, out.precision(), scale, random);
    if constexpr (std::is_same_v<T, float>) {
      encode(*code, rounded.data(), part.size, all_bytes(out) + part.first);
    } else if (code == nullptr) {
      convert(rounded.data(), elements<float>(out) + part.first, part.size);
    } else {
      std::array<float, strip> floats;
      convert(rounded.data(), floats.data(), part.size);
      encode(*code, floats.data(), part.size, all_bytes(out) + part.first);
    }
  }
}

bool is_finite(const Tensor& out, double largest) {
  if (!std::isfinite(largest)) return false;
  if (byte_code(out) != nullptr || is_within_range(out, largest)) return true;
  bool finite = true;
  with_elements(out, [&](const auto* first) {
    finite = std::all_of(first, first + out.size(), [](auto x) { return std::isfinite(x); });
  });
  return finite;
}

template struct Unsettled<float>;
template struct Unsettled<double>;
template void settle(const MapCall&, std::size_t, const Unsettled<float>&, int);
template void settle(const MapCall&, std::size_t, const Unsettled<double>&, int);

}  // namespace halp::cpu
