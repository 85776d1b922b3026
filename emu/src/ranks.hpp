// Magnitudes compared as integers, which puts NaN above infinity on every instruction set.
#pragma once

#include <hwy/base.h>

#include <bit>
#include <limits>

namespace halp::detail {

/// The bits of a magnitude, which are in the order of the values.
template <class T>
using Rank = hwy::MakeSigned<T>;

template <class T>
HWY_INLINE Rank<T> rank_of(T x) {
  return std::bit_cast<Rank<T>>(x) & std::numeric_limits<Rank<T>>::max();
}

}  // namespace halp::detail
