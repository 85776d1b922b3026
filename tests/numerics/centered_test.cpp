// The delta of each centred primitive, against the true difference in 50 digits.
//
// Bounds are first-order counts of roundings, in units of the registers' roundoff u. An elementary
// function is within 4 ulp, which is at most 8u.
#include <gmock/gmock.h>

#include <boost/math/special_functions/erf.hpp>
#include <boost/multiprecision/cpp_bin_float.hpp>
#include <deque>

#include "halp/numerics/kernel.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Big = boost::multiprecision::cpp_bin_float_50;
using Numbers = std::vector<double>;
using testing::Each;
using testing::ElementsAre;

Big sigmoid(const Big& x) { return 1 / (1 + exp(-x)); }

/// A function of one number, and the bound on its stable delta's relative error.
struct Primitive {
  template <class Function>
  Primitive(const char* label, double bound, bool both_signs, Function function)
      : name(label),
        roundoffs(bound),
        signed_domain(both_signs),
        kernel(function),
        truth(function) {}

  const char* name;
  double roundoffs;
  bool signed_domain;
  Kernel kernel;
  std::function<Big(Big)> truth;
};

/// The bounds hold for 1/2 ≤ |x| ≤ 2 and |δ| ≤ 0.1.
const std::deque<Primitive>& primitives() {
  static const auto all = [] {
    std::deque<Primitive> list;
    // 1/x, its product with δ, x′ and the quotient.
    list.emplace_back("reciprocal", 4, true, [](auto x) { return 1 / x; });
    // Half of x′'s, a root, the sum and the quotient.
    list.emplace_back("sqrt", 4, false, [](auto x) { return sqrt(x); });
    // exp and expm1, their product, and x′'s magnified by |x′| ≤ 2.1.
    list.emplace_back("exp", 20, true, [](auto x) { return exp(x); });
    list.emplace_back("expm1", 20, true, [](auto x) { return expm1(x); });
    // log1p, and the one or two in its argument magnified by at most 1.13.
    list.emplace_back("log", 10, false, [](auto x) { return log(x); });
    list.emplace_back("log1p", 11, false, [](auto x) { return log1p(x); });
    // Two sigmoids of 10 each, expm1, two products, and x′'s magnified by 2.1 or 4.2.
    list.emplace_back("sigmoid", 33, true, [](auto x) { return sigmoid(x); });
    list.emplace_back("tanh", 35, true, [](auto x) { return tanh(x); });
    // Two tails of 12 each, and x′'s magnified by up to 2x′² + 1 = 10, over a difference of at
    // least an eighth of the greater tail. The series loses less.
    list.emplace_back("erf", 8 * 34, true, [](auto x) { return erf(x); });
    list.emplace_back("erfc", 8 * 34, true, [](auto x) { return erfc(x); });
    return list;
  }();
  return all;
}

/// Runs in `float` and in `double` registers. Tensors are as wide as the registers, so that storing
/// adds no error.
class Deltas : public testing::TestWithParam<Format> {
 protected:
  /// The delta of a kernel's one result. An input with no deltas does not move.
  Numbers delta(const Kernel& kernel, const std::vector<Numbers>& centers,
                const std::vector<Numbers>& deltas, DeltaRule rule = DeltaRule::stable) {
    const Shape shape{centers[0].size()};
    const std::size_t count = centers.size();
    std::uint64_t moving = 0;
    std::vector<Tensor> inputs(2 * count);
    for (std::size_t i = 0; i < count; ++i) {
      inputs[i] = tensor_of(engine_, centers[i], precision_);
      if (deltas[i].empty()) continue;
      inputs[count + i] = tensor_of(engine_, deltas[i], precision_);
      moving |= std::uint64_t{1} << i;
    }
    const auto run = [&](const Program& program) {
      const std::vector<Operand> operands(inputs.begin(), inputs.end());
      std::vector<Tensor> outputs(program.results().size());
      for (Tensor& output : outputs) output = engine_.empty(shape, precision_);
      engine_.map(program, shape, std::span(operands).first(program.input_count()), outputs,
                  precision_, {});
      return outputs;
    };
    const Kernel::CenteredForm& form = kernel.centered(moving, rule);
    const std::vector<Tensor> kept = run(form.center);
    inputs.insert(inputs.end(), kept.begin() + 1, kept.end());
    return engine_.values(run(form.delta).at(0));
  }

