// Two things slow a GEMM on the convolutions of a net like LeNet:
//
// - Six outputs leave lanes idle. So vectors run along the pixels of a row instead.
// - Behind max pooling and ReLU, most of dy is zero. So the gradients visit only the rest.
//
// Each sum is still one chain of fused multiply-adds in the same order. Leaving out a term 0·x
// changes it only if x is not finite, or if the sum has underflowed to -0, which +0 would undo.
// Both are looked for, and leave the product to the GEMM.
#include "cpu/small_convolve.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <span>

#include "cpu/gemm.hpp"
#include "cpu/map_kernels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/small_convolve.cpp"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halp::cpu::HWY_NAMESPACE {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2  // Later targets have lower numbers.
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Wider vectors would not be filled.
constexpr std::size_t eight = 8;
using Eight = hn::FixedTag<float, eight>;

/// A convolution without padding, and the arrays of one of its products.
struct SmallProduct {
  SmallProduct(const ConvolutionCall& call, const float* left, const float* right)
      : images(call.convolution.images[0]),
        height(call.convolution.images[1]),
        width(call.convolution.images[2]),
        channels(call.convolution.images[3]),
        outputs(call.convolution.outputs),
        kernel(call.convolution.kernel),
        stride(call.convolution.stride),
        down(call.convolution.result()[1]),
        across(call.convolution.result()[2]),
        a(left),
        b(right),
        out(elements<float>(call.out)) {}

  std::size_t pixels() const { return height * width; }
  std::size_t windows() const { return down * across; }
  std::size_t taps() const { return kernel * kernel * channels; }
  std::size_t threads(const ThreadPool& pool) const {
    return pool.worthwhile(images * windows() * taps() * outputs / 32);
  }
  /// Writes the first pixel of each window, times `step`. Returns the place after the last.
  std::uint32_t* write_corners(std::size_t step, std::uint32_t* to) const {
    for (std::size_t y = 0; y < down; ++y) {
      for (std::size_t x = 0; x < across; ++x) {
        *to++ = static_cast<std::uint32_t>((y * width + x) * stride * step);
      }
    }
    return to;
  }

  std::size_t images, height, width, channels, outputs, kernel, stride, down, across;
  const float* a;
  const float* b;
  float* out;
};

// The output, along rows.

constexpr std::size_t six = 6;

/// Six outputs of 16 pixels. Tap t of the first pixel is at `planes[offsets[t]]`.
HWY_NOINLINE void sixteen_pixels(const float* planes, std::span<const std::size_t> offsets,
                                 const float* weights, float* out) {
  const Eight d;
  hn::Vec<Eight> sums[2][six];  // NOLINT(modernize-avoid-c-arrays): these stay in registers.
#pragma GCC unroll 6
  for (std::size_t o = 0; o < six; ++o) sums[0][o] = sums[1][o] = hn::Zero(d);
  for (const std::size_t offset : offsets) {
    const auto left = hn::LoadU(d, planes + offset);
    const auto right = hn::LoadU(d, planes + offset + eight);
#pragma GCC unroll 6
    for (std::size_t o = 0; o < six; ++o) {
      const auto w = hn::Set(d, weights[o]);
      sums[0][o] = hn::MulAdd(left, w, sums[0][o]);
      sums[1][o] = hn::MulAdd(right, w, sums[1][o]);
    }
    weights += six;
  }
  // A pixel is three pairs of floats, and a pair moves as a double does.
  const hn::Repartition<double, Eight> pairs;
#pragma GCC unroll 2
  for (const auto& s : sums) {
    const auto paired = [&](std::size_t o, bool later) HWY_ATTR {
      const auto low = hn::InterleaveLower(d, s[o], s[o + 1]);
      const auto high = hn::InterleaveUpper(d, s[o], s[o + 1]);
      return hn::BitCast(
          pairs, later ? hn::ConcatUpperUpper(d, high, low) : hn::ConcatLowerLower(d, high, low));
    };
    auto* const to = reinterpret_cast<double*>(out);
    hn::StoreInterleaved3(paired(0, false), paired(2, false), paired(4, false), pairs, to);
    hn::StoreInterleaved3(paired(0, true), paired(2, true), paired(4, true), pairs, to + 12);
    out += eight * six;
  }
}

