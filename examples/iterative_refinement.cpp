// Iterative refinement in three precisions, after Carson and Higham.
//
//   iterative_refinement MATRIX.mtx
//
// It solves A·x = b, with b all ones, and prints the errors after each iteration as CSV. A is
// factorised once, in a narrow format. Then each iteration takes three steps:
//
//   r = b - A·x      in fp64
//   solve A·d = r    with the narrow factors, alone (LU) or as the preconditioner of GMRES
//   x = x + d        in fp32
//
// The narrow format only ever holds a correction, scaled to fit it, so its error shrinks with the
// correction. Bit centering is the same idea: x is the centre, r the full gradient, and d the
// delta.
#include <cmath>
#include <cstdio>
#include <numeric>
#include <stdexcept>
#include <string>
#include <unsupported/Eigen/SparseExtra>
#include <vector>

#include "halp/emu/low_float_eigen.hpp"

using Eigen::Index, Eigen::MatrixXd, Eigen::VectorXd, Eigen::VectorXf;

/// P·R·A·C = L·U in the number type T, where the diagonal R and C bring A into T's range.
template <class T>
class Lu {
 public:
  explicit Lu(MatrixXd a)
      : n_(a.rows()), rows_(VectorXd::Ones(n_)), columns_(rows_), order_(a.rows()) {
    for (int sweep = 0; sweep < 10; ++sweep) {  // Each row's and column's maximum tends to 1.
      const VectorXd r = a.cwiseAbs().rowwise().maxCoeff().cwiseSqrt().cwiseInverse();
      const VectorXd c = a.cwiseAbs().colwise().maxCoeff().cwiseSqrt().cwiseInverse();
      a = r.asDiagonal() * a * c.asDiagonal();
      rows_.array() *= r.array();
      columns_.array() *= c.array();
    }
    lu_ = a.cast<T>();
    std::iota(order_.begin(), order_.end(), 0);
    for (Index k = 0; k < n_; ++k) {
      Index pivot = 0;
      lu_.col(k).tail(n_ - k).cwiseAbs().maxCoeff(&pivot);
      lu_.row(k).swap(lu_.row(k + pivot));
      std::swap(order_[k], order_[k + pivot]);
      for (Index i = k + 1; i < n_; ++i) lu_(i, k) /= lu_(k, k);
      for (Index j = k + 1; j < n_; ++j) {
        if (lu_(k, j) == 0) continue;
        for (Index i = k + 1; i < n_; ++i) lu_(i, j) -= lu_(i, k) * lu_(k, j);
      }
    }
  }

  /// A⁻¹·r as the factors have it, by substitution in the number type S.
  template <class S>
  VectorXd solve(const VectorXd& r) const {
    const VectorXd scaled = rows_.cwiseProduct(r);
    const double size = scaled.cwiseAbs().maxCoeff();
    if (size == 0) return r;
    Eigen::Matrix<S, Eigen::Dynamic, 1> y(n_);
    for (Index i = 0; i < n_; ++i) y[i] = S(scaled[order_[i]] / size);
    for (Index j = 0; j < n_; ++j) {
      for (Index i = j + 1; i < n_; ++i) y[i] -= S(lu_(i, j)) * y[j];
    }
    for (Index j = n_ - 1; j >= 0; --j) {
      y[j] /= S(lu_(j, j));
      for (Index i = 0; i < j; ++i) y[i] -= S(lu_(i, j)) * y[j];
    }
    return size * columns_.cwiseProduct(y.template cast<double>());
  }

 private:
  Index n_;
  VectorXd rows_, columns_;
  std::vector<Index> order_;
  Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic> lu_;
};

