/// \file
/// The random Hadamard transform, which spreads an outlier over its neighbours before rounding.
///
/// Each run x of n elements along an axis becomes x·diag(r)·H/√n, where r holds signs and H is
/// Sylvester's matrix. That is orthogonal, so a product whose two factors both get it along their
/// sums stays the same.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "halp/emu/block_layout.hpp"

namespace halp {

/// One such transform.
struct Hadamard {
  static constexpr std::size_t max_size = 256;  ///< The limit on `size`.

  std::size_t size = 2;                   ///< n: a power of two, from 2 on.
  std::array<bool, max_size> negative{};  ///< r.

  /// r(i)/√n.
  template <class T>
  HALP_INLINE constexpr T weight(std::size_t i) const {
    T magnitude = 1;
    for (std::size_t n = size; n > 1; n /= 4)
      magnitude *= n == 2 ? T(0.70710678118654752440) : T(0.5);
    return negative[i] ? -magnitude : magnitude;
  }

  /// Element k of the transform of `x(0)`, `x(1)`, ..., in the arithmetic of `T`. The weighted
  /// terms are added in pairs, then the pairs in pairs, as a fast transform does.
  template <class T, class Run>
  HALP_HOST_DEVICE constexpr T element(std::size_t k, const Run& x) const {
    std::array<T, 9> waiting{};  // At each level, the left half of a pair.
    T sum = 0;
    for (std::size_t i = 0; i < size; ++i) {
      sum = x(i) * weight<T>(i);
      std::size_t level = 0;
      for (; (i >> level & 1) != 0; ++level) {
        sum = (k >> level & 1) != 0 ? waiting[level] - sum : waiting[level] + sum;
      }
      waiting[level] = sum;
    }
    return sum;
  }
};

/// The transform of an array. Its pointers are both to the host's memory, or both to a GPU's.
struct TransformCall {
  Hadamard hadamard{};       ///< The transform.
  BlockLayout layout{};      ///< Runs lie along its axis, whose length is a multiple of their size.
  const void* in = nullptr;  ///< The values.
  void* out = nullptr;       ///< Their transforms, apart from them.
  bool wide = false;         ///< Whether those are doubles rather than floats.
};

}  // namespace halp
