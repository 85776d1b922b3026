// Eigen's solvers in a LowFloat, behind an interface of doubles. They are slow to compile for
// each type, so they are compiled apart from their tests.
#pragma once

#include <Eigen/Core>
#include <cstdint>

namespace halp::test {

enum class Method : std::uint8_t {
  lu,
  cholesky,
  qr,
  sparse_lu,
  conjugate_gradient,
  bicgstab,
  gmres,
  svd,
  rcond,
  eigenvalues,
  singular_values
};

/// The solution of a·x = b, or the other result that `method` names. Empty if Eigen reports
/// failure.
template <class T>
Eigen::VectorXd with_eigen(Method method, const Eigen::MatrixXd& a, const Eigen::VectorXd& b);

}  // namespace halp::test
