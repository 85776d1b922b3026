// LowFloat as a number type: on its own, in fmt and in Eigen.
#include "halp/emu/low_float.hpp"

#include <gtest/gtest.h>

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <iomanip>
#include <sstream>

#include "halp/emu/low_float_eigen.hpp"
#include "halp/emu/low_float_fmt.hpp"
#include "oracle.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Half = LowFloat<5, 10>;
using Single = LowFloat<8, 23>;
using Double = LowFloat<11, 52>;
using E4m3fn = BasicFloat<formats::e4m3fn>;
using E4m3fnuz = BasicFloat<formats::e4m3fnuz>;
using E2m1fn = BasicFloat<formats::e2m1fn>;
using E8m0 = BasicFloat<formats::e8m0>;

static_assert(sizeof(E2m1fn) == 1 && sizeof(E4m3fn) == 1 && sizeof(E8m0) == 1);
static_assert(sizeof(LowFloat<4, 4>) == 2 && sizeof(Half) == 2);
static_assert(sizeof(LowFloat<8, 10>) == 4 && sizeof(Single) == 4);
static_assert(sizeof(LowFloat<8, 24>) == 8 && sizeof(Double) == 8);
static_assert(std::is_trivial_v<Half> && std::is_standard_layout_v<Half>);
static_assert(std::is_same_v<Half, BasicFloat<formats::fp16>>);

// A plain number converts to the type, but the type to nothing else unasked.
static_assert(std::is_convertible_v<double, Half> && !std::is_convertible_v<Half, double>);
static_assert(!std::is_convertible_v<E4m3fn, Half> && std::is_constructible_v<Half, E4m3fn>);

// Usable in constant expressions.
static_assert(Half{}.code() == 0);
static_assert((Half(1.5) + Half(2) * Half(3) - Half(1) / Half(4)).value() == 7.25);
static_assert(fma(Half(2), Half(3), -Half(1)) == Half(5));
static_assert(divide(Half(1), Half(3), Rounding::up).code() == 0x3556);
static_assert(Half(1) < Half(2) && isinf(Half(1e6)) && isnan(E4m3fn(-465)));
static_assert(nextafter(Half(1), Half(2)).code() == 0x3C01);
static_assert(LowFloat<4, 3, FormatOptions{.saturate = true}>(1e6).value() == 240);

TEST(LowFloat, ConvertsWithOneRounding) {
  EXPECT_EQ(Half(0.1).code(), 0x2E66);
  EXPECT_EQ(Half(0.1F, Rounding::up).code(), 0x2E67);
  EXPECT_EQ(Half(1 + 0x1p-11, Rounding::stoc, 0x7FFFFFFF).code(), 0x3C00);
  EXPECT_EQ(Half(1 + 0x1p-11, Rounding::stoc, 0x80000000).code(), 0x3C01);
  EXPECT_EQ(E4m3fn(-431.99999999999994).value(), -416);
  EXPECT_EQ((LowFloat<8, 7>(16973823).value()), 16908288);
  EXPECT_EQ(E4m3fn(Half(17)).value(), 16);
  EXPECT_EQ(E4m3fn(Half(17), Rounding::away).value(), 18);
  EXPECT_EQ(static_cast<int>(Half(-2.75)), -2);
  EXPECT_EQ(static_cast<float>(Half(-2.75)), -2.75F);
  EXPECT_FALSE(static_cast<bool>(Half(-0.0)));
  EXPECT_EQ(E2m1fn::from_code(0xF7).code(), 7);
  EXPECT_EQ(Double::from_code(0xBFF0000000000000).value(), -1);
}

/// Every code of `X`, against every seventh, for each operator and sign function.
template <class X>
void check_operators() {
  const Format& f = X::format;
  SCOPED_TRACE(format_name(f));
  const auto near = [](const oracle::Placed& exact) { return exact.value(Rounding::near); };
  for (std::uint64_t i = 0; i < 256; ++i) {
    const X x = X::from_code(i);
    const double a = oracle::decode(i, f);
    const std::array<std::pair<X, double>, 5> unary{{{+x, a},
                                                     {-x, near(oracle::convert(-a, f))},
                                                     {abs(x), std::fabs(a)},
                                                     {fabs(x), std::fabs(a)},
                                                     {sqrt(x), near(oracle::sqrt(a, f))}}};
    for (const auto& [actual, expected] : unary) ASSERT_PRED2(same, actual.value(), expected) << a;
    ASSERT_EQ((std::array{isnan(x), isinf(x), isfinite(x), isnormal(x)}),
              (std::array{std::isnan(a), std::isinf(a), std::isfinite(a),
                          std::isfinite(a) && std::fabs(a) >= f.min_normal()}))
        << a;

    for (std::uint64_t j = i % 7; j < 256; j += 7) {
      const X y = X::from_code(j);
      const double b = oracle::decode(j, f);
      const std::array<std::pair<X, double>, 5> binary{
          {{x + y, near(oracle::add(a, b, f))},
           {x - y, near(oracle::add(a, -b, f))},
           {x * y, near(oracle::multiply(a, b, f))},
           {x / y, near(oracle::divide(a, b, f))},
           {fma(x, y, x), near(oracle::fma(a, b, a, f))}}};
      for (const auto& [actual, expected] : binary) {
        ASSERT_PRED2(same, actual.value(), expected) << a << ", " << b;
      }
      ASSERT_EQ((std::array{x == y, x != y, (x < y), x <= y, (x > y), x >= y}),
                (std::array{a == b, a != b, (a < b), a <= b, (a > b), a >= b}))
          << a << ", " << b;
    }
  }
}

