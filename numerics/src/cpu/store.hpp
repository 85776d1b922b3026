// The last stage of an element-wise program on the CPU: scaling, rounding and storing its results.
#pragma once

#include "cpu/memory.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

/// Elements of a result that are yet to be scaled and rounded: those of the source, times `factor`.
template <class T>
struct Unsettled {
  const T* values;      ///< The whole source, which may be the output itself,
  const Tensor* bytes;  ///< or else a tensor that is held in bytes.
  T factor;
  std::size_t first;  ///< The place of the first of them, in the source and in the result.
  std::size_t size;

  /// Their greatest magnitude, or NaN.
  T largest() const;
};

/// Gives an output its scale and, if it is compact, its code, from the greatest magnitude to come.
void prepare_store(const Tensor& out, double largest, int scale);

/// Divides by 2^scale, rounds, and leaves the elements in result `result` of the call.
template <class T>
void settle(const MapCall& call, std::size_t result, const Unsettled<T>& source, int scale);

/// Whether a stored result is finite, given its greatest magnitude before it was rounded.
bool is_finite(const Tensor& out, double largest);

}  // namespace halp::cpu