HWY_INLINE void to_planes(const float* HWY_RESTRICT image, std::size_t pixels, std::size_t channels,
                          float* HWY_RESTRICT planes) {
  for (std::size_t i = 0; i < pixels; ++i) {
    for (std::size_t c = 0; c < channels; ++c) planes[c * pixels + i] = image[i * channels + c];
  }
}

void output_along_rows(const SmallProduct& p, ThreadPool& pool) {
  std::array<std::size_t, most_taps> table;
  const std::span offsets(table.data(), p.taps());
  for (std::size_t tap = 0; tap < p.taps(); ++tap) {
    const std::size_t place = tap / p.channels;
    offsets[tap] = tap % p.channels * p.pixels() + place / p.kernel * p.width + place % p.kernel;
  }
  const std::size_t size = p.pixels() * p.channels;
  const auto work = [&](std::size_t begin, std::size_t end, void* scratch) HWY_ATTR {
    for (std::size_t i = begin; i < end; ++i) {
      const float* planes = p.a + i * size;
      if (p.channels > 1) {
        auto* const copy = static_cast<float*>(scratch);
        // With a constant, the compiler makes it a loop of shuffles.
        p.channels == 3 ? to_planes(planes, p.pixels(), 3, copy)
                        : to_planes(planes, p.pixels(), p.channels, copy);
        planes = copy;
      }
      for (std::size_t y = 0; y < p.down; ++y) {
        for (std::size_t next = 0; next < p.across; next += 16) {
          const std::size_t x = std::min(next, p.across - 16);  // The last overlaps the one before.
          sixteen_pixels(planes + y * p.width + x, offsets, p.b,
                         p.out + ((i * p.down + y) * p.across + x) * six);
        }
      }
    }
  };
  pool.split(p.images, p.threads(pool), size * sizeof(float), work);
}

// The gradients, over what is not zero.

/// Whether at most a quarter of a sample is not zero, as behind pooling, give or take its noise.
bool is_mostly_zero(const float* values, std::size_t size) {
  constexpr std::uint64_t samples = 128;
  std::size_t others = 0;
  for (std::uint64_t i = 0; i < samples; ++i) {
    others += values[(i * 0x9E3779B9 & 0xFFFFFFFF) * size >> 32] != 0 ? 1 : 0;
  }
  return others <= samples / 3;
}

/// Whether the sums are finite, and none is -0.
bool are_as_with_zeros(const float* sums, std::size_t size) {
  std::uint32_t doubts = 0;
  for (std::size_t i = 0; i < size; ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(sums[i]);
    doubts |= (bits == 0x80000000 ? 1 : 0) | ((bits & 0x7F800000) == 0x7F800000 ? 1 : 0);
  }
  return doubts == 0;
}

/// 1 unless it is ±0. Lists are made without branches, which would be mispredicted.
HWY_INLINE std::size_t counts(float x) { return std::bit_cast<std::uint32_t>(x) << 1 != 0 ? 1 : 0; }

/// Some windows of an image, and the gradients of one of their outputs.
struct Terms {
  std::span<const std::uint32_t> windows;
  const std::uint32_t* corners;
  const float* image;
  const float* dy;
  std::size_t outputs;
};

/// Adds to each of some vectors of sums the terms that lie at its offset within the windows.
template <std::size_t Vectors>
HWY_NOINLINE void add_windows(const Terms& terms, const std::size_t* offsets, float* memory) {
  const Eight d;
  hn::Vec<Eight> sums[Vectors];  // NOLINT(modernize-avoid-c-arrays): these stay in registers.
#pragma GCC unroll 10
  for (std::size_t v = 0; v < Vectors; ++v) sums[v] = hn::Load(d, memory + v * eight);
  for (const std::uint32_t window : terms.windows) {
    const float* const x = terms.image + terms.corners[window];
    const auto dy = hn::Set(d, terms.dy[window * terms.outputs]);
#pragma GCC unroll 10
    for (std::size_t v = 0; v < Vectors; ++v) {
      sums[v] = hn::MulAdd(hn::LoadU(d, x + offsets[v]), dy, sums[v]);
    }
  }
#pragma GCC unroll 10
  for (std::size_t v = 0; v < Vectors; ++v) hn::Store(sums[v], d, memory + v * eight);
}

