// The matrix product on the CPU.
#pragma once

#include <bit>
#include <cstddef>
#include <limits>
#include <optional>

#include "cpu/thread_pool.hpp"

namespace halp::cpu {

/// A half-open range of indices.
struct Span {
  std::size_t begin;
  std::size_t end;

  std::size_t size() const { return end - begin; }
  /// Part `i` of `parts` nearly equal ones.
  Span part(std::size_t i, std::size_t parts) const {
    return {begin + size() * i / parts, begin + size() * (i + 1) / parts};
  }
};

/// Where the entries along one axis of a matrix lie: evenly spaced, or where a table says. With a
/// table, `stride` is only the usual spacing.
struct Axis {
  std::size_t stride = 1;
  const std::size_t* table = nullptr;

  std::size_t operator[](std::size_t i) const { return table != nullptr ? table[i] : i * stride; }
  /// The end of the run of neighbouring entries that starts at `begin`, at most `end`.
  std::size_t run_end(std::size_t begin, std::size_t end) const {
    if (table == nullptr) return stride == 1 ? end : begin + 1;
    std::size_t next = begin + 1;
    while (next < end && table[next] == table[next - 1] + 1) ++next;
    return next;
  }
};

/// A matrix whose entry (i, j) is `elements[rows[i] + columns[j]]`.
struct Matrix {
  Elements elements;
  Axis rows;
  Axis columns;
};

/// Says that each entry of a product's factors is four integers in bytes, and that a term is the
/// sum of their four products. See IntegerFactors.
struct Quads {
  /// gemm_methods-inl.hpp has each.
  enum class Method : std::uint8_t { dot, short_pairs, pairs, swapped_pairs };

  Method method;
  int offset = 0;  ///< What has been added to the integers of a, so that none is negative.
  std::size_t run = std::numeric_limits<std::size_t>::max();  ///< The terms that a sum can hold.
  float unit = 1;                                             ///< What 1 in a sum is worth.

  /// The entry of a that stands for four zeros.
  float zeros() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(offset) * 0x01010101);
  }
};

/// The fastest method for integers in these ranges, if this CPU has one that beats floats.
std::optional<Quads> plan_quads(Range a, Range b);

/// c = a·b, as GemmCall defines it. Row i of c is the n elements from `c[c_rows[i]]` on.
template <class T>
struct Product {
  Matrix a;
  Matrix b;
  T* c;
  Axis c_rows;
  std::size_t m;
  std::size_t n;
  std::size_t k;
  /// With more than 1, so many dense products, whose matrices follow each other in memory.
  std::size_t count = 1;
  const Quads* quads = nullptr;
};

/// Computes a product. The factors are no wider than `T`.
void multiply(const Product<float>& product, ThreadPool& pool);
void multiply(const Product<double>& product, ThreadPool& pool);

/// Copies part of a matrix, at most 256 long each way, with `stride` elements from row to row.
void copy_part(const Matrix& matrix, Span rows, Span columns, float* out, std::size_t stride);
void copy_part(const Matrix& matrix, Span rows, Span columns, double* out, std::size_t stride);

}  // namespace halp::cpu