TEST(LowFloat, OperatorsAgreeWithTheOracle) {
  check_operators<LowFloat<5, 2>>();
  check_operators<E4m3fnuz>();
  check_operators<E8m0>();
}

TEST(LowFloat, NamedOperationsTakeAModeAndRandomBits) {
  const Half a(0.1);
  const Half b(3.3);
  const Format& f = Half::format;
  for (const Rounding mode : all_modes) {
    for (const std::uint32_t r : {0U, 0xFFFFFFFFU}) {
      const double x = a.value();
      const double y = b.value();
      EXPECT_EQ(add(a, b, mode, r).value(), oracle::add(x, y, f).value(mode, r));
      EXPECT_EQ(subtract(a, b, mode, r).value(), oracle::add(x, -y, f).value(mode, r));
      EXPECT_EQ(multiply(a, b, mode, r).value(), oracle::multiply(x, y, f).value(mode, r));
      EXPECT_EQ(divide(a, b, mode, r).value(), oracle::divide(x, y, f).value(mode, r));
      EXPECT_EQ(fma(a, b, a, mode, r).value(), oracle::fma(x, y, x, f).value(mode, r));
      EXPECT_EQ(sqrt(a, mode, r).value(), oracle::sqrt(x, f).value(mode, r));
    }
  }
  EXPECT_EQ(subtract(a, a, Rounding::down).code(), 0x8000);
}

TEST(LowFloat, CompoundAssignment) {
  Half x(3);
  EXPECT_EQ(x += Half(5), Half(8));
  EXPECT_EQ(x -= Half(2), Half(6));
  EXPECT_EQ(x *= Half(7), Half(42));
  EXPECT_EQ(x /= Half(4), Half(10.5));
  EXPECT_EQ(x, Half(10.5));
}

TEST(LowFloat, ANanWithoutACodeThrows) {
  EXPECT_THROW(E2m1fn{not_a_number}, std::domain_error);
  EXPECT_THROW(E2m1fn(0) / E2m1fn(0), std::domain_error);
  EXPECT_THROW(sqrt(E2m1fn(-1)), std::domain_error);
  EXPECT_EQ(E2m1fn(1) / E2m1fn(0), E2m1fn(6));
}

TEST(LowFloat, ExactFunctionsAgreeWithFloat) {
  Engine engine(1);
  std::vector<float> values = probes<float>(formats::fp32, engine, 2);
  // The C library may treat a signalling NaN differently from a quiet one.
  std::erase_if(values, [](float x) { return std::isnan(x); });
  values.push_back(NAN);
  for (const float a : values) {
    const Single x(a);
    ASSERT_EQ(signbit(x), std::signbit(a));
    for (const int exponent : {-2000000000, -150, -24, -1, 0, 1, 200, 2000000000}) {
      ASSERT_PRED2(same, ldexp(x, exponent).value(), std::ldexp(a, exponent)) << a;
    }
    for (const float b : values) {
      const Single y(b);
      ASSERT_PRED2(same, nextafter(x, y).value(), std::nextafter(a, b)) << a << ", " << b;
      ASSERT_PRED2(same, copysign(x, y).value(), std::copysign(a, b)) << a << ", " << b;
      if (a == 0 && b == 0) continue;  // Either zero will do.
      ASSERT_PRED2(same, fmin(x, y).value(), std::fmin(a, b)) << a << ", " << b;
      ASSERT_PRED2(same, fmax(x, y).value(), std::fmax(a, b)) << a << ", " << b;
    }
  }
}

TEST(LowFloat, NextafterInOtherKindsOfFormat) {
  EXPECT_EQ(nextafter(E4m3fnuz(-0x1p-10), E4m3fnuz(1)).code(), 0);
  EXPECT_EQ(nextafter(E4m3fnuz(0), E4m3fnuz(-1)).value(), -0x1p-10);
  EXPECT_EQ(nextafter(E8m0(4), E8m0(1)).value(), 2);
  EXPECT_EQ(nextafter(Double(0), Double(1)).value(), std::numeric_limits<double>::denorm_min());
}