/// Vectors run along a row of the window. The last may pass its end, into a Buffer's slack at most.
bool sparse_weight_gradient(const SmallProduct& p, ThreadPool& pool) {
  const std::size_t run = p.kernel * p.channels;
  const std::size_t run_vectors = ceil_div(run, eight);
  std::array<std::size_t, most_taps + 4> table{};
  const std::span offsets(table.data(), ceil_div(p.kernel * run_vectors, 5) * 5);
  for (std::size_t v = 0; v < p.kernel * run_vectors; ++v) {
    offsets[v] = v / run_vectors * p.width * p.channels + v % run_vectors * eight;
  }
  const std::size_t pitch = offsets.size() * eight;
  const std::size_t size = p.pixels() * p.channels;
  std::atomic<bool> finite = true;
  const auto work = [&](std::size_t begin, std::size_t end, void* scratch) HWY_ATTR {
    auto* const sums = static_cast<float*>(scratch);
    auto* const corners = reinterpret_cast<std::uint32_t*>(sums + p.outputs * pitch);
    std::uint32_t* const list = p.write_corners(p.channels, corners);
    std::fill(sums + begin * pitch, sums + end * pitch, 0.F);
    const std::size_t windows = p.windows();
    const std::size_t outputs = p.outputs;
    for (std::size_t i = 0; i < p.images; ++i) {
      const float* const image = p.a + i * size;
      const bool ours = i % outputs >= begin && i % outputs < end;
      if (ours && !std::isfinite(largest_of(image, size))) finite = false;
      for (std::size_t o = begin; o < end; ++o) {
        const float* const dy = p.b + i * windows * outputs + o;
        std::size_t count = 0;
#pragma GCC unroll 4
        for (std::size_t window = 0; window < windows; ++window) {
          list[count] = static_cast<std::uint32_t>(window);
          count += counts(dy[window * outputs]);
        }
        const Terms terms{{list, count}, corners, image, dy, outputs};
        for (std::size_t v = 0; v < offsets.size(); v += 10) {
          (v + 10 <= offsets.size()
               ? add_windows<10>
               : add_windows<5>)(terms, &offsets[v], sums + o * pitch + v * eight);
        }
      }
    }
    for (std::size_t tap = 0; tap < p.taps(); ++tap) {
      const float* const from = sums + tap / run * run_vectors * eight + tap % run;
      for (std::size_t o = begin; o < end; ++o) p.out[tap * outputs + o] = from[o * pitch];
    }
  };
  pool.split(p.outputs, p.threads(pool), (p.outputs * pitch + 2 * p.windows()) * sizeof(float),
             work);
  return finite && are_as_with_zeros(p.out, p.taps() * p.outputs);
}

/// Adds dy times an output's weights to a window's pixels, each of which is one vector.
HWY_INLINE void spread_window(float dy, const float* weights, std::size_t kernel, std::size_t pitch,
                              float* sums) {
  const Eight d;
  const auto factor = hn::Set(d, dy);
  for (std::size_t y = 0; y < kernel; ++y, sums += pitch) {
    for (std::size_t x = 0; x < kernel * eight; x += eight, weights += eight) {
      hn::Store(hn::MulAdd(factor, hn::LoadU(d, weights), hn::Load(d, sums + x)), d, sums + x);
    }
  }
}

