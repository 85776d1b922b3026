// How kernels share out, load, round and store elements.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <bit>
#include <cmath>
#include <type_traits>

#include "cuda/kernels.hpp"

#ifdef __CUDACC__
#define HALP_KERNEL_CODE __device__ __forceinline__
#define HALP_KERNEL_CALL __device__ __noinline__ inline
#else
#define HALP_KERNEL_CODE inline
#define HALP_KERNEL_CALL inline
#endif

namespace halp::cuda {

/// Neighbouring elements. The alignment makes a copy one vector access, or two for doubles.
template <class T>
struct alignas(lanes * sizeof(T) < 16 ? lanes * sizeof(T) : 16) Pack {
  T lane[lanes];  // NOLINT(modernize-avoid-c-arrays)
};

HALP_KERNEL_CODE Index lesser(Index a, Index b) { return a < b ? a : b; }
HALP_KERNEL_CODE Cell greater(Cell a, Cell b) { return a > b ? a : b; }

/// The bits of a magnitude. They are in the order of the values, with NaN above all.
HALP_KERNEL_CODE Cell magnitude_bits(double x) { return std::bit_cast<Cell>(x) << 1 >> 1; }

template <class T>
HALP_KERNEL_CODE bool is_finite(T x) {
  return std::abs(x) <= std::numeric_limits<T>::max();
}

/// `x` in another type, rounded once to nearest if it must be.
template <class To, class From>
HALP_KERNEL_CODE To convert(From x) {
  if constexpr (std::is_same_v<From, __half>) {
    return static_cast<To>(__half2float(x));
  } else if constexpr (std::is_same_v<From, __nv_bfloat16>) {
    return static_cast<To>(__bfloat162float(x));
  } else {
    return static_cast<To>(x);
  }
}

/// Calls `visit` with a pointer to the first element, of the carrier's type.
template <class Visit>
HALP_KERNEL_CODE auto with_elements(const View& view, const Visit& visit) {
  switch (view.carrier) {
    case Carrier::f16: return visit(static_cast<__half*>(view.first));
    case Carrier::bf16: return visit(static_cast<__nv_bfloat16*>(view.first));
    case Carrier::f32: return visit(static_cast<float*>(view.first));
    default: return visit(static_cast<double*>(view.first));
  }
}

/// Calls `visit` with a zero of the type that holds a view's values: `float` or `double`.
template <class Visit>
HALP_KERNEL_CODE void in_registers(bool wide, const Visit& visit) {
  if (wide) {
    visit(0.0);
  } else {
    visit(0.0F);
  }
}

template <class E>
HALP_KERNEL_CODE bool is_whole_pack(const E* first, Index count) {
  return count == lanes && reinterpret_cast<std::uintptr_t>(first) % alignof(Pack<E>) == 0;
}

template <class T>
HALP_KERNEL_CODE T load(const View& view, Index place) {
  return with_elements(view, [&](const auto* first) { return convert<T>(first[place]); });
}

/// `count` elements, and then zeros.
template <class T, class E>
HALP_KERNEL_CODE Pack<T> load(const E* first, Index count) {
  Pack<T> result{};
  if (is_whole_pack(first, count)) {
    const Pack<E> stored = *reinterpret_cast<const Pack<E>*>(first);
    for (Index i = 0; i < lanes; ++i) result.lane[i] = convert<T>(stored.lane[i]);
    return result;
  }
  for (Index i = 0; i < lanes; ++i) {
    if (i < count) result.lane[i] = convert<T>(first[i]);
  }
  return result;
}

template <class T>
HALP_KERNEL_CODE Pack<T> load(const View& view, Index place, Index count) {
  return with_elements(view, [&](const auto* first) { return load<T>(first + place, count); });
}

/// Stores the first `count` values, and returns whether they are finite as stored.
template <class T, class E>
HALP_KERNEL_CODE bool store(const Pack<T>& values, E* first, Index count) {
  Pack<E> stored;
  bool finite = true;
  for (Index i = 0; i < lanes; ++i) {
    stored.lane[i] = convert<E>(values.lane[i]);
    finite = finite && (i >= count || is_finite(convert<T>(stored.lane[i])));
  }
  if (is_whole_pack(first, count)) {
    *reinterpret_cast<Pack<E>*>(first) = stored;
    return finite;
  }
  for (Index i = 0; i < lanes; ++i) {
    if (i < count) first[i] = stored.lane[i];
  }
  return finite;
}

template <class T>
HALP_KERNEL_CODE bool store(const Pack<T>& values, const View& view, Index place, Index count) {
  return with_elements(view, [&](auto* first) { return store(values, first + place, count); });
}

/// halp::round, compiled once.
HALP_KERNEL_CALL double round_exactly(double x, Format format, Rounding mode,
                                      std::uint32_t random) {
  return halp::round(x, format, mode, random);
}

/// The same. Most floats take a short form, which counts the gaps of the format up to |x|. Each of
/// its products is by a power of two, and exact unless it is far too small to round up.
template <class T>
HALP_KERNEL_CODE T round_to(T x, const Rounder& how, std::uint32_t random) {
  const Format& format = how.format;
  if constexpr (std::is_same_v<T, float>) {
    if (std::abs(x) <= how.short_up_to) {
      const auto power = [](int field) { return std::bit_cast<float>(field << 23); };
      const int own = std::bit_cast<int>(std::abs(x)) >> 23;
      const int least = format.min_exponent() + 127;
      const int binade = own > least ? own : least;
      const float gaps = std::abs(x) * power(254 - binade) * power(127 + format.mantissa_bits);
      float whole = std::rint(gaps);
      if (how.mode == Rounding::stoc) {
        whole = std::floor(gaps);
        const auto odds = static_cast<std::uint32_t>((gaps - whole) * 0x1p31F);
        whole += (odds + (random >> 1)) >> 31 != 0 ? 1.0F : 0.0F;
      }
      if (whole == 0 && !format.has_negative_zero()) return 0;
      return std::copysign(whole * power(127 - format.mantissa_bits) * power(binade), x);
    }
  }
  return static_cast<T>(round_exactly(x, format, how.mode, random));
}

/// Rounds and stores the first `count` values, and returns whether they were and are finite.
template <class T>
HALP_KERNEL_CODE bool round_and_store(Pack<T> values, const Store& how, Index place, Index count) {
  bool finite = true;
  for (Index i = 0; i < lanes; ++i) {
    if (how.native || i >= count) continue;
    T& x = values.lane[i];
    finite = finite && is_finite(x);
    x = round_to(x, how.rounder, how.random.bits(place + i));
  }
  return store(values, how.to, place, count) && finite;
}

HALP_KERNEL_CODE int scale_of(const View& view) { return view.scale != nullptr ? *view.scale : 0; }

template <class Block>
HALP_KERNEL_CODE void set_scale(const Block& block, const View& view, int scale) {
  if (view.scale == nullptr || block.index() != 0) return;
  block.each([&](Index thread) {
    if (thread == 0) *view.scale = scale;
  });
}

template <class Block>
HALP_KERNEL_CODE std::byte* memory_of(const Block& block, const Workspace& workspace) {
  return workspace.spill != nullptr ? workspace.spill + block.index() * workspace.bytes
                                    : block.shared();
}

/// Calls `visit(item)` for a thread's share of `count` items. Neighbouring threads take
/// neighbouring items, so that their accesses coalesce.
template <class Block, class Visit>
HALP_KERNEL_CODE void share_items(const Block& block, Index thread, Index count,
                                  const Visit& visit) {
  const Index step = block.count() * block.threads();
  for (Index item = block.index() * block.threads() + thread; item < count; item += step) {
    visit(item);
  }
}

/// Calls `visit(row, column, count)` for a thread's share of the packs of a matrix.
template <class Block, class Visit>
HALP_KERNEL_CODE void share_packs(const Block& block, Index thread, Index rows, Index length,
                                  const Visit& visit) {
  const Index packs = ceil_div(length, lanes);
  share_items(block, thread, rows * packs, [&](Index item) {
    const Index column = item % packs * lanes;
    visit(item / packs, column, lesser(lanes, length - column));
  });
}

}  // namespace halp::cuda
