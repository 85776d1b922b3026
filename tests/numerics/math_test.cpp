// The elementary functions against the C library's in `long double`.
#include "halp/numerics/math.hpp"

#include <gtest/gtest.h>

#include <algorithm>

#include "support.hpp"

namespace halp::test {
namespace {

// With 11 more bits, a few ulp of error in the oracle are under a hundredth of a double's.
static_assert(std::numeric_limits<long double>::digits >= 64);

/// What math.hpp promises.
constexpr long double allowed_ulps = 4;

/// The error in units of T's spacing at the truth. Infinity stands for the power of two at which T
/// overflows, and for all beyond it.
template <class T>
long double ulps(T actual, long double truth) {
  using Limits = std::numeric_limits<T>;
  if (std::isnan(actual) || std::isnan(truth)) {
    return std::isnan(actual) && std::isnan(truth) ? 0 : infinity;
  }
  const long double top = std::ldexp(1.0L, Limits::max_exponent);
  const auto capped = [top](long double x) { return std::clamp(x, -top, top); };
  const int exponent =
      std::clamp(std::ilogb(truth), Limits::min_exponent - 1, Limits::max_exponent - 1);
  return std::ldexp(std::abs(capped(actual) - capped(truth)), Limits::digits - 1 - exponent);
}

/// Every binade with both signs, dense samples where the functions bend, and the neighbours of the
/// points at which the argument reductions change.
template <class T>
std::vector<T> arguments() {
  using Limits = std::numeric_limits<T>;
  Random random(1);
  std::vector<T> result;
  const auto around = [&result](long double exact) {
    const auto x = static_cast<T>(exact);
    for (const T y : {std::nextafter(x, -Limits::max()), x, std::nextafter(x, Limits::max())}) {
      result.insert(result.end(), {y, -y});
    }
  };
  for (int e = Limits::min_exponent - Limits::digits; e < Limits::max_exponent; ++e) {
    const long double power = std::ldexp(1.0L, e);
    const long double root = power * std::numbers::sqrt2_v<long double>;
    const long double ln2 = std::numbers::ln2_v<long double>;
    for (const long double x : {power, root, root - 1, power - 1, e * ln2, (e + 0.5L) * ln2,
                                (e + 0.5L) * ln2 / 2, power * random.uniform(1, 1.99)}) {
      around(x);
    }
  }
  around(Limits::max());
  around(std::log(static_cast<long double>(Limits::max())));
  for (const double bound : {1e-6, 0.4, 1.0, 3.0, 45.0, 110.0, 760.0}) {
    for (const double x : random.numbers(15000, bound)) result.push_back(static_cast<T>(x));
  }
  return result;
}

template <class T>
void expect_accurate(T (*function)(T), long double (*truth)(long double),
                     long double allowed = allowed_ulps) {
  static const std::vector<T> points = arguments<T>();
  for (const T x : points) {
    ASSERT_LE(ulps(function(x), truth(x)), allowed) << "at " << testing::PrintToString(x);
  }
}

template <class T>
class Math : public testing::Test {};
using Carriers = testing::Types<float, double>;
TYPED_TEST_SUITE(Math, Carriers, );

TYPED_TEST(Math, ExpIsAccurate) {
  expect_accurate<TypeParam>([](auto x) { return math::exp(x); }, expl);
}

TYPED_TEST(Math, Expm1IsAccurate) {
  expect_accurate<TypeParam>([](auto x) { return math::expm1(x); }, expm1l);
}

TYPED_TEST(Math, LogIsAccurate) {
  expect_accurate<TypeParam>([](auto x) { return math::log(x); }, logl);
}

TYPED_TEST(Math, Log1pIsAccurate) {
  expect_accurate<TypeParam>([](auto x) { return math::log1p(x); }, log1pl);
}

TYPED_TEST(Math, TanhIsAccurate) {
  expect_accurate<TypeParam>([](auto x) { return math::tanh(x); }, tanhl);
}

TYPED_TEST(Math, ErfcIsAccurate) {
  using Limits = std::numeric_limits<TypeParam>;
  expect_accurate<TypeParam>([](auto x) { return math::erfc(x); }, erfcl, 6);
  EXPECT_EQ(math::erfc(Limits::infinity()), 0);
  EXPECT_EQ(math::erfc(-Limits::infinity()), 2);
  EXPECT_TRUE(std::isnan(math::erfc(Limits::quiet_NaN())));
}

TYPED_TEST(Math, SpecialArgumentsGiveExactResults) {
  using T = TypeParam;
  constexpr double inf = infinity;
  constexpr double nan = not_a_number;
  // x, then exp, expm1, log, log1p and tanh of it.
  for (const auto& row : {std::array<double, 6>{0, 1, 0, -inf, 0, 0},
                          {-0.0, 1, 0, -inf, 0, 0},
                          {inf, inf, inf, inf, inf, 1},
                          {-inf, 0, -1, nan, nan, -1},
                          {-1e30, 0, -1, nan, nan, -1},
                          {nan, nan, nan, nan, nan, nan}}) {
    const auto x = static_cast<T>(row[0]);
    const std::array results{math::exp(x), math::expm1(x), math::log(x), math::log1p(x),
                             math::tanh(x)};
    for (std::size_t i = 0; i < results.size(); ++i) {
      EXPECT_PRED2(same, results.at(i), row.at(i + 1)) << "function " << i << " of " << x;
    }
  }
  EXPECT_EQ(math::log(T{1}), 0);
  EXPECT_EQ(math::log1p(T{-1}), -inf);
}

// The second term of each series is then below half an ulp of the first.
TYPED_TEST(Math, TinyArgumentsPassThrough) {
  using Limits = std::numeric_limits<TypeParam>;
  for (const TypeParam magnitude :
       {Limits::denorm_min(), Limits::min(), TypeParam(1e-30), Limits::epsilon() / 8}) {
    for (const TypeParam x : {magnitude, -magnitude}) {
      EXPECT_EQ(math::expm1(x), x);
      EXPECT_EQ(math::log1p(x), x);
      EXPECT_EQ(math::tanh(x), x);
      EXPECT_EQ(math::exp(x), 1);
    }
  }
}

}  // namespace
}  // namespace halp::test