/// With the windows taken backwards, each pixel meets its taps in their order.
bool sparse_input_gradient(const SmallProduct& p, ThreadPool& pool) {
  if (!std::isfinite(largest_of(p.b, p.taps() * p.outputs))) return false;
  const std::size_t places = p.kernel * p.kernel;
  std::atomic<bool> trusted = true;
  const auto work = [&](std::size_t begin, std::size_t end, void* scratch) HWY_ATTR {
    const std::size_t outputs = p.outputs;
    const std::size_t pitch = p.width * eight;
    auto* const sums = static_cast<float*>(scratch);
    float* const weights = sums + p.pixels() * eight;
    auto* const corners = reinterpret_cast<std::uint32_t*>(weights + outputs * places * eight);
    std::uint32_t* const list = p.write_corners(eight, corners);
    std::fill_n(weights, outputs * places * eight, 0.F);
    for (std::size_t tap = 0; tap < p.taps(); ++tap) {
      float* const to = weights + tap / p.channels * eight + tap % p.channels;
      for (std::size_t o = 0; o < outputs; ++o) to[o * places * eight] = p.b[tap * outputs + o];
    }
    for (std::size_t i = begin; i < end; ++i) {
      const float* const dy = p.a + i * p.windows() * outputs;
      std::size_t count = 0;
      for (std::size_t window = p.windows(); window-- > 0;) {
#pragma GCC unroll 4
        for (std::size_t o = 0; o < outputs; ++o) {
          list[count] = static_cast<std::uint32_t>(window << 8 | o);
          count += counts(dy[window * outputs + o]);
        }
      }
      std::fill_n(sums, p.pixels() * eight, 0.F);
      for (const std::uint32_t entry : std::span(list, count)) {
        const std::size_t window = entry >> 8;
        const std::size_t o = entry & 0xFF;
        const float term = dy[window * outputs + o];
        const float* const w = weights + o * places * eight;
        // With a constant, the compiler unrolls it all.
        p.kernel == 5 ? spread_window(term, w, 5, pitch, sums + corners[window])
                      : spread_window(term, w, p.kernel, pitch, sums + corners[window]);
      }
      // Each pixel spills into the next, which is then overwritten.
      const std::size_t size = p.pixels() * p.channels;
      for (std::size_t pixel = 1; pixel < p.pixels(); ++pixel) {
        hn::StoreU(hn::Load(Eight(), sums + pixel * eight), Eight(), sums + pixel * p.channels);
      }
      if (!are_as_with_zeros(sums, size)) trusted = false;
      std::copy_n(sums, size, p.out + i * size);
    }
  };
  const std::size_t words =
      (p.pixels() + p.outputs * places) * eight + p.windows() * (1 + p.outputs);
  pool.split(p.images, p.threads(pool), words * sizeof(float), work);
  return trusted;
}

}  // namespace

bool convolve_small_floats(const ConvolutionCall& call, const float* a, const float* b,
                           ThreadPool& pool) {
  const SmallProduct p(call, a, b);
  switch (call.product) {
    case ConvolutionProduct::output:
      if (p.outputs != six || p.stride != 1 || p.across < 16) return false;
      output_along_rows(p, pool);
      return true;
    case ConvolutionProduct::input_gradient:
      return p.channels <= eight && is_mostly_zero(p.a, call.a.size()) &&
             sparse_input_gradient(p, pool);
    case ConvolutionProduct::weight_gradient:
      return is_mostly_zero(p.b, call.b.size()) && sparse_weight_gradient(p, pool);
  }
  return false;
}
#else
bool convolve_small_floats(const ConvolutionCall& /*call*/, const float* /*a*/, const float* /*b*/,
                           ThreadPool& /*pool*/) {
  return false;
}
#endif

}  // namespace halp::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halp::cpu {

HWY_EXPORT(convolve_small_floats);

bool convolve_small(const ConvolutionCall& call, Unpacker& unpack, ThreadPool& pool) {
  // Within these bounds an image and the sums stay in the caches, and a list's entries fit.
  const auto& [images, outputs, kernel, stride, padding] = call.convolution;
  if (images[1] * images[2] > 1 << 16 || kernel * kernel * images[3] > most_taps || outputs > 256) {
    return false;
  }
  if (call.plan || padding != 0 || host(call.out).wide) return false;
  const auto floats = [&](const Tensor& x) { return static_cast<const float*>(unpack(x).first); };
  return HWY_DYNAMIC_DISPATCH(convolve_small_floats)(call, floats(call.a), floats(call.b), pool);
}

}  // namespace halp::cpu
#endif