  /// Values of the format with magnitudes in [low, high].
  Numbers draw(std::size_t count, double low, double high, bool both_signs = true) {
    Numbers result(count);
    for (double& x : result) {
      x = round(random_.uniform(low, high), precision_.format);
      if (both_signs && random_.one_in(2)) x = -x;
    }
    return result;
  }

  /// The worst errors of a primitive's deltas, in roundoffs.
  struct Errors {
    double absolute = 0;
    double relative = 0;
  };

  Errors errors(const Primitive& primitive, const Numbers& x, const Numbers& dx, DeltaRule rule) {
    const Numbers dy = delta(primitive.kernel, {x}, {dx}, rule);
    Errors worst;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const Big truth = primitive.truth(Big(x[i]) + dx[i]) - primitive.truth(x[i]);
      const double error = std::isnan(dy[i]) ? infinity : static_cast<double>(abs(dy[i] - truth));
      worst.absolute = std::max(worst.absolute, error / u_);
      worst.relative = std::max(worst.relative, error / u_ / static_cast<double>(abs(truth)));
    }
    return worst;
  }

  Engine engine_{make_cpu_backend(1)};
  Random random_{1};
  Precision precision_{GetParam()};
  double u_ = GetParam().epsilon() / 2;
};

INSTANTIATE_TEST_SUITE_P(Registers, Deltas, testing::Values(formats::fp32, formats::fp64),
                         [](const auto& test) { return test.index == 0 ? "Float" : "Double"; });

const Kernel softmax_kernel([](auto x) { return softmax(x); });
const Kernel log_sum_exp_kernel([](auto x) { return log_sum_exp(x); });
const Kernel row_max_kernel([](auto x) { return row_max(x); });
const Kernel abs_kernel([](auto x) { return abs(x); });
const Kernel max_kernel([](auto a, auto b) { return max(a, b); });
const Kernel min_kernel([](auto a, auto b) { return min(a, b); });
const Kernel product_kernel([](auto a, auto b) { return a * b; });
const Kernel quotient_kernel([](auto a, auto b) { return a / b; });
const Kernel relu_gradient([](auto x, auto g) { return select(x > 0, g, 0); });

TEST_P(Deltas, AreZeroWhereNothingMoves) {
  const Numbers zeros(50);
  for (const Primitive& primitive : primitives()) {
    const Numbers x = draw(50, 1e-3, 30, primitive.signed_domain);
    EXPECT_THAT(delta(primitive.kernel, {x}, {zeros}), Each(0)) << primitive.name;
  }
  const Numbers a = draw(50, 1e-3, 30);
  const Numbers b = draw(50, 1e-3, 30);
  for (const Kernel* kernel :
       {&softmax_kernel, &log_sum_exp_kernel, &row_max_kernel, &abs_kernel}) {
    EXPECT_THAT(delta(*kernel, {a}, {zeros}), Each(0));
  }
  for (const Kernel* kernel :
       {&max_kernel, &min_kernel, &product_kernel, &quotient_kernel, &relu_gradient}) {
    EXPECT_THAT(delta(*kernel, {a, b}, {zeros, zeros}), Each(0));
  }
  const Kernel root([](auto x) { return sqrt(x); });
  EXPECT_THAT(delta(root, {{0, 0, 4}}, {{0, 4, -4}}), ElementsAre(0, 2, -2));
}

