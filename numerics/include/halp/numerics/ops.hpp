/// \file
/// The instructions of an element-wise program, and the one definition of what each computes.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "halp/numerics/math.hpp"

/// Calls `X(name, expression)` for each operation on single elements `a`, `b` and `c` of type `T`.
/// A condition is 1 or 0.
#define HALP_ELEMENT_OPS(X)            \
  X(add, a + b)                        \
  X(subtract, a - b)                   \
  X(multiply, (a * b))                 \
  X(divide, a / b)                     \
  X(negate, -a)                        \
  X(abs, abs(a))                       \
  X(min, ((b < a) | (b != b)) ? b : a) \
  X(max, ((b > a) | (b != b)) ? b : a) \
  X(less, a < b ? T(1) : T(0))         \
  X(less_equal, a <= b ? T(1) : T(0))  \
  X(equal, a == b ? T(1) : T(0))       \
  X(select, a != T(0) ? b : c)         \
  X(sqrt, sqrt(a))                     \
  X(exp, exp(a))                       \
  X(expm1, expm1(a))                   \
  X(log, log(a))                       \
  X(log1p, log1p(a))                   \
  X(tanh, tanh(a))                     \
  X(erfc, erfc(a))

namespace halp {

/// An instruction.
enum class Op : std::uint8_t {
  input,          ///< An operand of the call.
  constant,       ///< A number in the program.
  column,         ///< The element's column, from 0.
  uniform,        ///< A random number: see uniform_of().
  row_sum,        ///< The sum of the element's row, from left to right.
  row_max,        ///< The greatest in the element's row.
  row_argmax,     ///< The column of the first greatest in the element's row.
  narrow,         ///< The value rounded to the call's working precision.
  keep,           ///< The value. Marks a centre that is worth caching; never reaches a back end.
  column_sums,    ///< As a result only: see Reduction.
  total,          ///< As a result only: see Reduction.
  total_squares,  ///< As a result only: see Reduction.
/// \cond
#define HALP_ENUMERATOR(name, expression) name,
  HALP_ELEMENT_OPS(HALP_ENUMERATOR)
#undef HALP_ENUMERATOR
  /// \endcond
};

/// Whether an instruction reads its operand's whole row.
HALP_INLINE constexpr bool is_row_op(Op op) {
  return op == Op::row_sum || op == Op::row_max || op == Op::row_argmax;
}

/// The multiple of 2^-24 in [0, 1) that Op::uniform makes of an element's random bits.
HALP_INLINE constexpr float uniform_of(std::uint32_t bits) {
  return static_cast<float>(bits >> 8) * 0x1p-24F;
}

/// One element operation. A multiprecision `T` brings its own elementary functions.
template <Op Which, class T>
HALP_INLINE T apply([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {
  using math::erfc, math::exp, math::expm1, math::log, math::log1p, math::tanh, std::abs, std::sqrt;
/// \cond
#define HALP_CASE(name, expression) \
  if constexpr (Which == Op::name) return expression;
  HALP_ELEMENT_OPS(HALP_CASE)
#undef HALP_CASE
  /// \endcond
}

/// One row operation on the `size` elements from `row` on.
template <Op Which, class T>
HALP_INLINE T apply_to_row(const T* row, std::size_t size) {
  T result = row[0];
  std::size_t best = 0;
  for (std::size_t i = 1; i < size; ++i) {
    if constexpr (Which == Op::row_sum) {
      result += row[i];
    } else {
      best = row[i] > result ? i : best;
      result = row[i] > result ? row[i] : result;
    }
  }
  return Which == Op::row_argmax ? T(best) : result;
}

}  // namespace halp
