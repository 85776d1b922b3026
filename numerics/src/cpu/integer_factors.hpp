// The factors of a product as small integers, where that gives the bits of the chain.
#pragma once

#include <array>
#include <optional>

#include "cpu/gemm.hpp"

namespace halp::cpu {

/// Factors in which each 32-bit word, held as a float, is four neighbours along the sums.
struct QuadFactors {
  Elements a;
  Elements b;
  Quads quads;
};

/// Whether integer arithmetic is sure to give the bits of fp32 chains of so many `terms`, and a
/// byte holds each factor.
///
/// A value of a format is a whole number of its least steps. While the terms' magnitudes add up to
/// at most 2^24 products of the two steps, every partial sum is a float. Then the chain never
/// rounds, so the order of the terms cannot matter. Nor can it end in -0, as it starts from +0.
bool sums_are_exact(const Format& a, const Format& b, std::size_t terms);

/// Makes QuadFactors, which last until its next call.
class IntegerFactors {
 public:
  explicit IntegerFactors(ThreadPool& pool) : pool_(pool) {}

  /// `axes` are those along which the sums run. Returns nothing if the sums may round, if an
  /// element is not finite, or if this CPU has no instruction for the numbers that the factors
  /// hold.
  std::optional<QuadFactors> operator()(const Tensor& a, const Tensor& b,
                                        const std::array<BlockLayout, 2>& axes, std::size_t terms);

 private:
  /// A tensor's elements as counts of its format's least step.
  struct Counts {
    const std::int8_t* first;
    Range range;
  };

  std::optional<Counts> count(const Tensor& tensor, Buffer& buffer);
  Elements arrange(const std::int8_t* counts, const BlockLayout& axis, int offset, Buffer& buffer);

  ThreadPool& pool_;
  std::array<Buffer, 2> counts_;
  std::array<Buffer, 2> words_;
};

}  // namespace halp::cpu