TEST(LowFloat, LdexpRoundsOnce) {
  // The result is just over half the least value, and a double would round it to exactly half.
  EXPECT_EQ(ldexp(LowFloat<11, 40>(1 + 0x1p-40), -1063).value(), 0x1p-1062);
  EXPECT_EQ(ldexp(E8m0(1), -2000).value(), 0x1p-127);
}

TEST(LowFloat, MathsFunctionsRoundTheDoubleResult) {
  const auto check = [](const char* name, Half actual, double exact) {
    EXPECT_PRED2(same, actual.value(), oracle::convert(exact, Half::format).value(Rounding::near))
        << name;
  };
  for (const double a : {-2.5, -0.0, 0.34375, 1.75, 13.0, infinity}) {
    SCOPED_TRACE(a);
#define UNARY(name) check(#name, name(Half(a)), std::name(a));
#define BINARY(name) check(#name, name(Half(a), Half(0.75)), std::name(a, 0.75));
    // clang-format off
    UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p)
    UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(cbrt)
    UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
    UNARY(erf) UNARY(erfc) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint)
    BINARY(pow) BINARY(hypot) BINARY(atan2) BINARY(fmod)
    // clang-format on
#undef UNARY
#undef BINARY
  }
}

template <class X, class T>
void check_limits() {
  using Ours = std::numeric_limits<X>;
  using Theirs = std::numeric_limits<T>;
#define CONSTANT(name) static_assert(Ours::name == Theirs::name);
#define VALUE(name) EXPECT_EQ(Ours::name().code(), std::bit_cast<Bits<T>>(Theirs::name()));
  // clang-format off
  CONSTANT(is_specialized) CONSTANT(is_signed) CONSTANT(is_integer) CONSTANT(is_exact)
  CONSTANT(is_bounded) CONSTANT(is_modulo) CONSTANT(is_iec559) CONSTANT(has_infinity)
  CONSTANT(has_quiet_NaN) CONSTANT(has_signaling_NaN) CONSTANT(has_denorm) CONSTANT(round_style)
  CONSTANT(radix) CONSTANT(digits) CONSTANT(digits10) CONSTANT(max_digits10) CONSTANT(traps)
  CONSTANT(min_exponent) CONSTANT(max_exponent) CONSTANT(min_exponent10) CONSTANT(max_exponent10)
  VALUE(min) VALUE(max) VALUE(lowest) VALUE(epsilon) VALUE(round_error) VALUE(denorm_min)
  VALUE(infinity) VALUE(quiet_NaN)
  // clang-format on
#undef CONSTANT
#undef VALUE
}

TEST(LowFloatLimits, MatchFloatAndDouble) {
  check_limits<Single, float>();
  check_limits<Double, double>();
}

TEST(LowFloatLimits, OfFp16) {
  using Limits = std::numeric_limits<Half>;
  static_assert(Limits::digits == 11 && Limits::digits10 == 3 && Limits::max_digits10 == 5);
  static_assert(Limits::min_exponent == -13 && Limits::max_exponent == 16);
  static_assert(Limits::min_exponent10 == -4 && Limits::max_exponent10 == 4);
  EXPECT_EQ(Limits::max().value(), 65504);
  EXPECT_EQ(Limits::lowest().value(), -65504);
  EXPECT_EQ(Limits::min().value(), 0x1p-14);
  EXPECT_EQ(Limits::denorm_min().value(), 0x1p-24);
  EXPECT_EQ(Limits::epsilon().value(), 0x1p-10);
  EXPECT_EQ(Limits::infinity().code(), 0x7C00);
  EXPECT_EQ(Limits::quiet_NaN().code(), 0x7E00);
  EXPECT_EQ(Limits::signaling_NaN().code(), 0x7C01);
}

TEST(LowFloatLimits, OfFormatsThatLackSomething) {
  static_assert(!std::numeric_limits<E4m3fn>::has_infinity);
  static_assert(!std::numeric_limits<E2m1fn>::has_quiet_NaN);
  static_assert(!std::numeric_limits<E8m0>::is_signed);
  static_assert(std::numeric_limits<E8m0>::has_denorm == std::denorm_absent);
  EXPECT_EQ(std::numeric_limits<E4m3fn>::max().value(), 448);
  EXPECT_EQ(std::numeric_limits<E4m3fnuz>::quiet_NaN().code(), 0x80);
  EXPECT_EQ(std::numeric_limits<E8m0>::lowest().value(), 0x1p-127);
  EXPECT_EQ((std::numeric_limits<LowFloat<1, 2>>::min().value()), 1.5);
}