TEST_P(Deltas, StableErrorsShrinkWithTheDelta) {
  for (const Primitive& primitive : primitives()) {
    for (int digits = 1; digits <= 12; ++digits) {
      const double size = std::pow(10, -digits);
      const Numbers x = draw(24, 0.5, 2, primitive.signed_domain);
      EXPECT_LE(errors(primitive, x, draw(24, size / 2, size), DeltaRule::stable).relative,
                primitive.roundoffs)
          << primitive.name << " with deltas of " << size;
    }
  }
}

TEST_P(Deltas, SubtractedErrorsStayAtAnUlpOfTheValue) {
  // |f| and |f′| are below e^2.1 < 8.2 here. Each value has 10 roundoffs, x′ adds 2.1 and the
  // subtraction one.
  constexpr double absolute_bound = 8.2 * (2 * 10 + 2.1 + 1);
  for (const Primitive& primitive : primitives()) {
    const Numbers x = draw(24, 0.5, 2, primitive.signed_domain);
    EXPECT_LE(errors(primitive, x, draw(24, 0.05, 0.1), DeltaRule::subtract).absolute,
              absolute_bound)
        << primitive.name;
    // Rounding x′ alone errs by about u, which for δ = 1e-6 is a million roundoffs of the result.
    const Errors small = errors(primitive, x, draw(24, 5e-7, 1e-6), DeltaRule::subtract);
    EXPECT_LE(small.absolute, absolute_bound) << primitive.name;
    EXPECT_GT(small.relative, 1e5) << primitive.name;
  }
}

TEST_P(Deltas, OfProductsAndQuotientsShrinkWithTheDelta) {
  for (const double size : {1e-1, 1e-4, 1e-8, 1e-12}) {
    const Numbers a = draw(40, 0.5, 2);
    const Numbers b = draw(40, 0.5, 2);
    const Numbers da = draw(40, 0, size);
    const Numbers db = draw(40, 0, size);
    const Numbers product = delta(product_kernel, {a, b}, {da, db});
    const Numbers quotient = delta(quotient_kernel, {a, b}, {da, db});
    for (std::size_t i = 0; i < a.size(); ++i) {
      const Big new_a = Big(a[i]) + da[i];
      const Big new_b = Big(b[i]) + db[i];
      // The two terms may cancel, so the bound is on their magnitudes. Neither meets more than
      // three roundings in a product, or five in a quotient.
      EXPECT_LE(abs(product[i] - (new_a * new_b - Big(a[i]) * b[i])),
                3 * u_ * (std::abs(da[i] * b[i]) + abs(new_a * db[i])));
      EXPECT_LE(abs(quotient[i] - (new_a / new_b - Big(a[i]) / b[i])),
                5 * u_ * (std::abs(da[i]) + std::abs(a[i] / b[i] * db[i])) / abs(new_b));
    }
  }
}

TEST_P(Deltas, OfLinearFunctionsIgnoreTheCentres) {
  const Kernel linear([](auto a, auto b, auto c) { return row_sum(-a) + 2 * b - c / 4 + 7; });
  const std::vector<Numbers> centers{{1e30, 1}, {not_a_number, 2}, {3, infinity}};
  EXPECT_THAT(delta(linear, centers, {{1, 2}, {10, 20}, {4, 8}}), ElementsAre(16, 35));
  EXPECT_THAT(delta(linear, centers, {{}, {10, 20}, {}}), ElementsAre(20, 40));
}

TEST_P(Deltas, OfExpAndSigmoidSurviveHugeMoves) {
  const auto named = [](std::string_view name) -> const Primitive& {
    return *std::find_if(primitives().begin(), primitives().end(),
                         [name](const Primitive& primitive) { return primitive.name == name; });
  };
  // e^x underflows, or expm1(δ) overflows, or σ rounds to 1. Each x + δ is exact, so the bounds for
  // small moves still hold.
  const Numbers x{-800, 1, -2000, 30, 30, -30};
  const Numbers dx{799, -1000, 2030, 1, -0.5, 60};
  for (const char* name : {"exp", "sigmoid", "tanh"}) {
    EXPECT_LE(errors(named(name), x, dx, DeltaRule::stable).relative, named(name).roundoffs)
        << name;
  }
}

