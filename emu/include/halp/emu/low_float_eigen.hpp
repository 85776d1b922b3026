/// \file
/// Lets a LowFloat be the scalar of an Eigen matrix. Every operation then rounds to its format.
#pragma once

#include <Eigen/Core>
#include <Eigen/SVD>

#include "halp/emu/low_float.hpp"

/// \cond
template <halp::Format F, halp::Rounding Mode>
struct Eigen::NumTraits<halp::BasicFloat<F, Mode>>
    : Eigen::GenericNumTraits<halp::BasicFloat<F, Mode>> {
  // NOLINTNEXTLINE(readability-identifier-naming): Eigen's names.
  enum { RequireInitialization = 0, ReadCost = 1, AddCost = 30, MulCost = 30 };

  /// The default tolerance of isApprox: three quarters of the bits, near Eigen's own choices.
  static constexpr halp::BasicFloat<F, Mode> dummy_precision() {
    return halp::BasicFloat<F, Mode>(halp::detail::pow2(-F.mantissa_bits * 3 / 4),
                                     halp::Rounding::up);
  }
};

// Eigen's own formula divides by Scalar(RAND_MAX), which overflows a narrow format and gives NaN.
template <halp::Format F, halp::Rounding Mode>
struct Eigen::internal::random_impl<halp::BasicFloat<F, Mode>> {
  using X = halp::BasicFloat<F, Mode>;

  static X run(const X& low, const X& high) {
    return halp::in_default_environment([](double x, double y) { return random<double>(x, y); },
                                        low.value(), high.value());
  }
  static X run() { return run(F.is_signed() ? X(-1) : std::numeric_limits<X>::min(), 1); }
};

// One step of Jacobi's SVD, which BDCSVD also relies on: two rotations make the 2×2 block at p and
// q diagonal. Eigen's formulas square a ratio that can pass 1/ε, which overflows fp16 and zeroes
// both rows. These are the same rotations by way of hypot. Returning false leaves Eigen no work.
template <halp::Format F, halp::Rounding Mode, int Rows, int Columns, int Layout, int MaxRows,
          int MaxColumns, int Options>
struct Eigen::internal::svd_precondition_2x2_block_to_be_real<
    Eigen::Matrix<halp::BasicFloat<F, Mode>, Rows, Columns, Layout, MaxRows, MaxColumns>, Options,
    false> {
  using X = halp::BasicFloat<F, Mode>;

  template <class Work, class Svd>
  static bool run(Work& work, Svd& svd, Index p, Index q, X& greatest_on_diagonal) {
    JacobiRotation<X> symmetrise(1, 0);
    const X trace = work(p, p) + work(q, q);
    if (const X skew = work(q, p) - work(p, q); skew != 0) {
      symmetrise = {trace / hypot(trace, skew), skew / hypot(trace, skew)};
    }
    Matrix<X, 2, 2> block;
    block << work(p, p), work(p, q), work(q, p), work(q, q);
    block.applyOnTheLeft(0, 1, symmetrise);

    JacobiRotation<X> right(1, 0);
    if (const X off = block(0, 1); off != 0) {
      const X half_gap = ldexp(block(0, 0) - block(1, 1), -1);
      const X tangent = (half_gap > 0 ? -off : off) / (abs(half_gap) + hypot(half_gap, off));
      const X secant = hypot(tangent, 1);
      right = {1 / secant, tangent / secant};
    }
    const JacobiRotation<X> left = symmetrise * right.transpose();

    work.applyOnTheLeft(p, q, left);
    work.applyOnTheRight(p, q, right);
    work(p, q) = work(q, p) = 0;  // Only rounding errors are left, which could prolong the sweeps.
    if (svd.computeU()) svd.m_matrixU.applyOnTheRight(p, q, left.transpose());
    if (svd.computeV()) svd.m_matrixV.applyOnTheRight(p, q, right);
    greatest_on_diagonal = fmax(greatest_on_diagonal, fmax(abs(work(p, p)), abs(work(q, q))));
    return false;
  }
};

// BDCSVD uses Jacobi's method for a small matrix, and for a larger one solves secular equations,
// whose terms reach 1/ε² and beyond. In less than a float's range they overflow, and it reports
// success with factors that are wrong. So there it uses Jacobi's method at every size.
#if EIGEN_VERSION_AT_LEAST(3, 4, 90)
#define HALP_SVD_PARAMETER , int Options
#define HALP_SVD_ARGUMENT , Options
#else
#define HALP_SVD_PARAMETER
#define HALP_SVD_ARGUMENT
#endif
#define HALP_SVD_MATRIX \
  Eigen::Matrix<halp::BasicFloat<F, Mode>, Rows, Columns, Layout, MaxRows, MaxColumns>
template <halp::Format F, halp::Rounding Mode, int Rows, int Columns, int Layout, int MaxRows,
          int MaxColumns HALP_SVD_PARAMETER>
requires(F.exponent_bits < 8) class Eigen::BDCSVD<HALP_SVD_MATRIX HALP_SVD_ARGUMENT>
    : public Eigen::JacobiSVD<HALP_SVD_MATRIX HALP_SVD_ARGUMENT> {
 public:
  using Eigen::JacobiSVD<HALP_SVD_MATRIX HALP_SVD_ARGUMENT>::JacobiSVD;

  void setSwitchSize(int) {}  // NOLINT(readability-identifier-naming): Eigen's name.
};
#undef HALP_SVD_MATRIX
#undef HALP_SVD_ARGUMENT
#undef HALP_SVD_PARAMETER
/// \endcond
