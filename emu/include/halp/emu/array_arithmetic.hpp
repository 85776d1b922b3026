/// \file
/// Correctly rounded arithmetic on arrays, with counts of IEEE 754's exceptions.
///
///     FlagCounts flags = compute(ArrayOperation::add, {a, b}, std::span(sum), formats::fp16);
///
/// Results are those of the scalar functions in arithmetic.hpp, on any instruction set. Everything
/// runs on the calling thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "halp/emu/accumulate.hpp"
#include "halp/emu/array.hpp"

namespace halp {

/// What to compute from the operands a, b and c, before the one rounding.
enum class ArrayOperation : std::uint8_t {
  convert,   ///< a.
  sqrt,      ///< The square root of a.
  add,       ///< a + b.
  subtract,  ///< a - b.
  multiply,  ///< a·b.
  divide,    ///< a / b.
  fma,       ///< a·b + c.
};

/// How many roundings met each of IEEE 754's exceptions.
struct FlagCounts {
  std::uint64_t inexact = 0;  ///< The result is not the exact one. Underflow and overflow count.
  /// It is inexact, and the exact one is below the least normal number, or in fixed point one step.
  std::uint64_t underflow = 0;
  std::uint64_t overflow = 0;        ///< With no limit on the exponent, it would be out of range.
  std::uint64_t invalid = 0;         ///< It is NaN, though no operand is and nothing overflowed.
  std::uint64_t divide_by_zero = 0;  ///< The exact result is infinite, though no operand is.

  /// Adds the other counts to these.
  FlagCounts& operator+=(const FlagCounts& other);
  /// Equal when all counts are.
  bool operator==(const FlagCounts&) const = default;
};

/// One operation, whose exceptions are added to `flags`. It defines what the arrays' kernels give.
/// Requires a valid format. Operands that the operation does not take must be finite.
double compute(ArrayOperation operation, const std::array<double, 3>& operands,
               const Format& format, Rounding mode, RandomWord random, FlagCounts& flags);

/// a, b and c. Each that the operation takes has one element for each result, or one for them all.
template <class T>
using Operands = std::array<std::span<const T>, 3>;

/// The operation on each element. Operands need not be values of the format. `out` is either the
/// same as an operand or apart from it.
/// \throws InputError for an invalid or block format, one with values that are no `float`, or an
/// operand of the wrong length.
FlagCounts compute(ArrayOperation operation, const Operands<float>& operands, std::span<float> out,
                   const Format& format, Rounding mode = Rounding::near,
                   const RandomBits& random = {});
/// The same, on doubles.
FlagCounts compute(ArrayOperation operation, const Operands<double>& operands,
                   std::span<double> out, const Format& format, Rounding mode = Rounding::near,
                   const RandomBits& random = {});

/// The terms of count·m·n sums. Term p of sum (s, i, j) is a[s][i][p]·b[s][j][p].
struct SumTerms {
  std::span<const double> a;  ///< [count, m, k].
  std::span<const double> b;  ///< [count, n, k]. If it is empty, the terms are a's own elements.
  std::size_t count = 1;      ///< The matrices in each stack.
  std::size_t m = 1;          ///< The rows of a matrix of a.
  std::size_t n = 1;          ///< The rows of a matrix of b.
  std::size_t k = 0;          ///< The terms of a sum.
};

/// Which sums to give.
enum class SumKind : std::uint8_t {
  whole,    ///< [count, m, n].
  running,  ///< [count, m, n, k]: for each p, the sum of the terms up to and including p.
};

/// Sums terms in order, as dot_product does, though with other random bits. Roundings inside tensor
/// cores are not counted.
/// \throws InputError if an array has the wrong length.
FlagCounts sum_terms(const AccumulationPlan& plan, const SumTerms& terms, SumKind sums,
                     std::span<double> out, const std::optional<RandomStream>& random = {});

}  // namespace halp