TEST(LowFloat, PrintsAsADouble) {
  EXPECT_EQ(fmt::format("{} {:>7.2f} {}", Half(0.1), Half(3.14159), Half(-1e9)),
            "0.0999755859375    3.14 -inf");
  std::ostringstream out;
  out << E4m3fn(3.3) << ' ' << std::setprecision(3) << std::setw(6) << Half(3.14159);
  EXPECT_EQ(out.str(), "3.25   3.14");
}

using Matrix = Eigen::Matrix<Half, Eigen::Dynamic, Eigen::Dynamic>;

Matrix random_matrix(int rows, int columns, Engine& engine) {
  Matrix result(rows, columns);
  for (Half& x : result.reshaped()) x = Half(between(engine, -1000, 1000) / 1000.0);
  return result;
}

/// Higham's γ(n) = nu / (1 - nu), which bounds the effect of n roundings with unit roundoff u.
double gamma_bound(int n) {
  const double u = Half::format.epsilon() / 2;
  return n * u / (1 - n * u);
}

/// Whether |a·b - c| ≤ γ(n)·|a|·|b| in every element. Each of the n operations behind an element
/// may also underflow, by at most the least subnormal, and a quotient's error is then scaled by its
/// divisor, an element of b.
bool is_product(const Eigen::MatrixXd& a, const Eigen::MatrixXd& b, const Eigen::MatrixXd& c,
                int n) {
  const double underflow = (n + b.cwiseAbs().maxCoeff()) * Half::format.min_positive();
  const Eigen::MatrixXd error = a.lazyProduct(b) - c;
  const Eigen::MatrixXd sizes = a.cwiseAbs().lazyProduct(b.cwiseAbs());
  return (error.array().abs() <= gamma_bound(n) * sizes.array() + underflow).all();
}

TEST(LowFloatInEigen, EveryOperationRounds) {
  // 2048 + 1 is a tie in fp16, and goes back to 2048.
  const Eigen::Matrix<Half, 2, 1> v(Half(2048), Half(1));
  EXPECT_EQ(v.sum(), Half(2048));
  EXPECT_EQ(v.dot(Eigen::Matrix<Half, 2, 1>::Ones()), Half(2048));
}

TEST(LowFloatInEigen, NormAndIsApprox) {
  const Eigen::Matrix<Half, 2, 1> v(Half(3), Half(-4));
  EXPECT_EQ(v.norm(), Half(5));
  EXPECT_TRUE(v.isApprox(v * Half(1.001)));
  EXPECT_FALSE(v.isApprox(v * Half(1.1)));
}

TEST(LowFloatInEigen, PrintsAMatrix) {
  std::ostringstream out;
  out << Eigen::Matrix<Half, 1, 2>(Half(1.5), Half(-20));
  EXPECT_EQ(out.str(), "1.5 -20");
}

TEST(LowFloatInEigen, ProductMeetsTheInnerProductBound) {
  Engine engine(2);
  const Matrix a = random_matrix(13, 20, engine);
  const Matrix b = random_matrix(20, 11, engine);
  const Matrix c = a * b;
  EXPECT_TRUE(is_product(a.cast<double>(), b.cast<double>(), c.cast<double>(), 20));
  EXPECT_FALSE(is_product(a.cast<double>(), b.cast<double>(), c.cast<double>(), 0));
}

// The two bounds are theorems 9.3 and 10.3 of Higham, Accuracy and Stability of Numerical
// Algorithms.
TEST(LowFloatInEigen, LuMeetsItsBackwardErrorBound) {
  Engine engine(3);
  const Eigen::Matrix<Half, 4, 4> a = random_matrix(4, 4, engine);
  const auto lu = a.partialPivLu();
  const Eigen::MatrixXd packed = lu.matrixLU().cast<double>();
  const Eigen::Matrix<Half, 4, 4> permuted = lu.permutationP() * a;
  EXPECT_TRUE(is_product(packed.triangularView<Eigen::UnitLower>(),
                         packed.triangularView<Eigen::Upper>(), permuted.cast<double>(), 4));
}

TEST(LowFloatInEigen, CholeskyMeetsItsBackwardErrorBound) {
  Engine engine(4);
  Eigen::Matrix<Half, 4, 4> a = random_matrix(4, 4, engine);
  for (int i = 0; i < 4; ++i) {
    a(i, i) = Half(4 + i);  // Diagonally dominant, so positive definite.
    for (int j = 0; j < i; ++j) a(j, i) = a(i, j);
  }
  const auto cholesky = a.llt();
  ASSERT_EQ(cholesky.info(), Eigen::Success);
  const Eigen::MatrixXd packed = cholesky.matrixLLT().cast<double>();
  const Eigen::MatrixXd l = packed.triangularView<Eigen::Lower>();
  EXPECT_TRUE(is_product(l, l.transpose(), a.cast<double>(), 5));
}

}  // namespace
}  // namespace halp::test
