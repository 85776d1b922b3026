// Linear algebra in a LowFloat: Eigen's solvers, and a published table of LU factorisations.
#include <gtest/gtest.h>

#include <algorithm>
#include <numbers>
#include <unsupported/Eigen/SparseExtra>

#include "eigen_solvers.hpp"
#include "halp/emu/low_float_eigen.hpp"

namespace halp::test {
namespace {

using Eigen::Index, Eigen::MatrixXd, Eigen::VectorXd;

/// The tridiagonal matrix of -1/2, 2, -1/2 with its rows and columns shuffled, so that there is
/// fill-in. Its eigenvalues are 2 - cos(kπ / (n + 1)), so its condition number is under 3.
struct Problem {
  explicit Problem(int n) : a(MatrixXd::Zero(n, n)), x(n), eigenvalues(n) {
    const auto place = [n](int i) { return 7 * i % n; };
    for (int i = 0; i < n; ++i) {
      a(place(i), place(i)) = 2;
      if (i > 0) a(place(i), place(i - 1)) = a(place(i - 1), place(i)) = -0.5;
      x[i] = i % 3 == 0 ? -0.5 : 1;
      eigenvalues[i] = 2 - std::cos((i + 1) * std::numbers::pi / (n + 1));
    }
    b = a.lazyProduct(x);  // Exact in both formats.
  }

