/// \file
/// Products with a sparse matrix of examples, in time and memory that follow its nonzeros.
///
/// Row i of X·B is the sum of xᵢⱼ times row j of B. So the product is a gather, an element-wise
/// product and a scatter, which every back end has. Unlike in a dense product, each term is stored,
/// and so rounded, before it is added.
#pragma once

#include <span>

#include "halp/nn/graph.hpp"
#include "halp/nn/loss.hpp"

namespace halp {

/// The most rows or columns of a sparse matrix, as indices are floats.
inline constexpr std::size_t most_sparse_side = std::size_t{1} << 24;

/// A sparse matrix as a pass (with Value) or a graph (with graph::Node) sees it.
template <class T>
struct Sparse {
  T nonzeros;          ///< One column.
  T rows;              ///< The row of each.
  T columns;           ///< Its column.
  std::size_t height;  ///< The rows of the matrix.
  std::size_t width;   ///< Its columns.

  /// The transpose.
  Sparse transposed() const { return {nonzeros, columns, rows, width, height}; }
};

/// x·b.
Value matmul(Pass& pass, const Sparse<Value>& x, const Value& b);

namespace graph {
/// x·b, for a matrix b. x needs no gradient. \throws InputError if the shapes do not fit.
Node matmul(const Sparse<Node>& x, const Node& b);
}  // namespace graph

/// Gathers the nonzeros of a batch's examples, one row after another.
class SparseRows {
 public:
  /// Adds a nonzero to the present row.
  void add(std::size_t column, double value);
  /// Ends the present row.
  void end_row() { ++height_; }
  /// A batch of these inputs, without targets. Its count is that of the rows.
  Batch batch(Engine& engine) const;

 private:
  std::vector<double> nonzeros_, rows_, columns_;
  std::size_t height_ = 0;
};

/// These numbers as Contents::data, unrounded: in fp32 if that holds them all, and else in fp64.
Tensor exact_data(Engine& engine, std::span<const double> numbers, const Shape& shape);

}  // namespace halp
