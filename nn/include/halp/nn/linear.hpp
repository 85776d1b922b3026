/// \file
/// The fully connected layer.
#pragma once

#include "halp/nn/layer.hpp"
#include "halp/nn/sparse.hpp"

namespace halp {

/// y = x·Wᵀ + b, where each row of x is one example, flattened.
class Linear final : public Layer {
 public:
  /// Adds `name.weight` and `name.bias` to `parameters`, for examples of shape `example`.
  Linear(const std::string& name, Parameters& parameters, const Shape& example,
         std::size_t outputs);

  /// Where W is.
  Slot weight() const { return weight_; }
  /// Says that the next input is the nonzeros of a sparse matrix, and where they lie.
  void expect_sparse(Pass& pass, const Coordinates& places);

 private:
  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;

  std::size_t inputs_;
  Slot weight_;
  Slot bias_;
  Shape input_shape_;
  Value x_;
  std::optional<Sparse<Value>> expected_;
  std::optional<Sparse<Value>> sparse_x_;
};

}  // namespace halp