  MatrixXd a;
  VectorXd x, eigenvalues, b;
};

/// The relative error of a result, in units of T's unit roundoff u.
template <class T>
double error_of(Method method, const MatrixXd& a, const VectorXd& b, const VectorXd& expected) {
  const VectorXd actual = with_eigen<T>(method, a, b);
  if (actual.size() == 0) return HUGE_VAL;
  return (actual - expected).norm() / expected.norm() / (T::format.epsilon() / 2);
}

/// Each entry passes through some n rotations, and Jacobi's method stops at off-diagonals of 4u.
double spectral_bound(int n) { return n + 4; }

template <class T>
void check_solvers(int n) {
  SCOPED_TRACE(n);
  const Problem p(n);
  // The worst-case backward error, about n·u, says nothing in 8 bits. Independent roundings give
  // √n·u (Higham and Mary), and the condition number turns that into a forward error.
  const double bound = 3 * std::sqrt(n);
  using enum Method;
  for (const Method method : {lu, cholesky, qr, sparse_lu, conjugate_gradient, bicgstab, gmres}) {
    EXPECT_LE(error_of<T>(method, p.a, p.b, p.x), bound) << static_cast<int>(method);
  }
  // A⁻¹ is positive, so Hager's estimate of its norm is exact but for rounding. That norm is the
  // greatest element of A⁻¹·1, which the middle of the chain has.
  const double rate = std::acosh(2);
  const double middle = n % 2 == 0 ? 0.5 : 0;
  const double inverse_norm = 1 - std::cosh(rate * middle) / std::cosh(rate * (n + 1) / 2);
  EXPECT_LE(error_of<T>(rcond, p.a, p.b, VectorXd::Constant(1, 1 / (3 * inverse_norm))), bound);

  // Without its diagonal, the matrix shows nothing of its spectrum.
  const MatrixXd hollow = p.a - 2 * MatrixXd::Identity(n, n);
  VectorXd spectrum = p.eigenvalues.array() - 2;
  EXPECT_LE(error_of<T>(eigenvalues, hollow, p.b, spectrum), spectral_bound(n));
  spectrum = spectrum.cwiseAbs();
  std::sort(spectrum.begin(), spectrum.end(), std::greater());
  EXPECT_LE(error_of<T>(singular_values, hollow, p.b, spectrum), spectral_bound(n));
}

TEST(LowFloatSolvers, EigensWorkInFp16) {
  for (const int n : {6, 40}) check_solvers<LowFloat<5, 10>>(n);
}

TEST(LowFloatSolvers, EigensWorkIn8Bits) { check_solvers<BasicFloat<formats::e4m3fn>>(4); }

TEST(LowFloatSolvers, RandomMatricesCoverMinusOneToOne) {
  using Vector = Eigen::VectorX<LowFloat<5, 10>>;
  const Vector x = Vector::Random(1000);
  EXPECT_TRUE(std::ranges::all_of(x, [](auto entry) { return abs(entry) <= 1; }));
  // 1,000 draws miss a quarter of the range with a chance of 1e-125.
  EXPECT_LT(x.minCoeff().value(), -0.5);
  EXPECT_GT(x.maxCoeff().value(), 0.5);
}

// Eigen's own formulas overflow in fp16: its Jacobi step at any size, and BDCSVD's from 16 columns.
TEST(LowFloatSolvers, SvdOfAnUnsymmetricMatrixInFp16) {
  for (const int n : {6, 40}) {
    MatrixXd sines(n, n);  // It is orthogonal.
    for (int i = 0; i < n * n; ++i) {
      const int frequency = (i / n + 1) * (i % n + 1);
      sines(i) = std::sqrt(2.0 / (n + 1)) * std::sin(frequency * std::numbers::pi / (n + 1));
    }
    const VectorXd values = VectorXd::LinSpaced(n, 1, 0.25);
    const MatrixXd a = MatrixXd(sines * values.asDiagonal()).lazyProduct(sines).colwise().reverse();
    const VectorXd x = Problem(n).x;
    const VectorXd b = a.lazyProduct(x);
    using Half = LowFloat<5, 10>;
    EXPECT_LE(error_of<Half>(Method::singular_values, a, b, values), spectral_bound(n)) << n;
    EXPECT_LE(error_of<Half>(Method::svd, a, b, x), 4 * spectral_bound(n)) << n;  // κ is 4.
  }
}

/// A⁻¹·B, by elimination with partial pivoting.
MatrixXd solve(MatrixXd a, MatrixXd b) {
  for (Index k = 0; k < a.rows(); ++k) {
    Index pivot = 0;
    a.col(k).tail(a.rows() - k).cwiseAbs().maxCoeff(&pivot);
    a.row(k).swap(a.row(k + pivot));
    b.row(k).swap(b.row(k + pivot));
    for (Index i = 0; i < a.rows(); ++i) {
      if (i == k) continue;
      const double multiplier = a(i, k) / a(k, k);
      a.row(i) -= multiplier * a.row(k);
      b.row(i) -= multiplier * b.row(k);
    }
  }
  return b.array().colwise() / a.diagonal().array();
}

/// The product of A's factors in fp16, with the scalings and the permutation undone.
MatrixXd factorised(MatrixXd a) {
  const Index n = a.rows();
  MatrixXd scale = MatrixXd::Constant(n, n, 0.1 * 65504);
  for (int sweep = 0; sweep < 10; ++sweep) {
    const VectorXd rows = a.cwiseAbs().rowwise().maxCoeff();
    const VectorXd columns = a.cwiseAbs().colwise().maxCoeff();
    const MatrixXd divisors = rows.cwiseSqrt().lazyProduct(columns.cwiseSqrt().transpose());
    a.array() /= divisors.array();
    scale.array() /= divisors.array();
    if (std::max((rows.array() - 1).abs().maxCoeff(), (columns.array() - 1).abs().maxCoeff()) <=
        1e-4) {
      break;
    }
  }
  using Half = LowFloat<5, 10>;
  Eigen::Matrix<Half, Eigen::Dynamic, Eigen::Dynamic> lu = (0.1 * 65504 * a).cast<Half>();
  std::vector<Index> pivots(n);
  for (Index k = 0; k < n; ++k) {
    lu.col(k).tail(n - k).cwiseAbs().maxCoeff(&pivots[k]);
    lu.row(k).swap(lu.row(k + pivots[k]));
    for (Index i = k + 1; i < n; ++i) {
      lu(i, k) /= lu(k, k);
      for (Index j = k + 1; j < n; ++j) lu(i, j) -= lu(i, k) * lu(k, j);
    }
  }
  const MatrixXd both = lu.cast<double>();
  MatrixXd product = MatrixXd(both.triangularView<Eigen::UnitLower>())
                         .lazyProduct(MatrixXd(both.triangularView<Eigen::Upper>()));
  for (Index k = n - 1; k >= 0; --k) product.row(k).swap(product.row(k + pivots[k]));
  return product.cwiseQuotient(scale);
}

// From the results in Pranesh's Multi_precision_NLA_kernels, which have three digits.
TEST(LowFloatSolvers, LuInFp16GivesThePublishedTable) {
  const char* data = std::getenv("HALP_DATA_DIR");
  if (data == nullptr || *data == '\0') GTEST_SKIP() << "HALP_DATA_DIR is not set";
  const auto norm = [](const MatrixXd& m) { return m.cwiseAbs().rowwise().sum().maxCoeff(); };
  for (const auto& [name, row] :
       {std::pair("bcsstk03", "4.18e-04 4.42e+02"), std::pair("bcsstk04", "1.41e-03 2.71e+01"),
        std::pair("lund_a", "1.22e-03 1.55e+03"), std::pair("mcca", "1.96e-04 1.52e+00")}) {
    const std::string path = std::string(data) + "/matrices/" + name + ".mtx";
    Eigen::SparseMatrix<double> entries;
    int symmetry = 0;
    bool is_complex = false;
    bool is_array = false;
    ASSERT_TRUE(Eigen::getMarketHeader(path, symmetry, is_complex, is_array) &&
                Eigen::loadMarket(entries, path))
        << path;
    MatrixXd a = entries;
    if (symmetry != 0) a = MatrixXd(a.selfadjointView<Eigen::Lower>());
    const MatrixXd lu = factorised(a);
    std::array<char, 32> text{};
    std::snprintf(text.data(), text.size(), "%.2e %.2e", norm(a - lu) / norm(a),
                  norm(solve(lu, a)) * norm(solve(a, lu)));
    EXPECT_STREQ(text.data(), row) << name;
  }
}

}  // namespace
}  // namespace halp::test
