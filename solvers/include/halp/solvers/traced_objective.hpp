/// \file
/// A FiniteSum from a list of a graph's operations, such as Python's tracer makes of a function.
#pragma once

#include <map>

#include "halp/nn/graph_layer.hpp"
#include "halp/solvers/finite_sum.hpp"

namespace halp {

/// One call of the graph's builder.
struct TracedOperation {
  /// A function of graph_ops.hpp by NumPy's name, such as "multiply"; or a leaf: "number", "array"
  /// or "parameter".
  std::string name;
  std::vector<std::size_t> operands{};  ///< Earlier operations, by position.
  /// What else it takes: axes, indices, a leaf's position, or dimensions, where -1 stands for the
  /// examples of a batch.
  std::vector<double> numbers{};
};

/// Data that a traced function reads.
struct TracedArray {
  graph::Dims dims;                      ///< Its dimensions.
  std::span<const double> values;        ///< All its elements, or if it is sparse its nonzeros.
  bool per_example = false;              ///< Whether each batch takes only its own rows of it.
  bool exact = false;                    ///< Whether it holds indices or truth values.
  std::span<const double> row_starts{};  ///< If it is sparse: where each row begins, and the end.
  std::span<const double> columns{};     ///< If it is sparse: the column of each nonzero.
};

/// A function of parameters and arrays. The last operation gives one loss for each example.
struct TracedFunction {
  std::vector<TracedOperation> operations;  ///< In order.
  std::vector<TracedArray> arrays;          ///< If none is `per_example`, there is one batch.
  std::vector<Parameter> parameters;        ///< With their initial values.
  std::size_t examples = 1;                 ///< How many losses there are.
  /// Whether the first array and parameter are the X and W of FiniteSum::linear_parameter().
  bool linear = false;
};

/// The mean of a traced function's losses. Its batches are random, and as large as suits the cache.
class TracedObjective final : public FiniteSum {
 public:
  /// Copies the arrays to the engine. \throws InputError if the function is not well formed.
  TracedObjective(Engine& engine, const TracedFunction& function);

  std::span<const Parameter> parameters() const override { return parameters_; }
  std::span<const Batch> batches() const override { return batches_; }
  std::optional<std::size_t> linear_parameter() const override { return linear_; }
  PendingScore evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
                        Wanted wanted) const override;

 private:
  std::vector<Parameter> parameters_;
  std::optional<std::size_t> linear_;
  std::vector<Batch> batches_;
  mutable std::map<graph::Dims, graph::Executable> graphs_;  // By the sizes of a batch's tensors.
};

}  // namespace halp