/// Solves apply(d) = r in fp32 until the residual has shrunk by 1e-4, and counts the `steps`.
template <class Apply>
VectorXf gmres(const Apply& apply, const VectorXf& r, int& steps) {
  std::vector<VectorXf> basis{r.normalized()};
  std::vector<VectorXf> triangle;  // The Hessenberg matrix's columns, after Givens rotations.
  std::vector<float> cosines, sines, right{r.norm()};
  for (steps = 0; steps < r.size() && std::abs(right.back()) > 1e-4F * r.norm(); ++steps) {
    const int k = steps;
    VectorXf w = apply(basis[k]);
    VectorXf h(k + 1);
    for (int i = 0; i <= k; ++i) {
      h[i] = basis[i].dot(w);
      w -= h[i] * basis[i];
    }
    for (int i = 0; i < k; ++i) {
      const float upper = cosines[i] * h[i] + sines[i] * h[i + 1];
      h[i + 1] = cosines[i] * h[i + 1] - sines[i] * h[i];
      h[i] = upper;
    }
    const float length = std::hypot(h[k], w.norm());
    cosines.push_back(h[k] / length);
    sines.push_back(w.norm() / length);
    h[k] = length;
    right.push_back(-sines[k] * right[k]);
    right[k] *= cosines[k];
    basis.push_back(w.normalized());
    triangle.push_back(h);
  }
  VectorXf d = VectorXf::Zero(r.size());
  for (int j = steps - 1; j >= 0; --j) {
    const float weight = right[j] / triangle[j][j];
    for (int i = 0; i < j; ++i) right[i] -= triangle[j][i] * weight;
    d += weight * basis[j];
  }
  return d;
}

/// A system whose entries are fp32 numbers, and its solution in fp64.
struct Problem {
  MatrixXd a;
  VectorXd b, solution;
};

double largest(const VectorXd& v) { return v.cwiseAbs().maxCoeff(); }

template <class T>
void refine(const char* format, const Problem& problem) {
  const MatrixXd& a = problem.a;
  const Lu<T> lu(a);
  const auto preconditioned = [&](const VectorXf& v) -> VectorXf {
    return lu.template solve<double>(a.lazyProduct(v.cast<double>())).template cast<float>();
  };
  const double norm = largest(a.cwiseAbs().rowwise().sum());
  for (const bool with_gmres : {false, true}) {
    VectorXd x = VectorXd::Zero(a.rows());  // It only ever holds fp32 numbers.
    VectorXd r = problem.b;
    for (int iteration = 1; iteration <= 30; ++iteration) {
      int steps = 0;
      VectorXf d;
      if (with_gmres) {
        const VectorXd z = lu.template solve<double>(r);
        const double size = largest(z);
        d = gmres(preconditioned, (z / size).cast<float>(), steps) * static_cast<float>(size);
        if (!z.allFinite()) d.setConstant(NAN);
      } else {
        d = lu.template solve<T>(r).template cast<float>();
      }
      x = (x.cast<float>() + d).cast<double>();
      r = problem.b - a.lazyProduct(x);
      const bool failed = !x.allFinite();  // A pivot was zero, or a substitution overflowed.
      const double backward = largest(r) / (norm * largest(x) + largest(problem.b));
      const double forward = largest(x - problem.solution) / largest(problem.solution);
      std::printf("%s,%s,%d,%d,%.2e,%.2e\n", format, with_gmres ? "gmres" : "lu", iteration, steps,
                  failed ? NAN : backward, failed ? NAN : forward);
      if (failed || largest(r) == 0 || largest(d.cast<double>()) <= 0x1p-23 * largest(x)) break;
    }
  }
}

Problem read_problem(const std::string& path) {
  // Eigen's reader ignores the header, which says what kind of matrix the entries belong to.
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::string banner, object, layout, field, symmetry;
  file >> banner >> object >> layout >> field >> symmetry;
  Eigen::SparseMatrix<double> entries;
  if (banner != "%%MatrixMarket" || layout != "coordinate" ||
      (field != "real" && field != "integer") ||
      (symmetry != "general" && symmetry != "symmetric") || !Eigen::loadMarket(entries, path) ||
      entries.rows() == 0 || entries.rows() != entries.cols()) {
    throw std::runtime_error(path + " is not a square real matrix, general or symmetric, in " +
                             "Matrix Market's coordinate form");
  }
  MatrixXd a = MatrixXd(entries).cast<float>().cast<double>();
  if (symmetry == "symmetric") a = MatrixXd(a.selfadjointView<Eigen::Lower>());
  const VectorXd b = VectorXd::Ones(a.rows());
  const VectorXd solution = Lu<double>(a).solve<double>(b);
  if (!solution.allFinite()) throw std::runtime_error(path + " is singular, or overflows fp32");
  return {a, b, solution};
}

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("give one Matrix Market file");
  const Problem problem = read_problem(argv[1]);
  std::puts("format,solver,iteration,gmres_steps,backward_error,forward_error");
  refine<halp::LowFloat<5, 10>>("fp16", problem);
  refine<halp::LowFloat<8, 7>>("bf16", problem);
  refine<halp::LowFloat<5, 2>>("e5m2", problem);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
