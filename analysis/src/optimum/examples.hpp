// Products with the examples of a linear model, in the terms that optimum.cpp defines.
#pragma once

#include <cmath>
#include <numeric>

#include "exact/dependence.hpp"
#include "exact_objective.hpp"
#include "optimum/dense.hpp"

namespace halp::dense {

/// The training set, as one matrix X with a column D·x for each example.
class Examples {
 public:
  Examples(const AuditedRun& run, Index rows) : engine_(run.engine), rows_(rows) {
    const std::vector<double> weights = batch_weights(run.sum.batches(), run.options);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    std::vector<double> piece;
    Vector sizes = Vector::Zero(rows);  // Each feature's root mean square.
    sizes[rows - 1] = 1;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      const Batch& batch = run.sum.batches()[i];
      const std::vector<double> inputs = engine_.values(batch.inputs);
      const Matrix features = View(inputs.data(), rows - 1, index(inputs.size()) / (rows - 1));
      for (Index j = 0; j < rows - 1; ++j) {
        const double part = norm(features.row(j)) * std::sqrt(weights[i] / total / batch.count);
        sizes[j] = std::hypot(sizes[j], part);
      }
      for (auto x = inputs.begin(); x != inputs.end(); x += rows - 1) {
        piece.insert(piece.end(), x, x + rows - 1);
        piece.push_back(1);
        shares_.push_back(weights[i] / total / batch.count);
        if (shares_.size() % examples_per_piece == 0) add_piece(piece, batch.inputs.precision());
      }
      for (const double y : engine_.values(batch.targets)) targets_.push_back(y);
      if (i + 1 == weights.size() && !piece.empty()) add_piece(piece, batch.inputs.precision());
    }
    scales_ = sizes.unaryExpr([root = std::sqrt(run.options.penalty())](double size) {
      const double with_ridge = std::hypot(size, root);
      return std::isnormal(with_ridge) ? std::ldexp(1.0, -std::ilogb(with_ridge)) : 1;
    });
    for (const Tensor& x : pieces_) {
      reach_ = std::max(reach_, scale_rows(scales_, download(x)).colwise().norm().maxCoeff());
    }
  }

  Index size() const { return index(shares_.size()); }
  double share(Index i) const { return shares_[count(i)]; }
  /// A column for each example.
  View targets() const { return {targets_.data(), index(targets_.size()) / size(), size()}; }
  /// The greatest norm of an example.
  double reach() const { return reach_; }
  /// The diagonal of D.
  const Vector& scales() const { return scales_; }

  /// Uᵀ·X
  Matrix outputs(const Matrix& u) const {
    const Tensor weights = upload(scale_rows(scales_, u));
    Matrix z(u.cols(), size());
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      const Matrix part = multiply(pieces_[i], weights, {.b = true});
      z.middleCols(index(i * examples_per_piece), part.cols()) = part;
    }
    return z;
  }

  /// Σ sᵢ·xᵢ·rᵢᵀ
  Matrix mean_product(const Matrix& r) const {
    Matrix sum = Matrix::Zero(rows_, r.rows());
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      sum += piece_product(i, r.middleCols(index(i * examples_per_piece), columns(i)));
    }
    return scale_rows(scales_, sum);
  }

  /// G = Σ sᵢ·xᵢ·xᵢᵀ
  Matrix gram() const {
    Matrix sum = Matrix::Zero(rows_, rows_);
    for (std::size_t i = 0; i < pieces_.size(); ++i) {
      sum += piece_product(i, scale_rows(scales_, download(pieces_[i])));
    }
    return scale_rows(scales_, sum);
  }

  exact::NullSpace null_space() const {
    exact::NullSpace space(count(rows_));
    for (const Tensor& piece : pieces_) {
      const Matrix x = download(piece);
      for (Index i = 0; i < x.cols(); ++i) space.add_row({&x(0, i), count(rows_)});
    }
    return space;
  }

 private:
  /// Short sums keep G accurate enough to tell its zero eigenvalues.
  static constexpr std::size_t examples_per_piece = 512;

  void add_piece(std::vector<double>& values, const Precision& precision) {
    pieces_.push_back(engine_.empty({values.size() / count(rows_), count(rows_)}, precision));
    engine_.backend().upload(values, 0, pieces_.back());
    values.clear();
  }

  Index columns(std::size_t piece) const { return index(pieces_[piece].shape()[0]); }

  Matrix piece_product(std::size_t piece, Matrix r) const {
    for (Index i = 0; i < r.cols(); ++i) r.col(i) *= share(index(piece * examples_per_piece) + i);
    return multiply(upload(r), pieces_[piece], {.a = true});
  }

  // A tensor's rows are a matrix's columns.
  Tensor upload(const Matrix& x) const {
    Tensor tensor = engine_.empty({count(x.cols()), count(x.rows())}, {formats::fp64});
    engine_.backend().upload({x.data(), count(x.size())}, 0, tensor);
    return tensor;
  }
  Matrix download(const Tensor& tensor) const {
    Matrix x(index(tensor.shape()[1]), index(tensor.shape()[0]));
    engine_.backend().download(tensor, {x.data(), count(x.size())});
    return x;
  }
  Matrix multiply(const Tensor& a, const Tensor& b, Transposes transposes) const {
    return download(engine_.gemm(a, b, transposes, Accumulation{formats::fp64}));
  }

  Engine& engine_;
  Index rows_;
  std::vector<Tensor> pieces_;
  std::vector<double> shares_;
  std::vector<double> targets_;
  Vector scales_;
  double reach_ = 0;
};

}  // namespace halp::dense
