// Compiled once for each HALP_TESTED_FORMAT.
#include "eigen_solvers.hpp"

#include <Eigen/Dense>
#include <Eigen/Sparse>
#include <unsupported/Eigen/IterativeSolvers>

#include "halp/emu/low_float_eigen.hpp"

namespace halp::test {

template <class T>
Eigen::VectorXd with_eigen(Method method, const Eigen::MatrixXd& a, const Eigen::VectorXd& b) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
  using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;
  using Sparse = Eigen::SparseMatrix<T>;
  const Matrix dense = a.cast<T>();
  const Sparse sparse = dense.sparseView();
  const Vector right = b.cast<T>();
  Vector x;
  const auto solve = [&](const auto& solver) {
    x = solver.solve(right);
    if (solver.info() != Eigen::Success) x.resize(0);
  };
  switch (method) {
    case Method::lu: x = Eigen::PartialPivLU<Matrix>(dense).solve(right); break;
    case Method::cholesky: solve(Eigen::LLT<Matrix>(dense)); break;
    case Method::qr: x = Eigen::ColPivHouseholderQR<Matrix>(dense).solve(right); break;
    case Method::sparse_lu: solve(Eigen::SparseLU<Sparse>(sparse)); break;
    case Method::conjugate_gradient:
      solve(Eigen::ConjugateGradient<Sparse, Eigen::Lower | Eigen::Upper>(sparse));
      break;
    case Method::bicgstab: solve(Eigen::BiCGSTAB<Sparse>(sparse)); break;
    case Method::gmres: solve(Eigen::GMRES<Sparse>(sparse)); break;
    case Method::svd:
      solve(Eigen::BDCSVD<Matrix>(dense, Eigen::ComputeThinU | Eigen::ComputeThinV));
      break;
    case Method::rcond: x.setConstant(1, Eigen::PartialPivLU<Matrix>(dense).rcond()); break;
    case Method::eigenvalues: {
      const Eigen::SelfAdjointEigenSolver<Matrix> solver(dense);
      if (solver.info() == Eigen::Success) x = solver.eigenvalues();
      break;
    }
    case Method::singular_values: {
      const Eigen::BDCSVD<Matrix> solver(dense);
      if (solver.info() == Eigen::Success) x = solver.singularValues();
      break;
    }
  }
  return x.template cast<double>();
}

#ifndef __clang_analyzer__  // clang-tidy would spend its time on Eigen's code.
template Eigen::VectorXd with_eigen<BasicFloat<formats::HALP_TESTED_FORMAT>>(
    Method, const Eigen::MatrixXd&, const Eigen::VectorXd&);
#endif

}  // namespace halp::test
