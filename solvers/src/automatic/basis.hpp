// The coordinates in which the narrow loop works.
//
// Rounding the examples X blurs each feature by a few percent, which hides every direction in which
// the data vary less than that. So the loop writes a move of the linear parameter as δW = U·Pᵀ, and
// takes X·P as its examples, formed in fp64 and only then rounded. At first P is diagonal, and
// brings the features to like sizes. Whitening makes its columns the eigenvectors of XᵀX, scaled so
// that the features of X·P are uncorrelated. Either way PᵀP is diagonal, and so is the regulariser.
#pragma once

#include "automatic/context.hpp"

namespace halp::automatic {

class Basis {
 public:
  /// P is diagonal. It is 1 for the other parameters, and if there is no linear one.
  explicit Basis(Context& context);

  /// The multiply-adds that whiten() would take; nothing if it has been done, or cannot be.
  std::optional<double> whitening_cost() const;
  void whiten();
  bool whitened() const { return static_cast<bool>(matrix_); }

  /// A gradient in these coordinates: g·P.
  Vector pull_back(Vector gradient) const { return apply(std::move(gradient), matrix_, false); }
  /// The move for which these are the coordinates: u·Pᵀ.
  Vector push_forward(Vector u) const { return apply(std::move(u), matrix_, true); }
  /// The curvature of the regulariser, and of a damping μ, along each coordinate.
  Vector ridge(double damping) const { return plus(penalties_, damping, squared_lengths_); }

  /// A training batch, with its examples in these coordinates and in the working format.
  const Batch& batch(std::size_t index);

 private:
  Vector apply(Vector x, const Tensor& matrix, bool transposed) const;
  Vector mean_squares();
  Vector sketched_gram();
  Tensor transformed(const Batch& batch);
  Tensor wide(std::span<const double> numbers, const Shape& shape) const;
  double mean_penalty() const;

  Context& context_;
  std::optional<std::size_t> parameter_;
  std::size_t features_ = 0;
  Vector scales_;           // The diagonal of P, until it is whitened,
  Tensor matrix_;           // and then Pᵀ.
  Vector squared_lengths_;  // Of the moves that the coordinates stand for.
  Vector penalties_;        // Their λ, times that.
  std::vector<std::optional<Batch>> batches_;
};

}  // namespace halp::automatic
