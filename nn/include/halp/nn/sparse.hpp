/// \file
/// Products with a sparse matrix of examples, in time and memory that follow its nonzeros.
#pragma once

#include <span>

#include "halp/nn/graph.hpp"
#include "halp/nn/loss.hpp"

namespace halp {

/// The most rows or columns of a sparse matrix, as indices are floats.
inline constexpr std::size_t most_sparse_side = std::size_t{1} << 24;

namespace graph {
/// x·b, for a matrix b. x needs no gradient. \throws InputError if the shapes do not fit.
Node matmul(const Sparse<Node>& x, const Node& b);
}  // namespace graph

/// Whether the indices of a matrix in compressed rows (CSR) fit its sizes.
bool indices_fit(std::span<const double> row_starts, std::span<const double> columns,
                 std::size_t height, std::size_t width, std::size_t nonzeros);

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
