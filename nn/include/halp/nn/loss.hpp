/// \file
/// Batches, and the losses that compare a model's output with their targets.
#pragma once

#include "halp/numerics/pass.hpp"

namespace halp {

/// Where the nonzeros of a sparse matrix lie. Both tensors are Contents::indices.
struct Coordinates {
  Tensor rows;         ///< The row of each nonzero.
  Tensor columns;      ///< Its column.
  std::size_t height;  ///< The rows of the matrix.
};

/// Some examples.
struct Batch {
  Tensor inputs;   ///< One entry of the first dimension for each example.
  Tensor targets;  ///< One row for each row of the model's output.
  double count;    ///< How many targets count: the loss is a mean over these.
  /// For packed sequences, how many of them each step has; else empty. See pack_sequences().
  std::vector<std::size_t> widths{};
  /// If the examples are the rows of a sparse matrix. `inputs` is then one column of its nonzeros.
  std::optional<Coordinates> sparse{};
  std::vector<Tensor> extras{};  ///< Any further tensors that an objective needs.

  /// This batch with each of its tensors replaced, such as by a copy on another engine.
  Batch with_tensors(const std::function<Tensor(const Tensor&)>& replace) const;
};

/// A mean of per-target losses.
class Loss {
 public:
  /// The loss, and its gradient with respect to the model's output.
  struct Result {
    Value loss;      ///< A `total`.
    Value gradient;  ///< In the output's shape.
  };

  virtual ~Loss() = default;

  /// Compares `output` with the batch's targets.
  virtual Result compare(Pass& pass, const Value& output, const Batch& batch) const = 0;
  /// How many of the targets `output` gets right, as an Engine::measurement(). A loss that has no
  /// such notion gives no tensor.
  virtual Tensor count_right(Engine& /*engine*/, const Tensor& /*output*/,
                             const Batch& /*batch*/) const {
    return {};
  }
};

/// The cross-entropy of the softmax of each row. A target is a class from 0, or -1 for none.
class CrossEntropy final : public Loss {
 public:
  Result compare(Pass& pass, const Value& output, const Batch& batch) const override;
  Tensor count_right(Engine& engine, const Tensor& output, const Batch& batch) const override;
};

/// Half the squared distance of each row from its target.
class SquaredLoss final : public Loss {
 public:
  Result compare(Pass& pass, const Value& output, const Batch& batch) const override;
};

}  // namespace halp
