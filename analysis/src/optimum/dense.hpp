// Dense linear algebra in fp64, beyond what Eigen has.
#pragma once

#include <Eigen/Eigenvalues>
#include <functional>
#include <vector>

#include "halp/numerics/normal.hpp"

namespace halp::dense {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;
using View = Eigen::Map<const Matrix>;
using Eigensystem = Eigen::SelfAdjointEigenSolver<Matrix>;

inline Index index(std::size_t size) { return static_cast<Index>(size); }
inline std::size_t count(Index size) { return static_cast<std::size_t>(size); }
inline double dot(const Matrix& a, const Matrix& b) { return a.cwiseProduct(b).sum(); }
inline std::vector<double> flatten(const Matrix& x) { return {x.data(), x.data() + x.size()}; }
/// Safe from overflow and underflow.
inline double norm(const Matrix& x) {
  return Eigen::Map<const Vector>(x.data(), x.size()).stableNorm();
}
inline Matrix scale_rows(const Vector& factors, const Matrix& x) {
  return factors.asDiagonal() * x;
}
inline Vector eigenvalues(const Matrix& x) {
  return Eigensystem(x, Eigen::EigenvaluesOnly).eigenvalues();
}

/// Knuth's two-sum: `high` becomes the rounded sum, and `low` what that loses.
inline void two_sum(Matrix& high, Matrix& low) {
  const Matrix sum = high + low;
  const Matrix taken = sum - high;
  low = (high - (sum - taken)) + (low - taken);
  high = sum;
}

/// The mean of the columns of high + low, in twice the precision of fp64.
inline Vector mean_column(const Matrix& high, const Matrix& low) {
  Matrix sum = Matrix::Zero(high.rows(), 1);
  Matrix rest = low.rowwise().sum();
  for (Index j = 0; j < high.cols(); ++j) {
    Matrix term = high.col(j);
    two_sum(sum, term);
    rest += term;
  }
  return (sum + rest) / static_cast<double>(high.cols());
}

/// `v` without its part in the span of some orthonormal columns.
inline Matrix without(const Matrix& basis, const Matrix& v) {
  return v - basis * Matrix(basis.transpose() * v);
}

/// By Gram and Schmidt's method, twice over.
inline Matrix orthonormalize(Matrix columns) {
  for (Index j = 0; j < columns.cols(); ++j) {
    const Matrix done = columns.leftCols(j);
    const Matrix rest = without(done, without(done, columns.col(j)));
    columns.col(j) = rest / norm(rest);
  }
  return columns;
}

/// The greatest or least eigenvalue of a symmetric map of matrices, by Davidson's method: to within
/// 1e-5 of itself, or to the map's `error`. `improve` turns a residual into the next direction.
using Map = std::function<Matrix(const Matrix&)>;
inline double extreme_eigenvalue(const Map& map, const Map& improve, const Matrix& like,
                                 bool greatest, double error = 0) {
  constexpr Index most_vectors = 40;
  const Index size = like.size();
  const auto shaped = [&](const Matrix& v) -> Matrix {
    return View(v.data(), like.rows(), like.cols());
  };
  const auto append = [&](Matrix& columns, const Matrix& x) {
    columns.conservativeResize(Eigen::NoChange, columns.cols() + 1);
    columns.rightCols(1) = View(x.data(), size, 1);
  };
  Matrix basis(size, 0);
  Matrix images(size, 0);
  Matrix next = View(random_normal(count(size), RandomStream(0)).data(), size, 1);
  while (true) {
    next = improve(shaped(next)).reshaped(size, 1).eval();
    for (int twice = 0; twice < 2; ++twice) next = without(basis, next).normalized();
    append(basis, next);
    append(images, map(shaped(next)));
    const Eigensystem ritz(Matrix(basis.transpose() * images));
    const Index which = greatest ? basis.cols() - 1 : 0;
    const double value = ritz.eigenvalues()[which];
    next = Matrix(images - value * basis) * Matrix(ritz.eigenvectors().col(which));
    if (!(next.norm() > 1e-5 * value + error)) return value;
    if (basis.cols() < most_vectors) continue;
    const Index kept = most_vectors / 4;
    const Matrix best = ritz.eigenvectors().middleCols(greatest ? most_vectors - kept : 0, kept);
    basis = basis * best;
    images = images * best;
  }
}

}  // namespace halp::dense
