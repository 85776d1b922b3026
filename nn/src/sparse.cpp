#include "halp/nn/sparse.hpp"

#include <algorithm>

#include "graph/operation.hpp"

namespace halp {

graph::Node graph::matmul(const Sparse<Node>& x, const Node& b) {
  if (b.rank() != 2 || b.dims()[0] != x.width) {
    refuse("cannot multiply {} by {}", text_of({x.height, x.width}), text_of(b.dims()));
  }
  return b.graph().add({.dims = {x.height, b.dims()[1]},
                        .operands = {x.nonzeros, x.rows, x.columns, b},
                        .run =
                            [height = x.height, width = x.width](Pass& pass, Values v) {
                              return pass.matmul_sparse({v[0], v[1], v[2], height, width}, v[3]);
                            },
                        // db = xᵀ·dy
                        .derivative = [=](const Node&, const Node& dy,
                                          Gradients& d) { d.add(b, matmul(x.transposed(), dy)); }});
}

bool indices_fit(std::span<const double> row_starts, std::span<const double> columns,
                 std::size_t height, std::size_t width, std::size_t nonzeros) {
  const auto below = [](std::size_t end) {
    return [end](double x) { return x >= 0 && x < static_cast<double>(end); };
  };
  return row_starts.size() == height + 1 && columns.size() == nonzeros &&
         std::ranges::all_of(row_starts, below(nonzeros + 1)) &&
         std::ranges::all_of(columns, below(width));
}

void SparseRows::add(std::size_t column, double value) {
  if (std::max(column, height_) >= most_sparse_side) {
    graph::refuse("a sparse matrix may have at most 2^24 columns, and as many rows in a batch");
  }
  nonzeros_.push_back(value);
  rows_.push_back(static_cast<double>(height_));
  columns_.push_back(static_cast<double>(column));
}

Batch SparseRows::batch(Engine& engine) const {
  // A tensor cannot be empty, so rows without a nonzero hold one zero.
  const auto or_zero = [](const std::vector<double>& numbers) {
    static constexpr double zero = 0;
    return numbers.empty() ? std::span(&zero, 1) : std::span(numbers);
  };
  const std::size_t count = or_zero(nonzeros_).size();
  const auto indices = [&](const std::vector<double>& numbers) {
    Tensor tensor = engine.empty({count}, {}, Contents::indices);
    engine.backend().upload(or_zero(numbers), 0, tensor);
    return tensor;
  };
  return {.inputs = exact_data(engine, or_zero(nonzeros_), {count, 1}),
          .count = static_cast<double>(height_),
          .sparse = Coordinates{indices(rows_), indices(columns_), height_}};
}

Tensor exact_data(Engine& engine, std::span<const double> numbers, const Shape& shape) {
  const bool narrow = std::ranges::all_of(
      numbers, [](double x) { return round(x, formats::fp32, Rounding::near) == x; });
  Tensor tensor = engine.empty(shape, {narrow ? formats::fp32 : formats::fp64}, Contents::data);
  engine.backend().upload(numbers, 0, tensor);
  return tensor;
}

}  // namespace halp