/// A row's softmax and the logarithm of its sum, at x + δ.
struct TrueSoftmax {
  TrueSoftmax(const Numbers& x, const Numbers& dx) {
    Big sum = 0;
    for (std::size_t i = 0; i < x.size(); ++i) sum += p.emplace_back(exp(Big(x[i]) + dx[i]));
    for (Big& each : p) each /= sum;
    log_sum = log(sum);
  }

  std::vector<Big> p;
  Big log_sum;
};

// For five logits within ±2 and |δ| ≤ d ≤ 0.1: an exponential has 12 roundoffs, p has 31, and s has
// 44 of 1.06d. With |e - s| ≤ 2.12d and 1 + s ≥ 0.9, that makes 160 of p·d for the softmax, and 64
// of d for log1p(s).
TEST_P(Deltas, OfSoftmaxShrinkWithTheDelta) {
  for (int digits = 1; digits <= 12; ++digits) {
    const double size = std::pow(10, -digits);
    const Numbers x = draw(5, 0, 2);
    const Numbers dx = draw(5, 0, size);
    const TrueSoftmax before(x, Numbers(5));
    const TrueSoftmax after(x, dx);
    const Numbers dp = delta(softmax_kernel, {x}, {dx});
    const Numbers dl = delta(log_sum_exp_kernel, {x}, {dx});
    for (std::size_t i = 0; i < x.size(); ++i) {
      EXPECT_LE(abs(dp[i] - (after.p[i] - before.p[i])), 160 * u_ * size * before.p[i]) << size;
      EXPECT_LE(abs(dl[i] - (after.log_sum - before.log_sum)), 64 * u_ * size) << size;
    }
  }
}

// The logits and their differences are exact. A softmax of three, which is at most 1, then has
// 8 + 10 + 1 roundoffs, and the difference of two has 39. A logarithm of the sum has 10 + 8·1.1 and
// one of its own size.
TEST_P(Deltas, OfSoftmaxSurviveHugeMoves) {
  const Numbers x{1, -900, 0};
  for (const Numbers& dx : {Numbers{0, 901, 0}, Numbers{0, 2000, 0}, Numbers{-1000, -1000, -1001},
                            Numbers{1000, 1000, 1000}, Numbers{-2.5, 0, 0}}) {
    const TrueSoftmax before(x, Numbers(3));
    const TrueSoftmax after(x, dx);
    for (const DeltaRule rule : {DeltaRule::stable, DeltaRule::subtract}) {
      const Numbers dp = delta(softmax_kernel, {x}, {dx}, rule);
      const Numbers dl = delta(log_sum_exp_kernel, {x}, {dx}, rule);
      for (std::size_t i = 0; i < x.size(); ++i) {
        EXPECT_LE(abs(dp[i] - (after.p[i] - before.p[i])), 39 * u_);
        EXPECT_LE(abs(dl[i] - (after.log_sum - before.log_sum)),
                  u_ * (38 + 2 * (abs(after.log_sum) + abs(before.log_sum))));
      }
    }
  }
}

