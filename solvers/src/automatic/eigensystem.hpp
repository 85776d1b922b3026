// The eigenvectors of a Gram matrix. Eigen's solver would not do: its errors are relative to the
// greatest eigenvalue, which hides features in small units, and its bits depend on the build.
#pragma once

#include "automatic/vectors.hpp"

namespace halp::automatic {

struct Eigensystem {
  Vector values;
  Vector vectors;  // One after another, each of length 1.
  double multiply_adds = 0;
};

/// About what eigensystem() takes.
inline double eigensystem_cost(double size) { return 20 * size * size * size; }

/// Of a positive definite matrix. However its rows and columns are scaled, the small eigenvalues
/// are as accurate as the great ones (Demmel and Veselić, 1992).
Eigensystem eigensystem(Vector matrix, std::size_t size);

}  // namespace halp::automatic