// On small integers all arithmetic is exact, ties abound, and the two rules must both be right.
TEST_P(Deltas, FollowEveryChangeOfBranch) {
  Numbers a, b, da, db;
  for (int i = 0; i < 625; ++i) {
    a.push_back(i % 5 - 2);
    b.push_back(i / 5 % 5 - 2);
    da.push_back(i / 25 % 5 - 2);
    db.push_back(i / 125 % 5 - 2);
  }
  const auto expect_exact = [&](const Kernel& kernel, double (*f)(double, double)) {
    Numbers expected(a.size());
    for (std::size_t i = 0; i < a.size(); ++i) {
      expected[i] = f(a[i] + da[i], b[i] + db[i]) - f(a[i], b[i]);
    }
    EXPECT_EQ(delta(kernel, {a, b}, {da, db}, DeltaRule::stable), expected);
    EXPECT_EQ(delta(kernel, {a, b}, {da, db}, DeltaRule::subtract), expected);
  };
  expect_exact(max_kernel, [](double x, double y) { return std::max(x, y); });
  expect_exact(min_kernel, [](double x, double y) { return std::min(x, y); });
  expect_exact(relu_gradient, [](double x, double y) { return x > 0 ? y : 0; });
  expect_exact(Kernel([](auto x, auto y) { return abs(x) + as_stored(y); }),
               [](double x, double y) { return std::abs(x) + y; });
  expect_exact(Kernel([](auto x, auto y) { return select(x <= y, x * y, x - y); }),
               [](double x, double y) { return x <= y ? x * y : x - y; });
  expect_exact(Kernel([](auto x, auto y) { return (x < y) + 2 * equal(x, y) + 4 * (x >= y); }),
               [](double x, double y) { return x < y ? 1 : 4.0 + (x == y ? 2 : 0); });
  EXPECT_THAT(delta(row_max_kernel, {{1, 3, 2}}, {{5, -1, 0}}), Each(3));
}

TEST_P(Deltas, FarBelowAnUlpOfTheCentreStillDecideATie) {
  constexpr double tiny = 0x1p-80;
  const Numbers ones{1, 1};
  const Numbers moves{tiny, -tiny};
  EXPECT_THAT(delta(max_kernel, {ones, ones}, {moves, {}}), ElementsAre(tiny, 0));
  EXPECT_THAT(delta(min_kernel, {ones, ones}, {moves, {}}), ElementsAre(0, -tiny));
  EXPECT_THAT(delta(abs_kernel, {{1, -1, 0}}, {{tiny, tiny, -tiny}}),
              ElementsAre(tiny, -tiny, tiny));
  EXPECT_THAT(delta(row_max_kernel, {ones}, {moves}), Each(tiny));
  const Kernel greater([](auto a, auto b) { return a > b; });
  EXPECT_THAT(delta(greater, {ones, ones}, {moves, {}}), ElementsAre(1, 0));
  EXPECT_THAT(delta(greater, {ones, ones}, {moves, {}}, DeltaRule::subtract), Each(0));
}

TEST_P(Deltas, PassAnInfiniteMaskThatDoesNotMove) {
  const Kernel masked([](auto keep, auto x) { return row_max(select(keep > 0, x, -infinity)); });
  EXPECT_THAT(delta(masked, {{0, 1}, {5, 2}}, {{}, {7, 3}}), Each(3));
}

TEST(Kernel, HasDeltasOnlyForResultsThatMove) {
  const Kernel kernel([](auto a, auto b) {
    return std::array{exp(a), column_sums(b), total(a * b)};
  });
  const Program& of_b = kernel.centered(0b10, DeltaRule::stable).delta;
  ASSERT_EQ(of_b.results().size(), 2);
  EXPECT_EQ(of_b.results()[0].reduction, Reduction::columns);
  EXPECT_EQ(of_b.results()[1].reduction, Reduction::total);
  // The inputs are a, b, δa and δb. No centre need be cached but a's.
  EXPECT_THAT((std::array{of_b.reads(0), of_b.reads(1), of_b.reads(2), of_b.reads(3)}),
              ElementsAre(true, false, false, true));
  EXPECT_TRUE(kernel.centered(0, DeltaRule::stable).delta.results().empty());
  EXPECT_EQ(&kernel.centered(0b10, DeltaRule::stable).delta, &of_b);
}

TEST(Kernel, KeepsEachInnerCentreOnce) {
  const Kernel kernel([](auto x) { return softmax(x) + log_sum_exp(x); });
  const Kernel::CenteredForm& form = kernel.centered(1, DeltaRule::stable);
  EXPECT_EQ(form.center.results().size(), 2);
  EXPECT_EQ(form.delta.input_count(), 3);
}

}  // namespace
}  // namespace halp::test
