// A user's FiniteSum, UpdateRule and Solver, against the same algebra on plain doubles.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/nn/linear.hpp"
#include "halp/solvers/solver.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::array points{0.5, -1.25, 2.0, 3.5};
constexpr double start = 0.75;
// A run takes 16 steps of about 10 operations on numbers near 1, and no step amplifies an error.
constexpr double tolerance = 160 * 0x1p-52;

/// fᵢ(w) = ½(w - xᵢ)² + ¼w⁴. Each term adds its own gradient, so w is used twice.
struct TwoTerms : FiniteSum {
  explicit TwoTerms(Engine& engine) {
    for (const double x : points) {
      all.push_back({engine.from_values({&x, 1}, {1, 1}, {}, Contents::data), {}, 1});
    }
  }
  std::span<const Parameter> parameters() const override { return weights; }
  std::span<const Batch> batches() const override { return all; }
  PendingScore evaluate(Pass& pass, const Batch& batch, PendingScalars& pending,
                        Wanted /*wanted*/) const override {
    const Kernel& kernel = Kernel::once([](auto w, auto x) {
      return std::array{total((w - x) * (w - x) / 2 + w * w * w * w / 4), w - x, w * w * w};
    });
    const Value x = pass.input(batch.inputs);
    pass.enter("loss", Role::gradient);
    const auto [loss, first, second] = pass.map<3>(kernel, {pass.parameter({0}), x});
    pass.add_gradient({0}, first);
    pass.add_gradient({0}, second);
    return {pass.post(loss, pending)};
  }

  std::vector<Parameter> weights{{"w", {1, 1}, {start}}};
  std::vector<Batch> all;
};

double gradient(double w, std::size_t batch) { return w - points.at(batch) + w * w * w; }

/// The weight after a run in fp64_options, whose step is `rule(g, α, t)`.
double by_hand(bool reduces_variance, const std::function<double(double, double, int)>& rule) {
  double w = start;
  for (int t = 0; t < 16;) {
    const double anchor = w;
    double full = 0;
    for (std::size_t i = 0; i < 4; ++i) full += gradient(anchor, i) / 4;
    for (std::size_t i = 0; i < 4; ++i, ++t) {
      const double correction = reduces_variance ? full - gradient(anchor, i) : 0;
      w -= rule(gradient(w, i) + correction + 0.05 * w, t < 8 ? 0.1 : 0.05, t);
    }
  }
  return w;
}

double trained(SolverOptions options) {
  options.lr_milestones = {2};
  options.lr_gamma = 0.5;
  Engine engine(make_cpu_backend(1));
  return engine.value(train(engine, TwoTerms(engine), options).parameters.at(0));
}

struct Adam : UpdateRule {
  std::string name() const override { return "adam"; }
  std::vector<std::string> state_names() const override { return names; }
  std::vector<Expr> next_state(const Terms& t) const override {
    return {0.5 * t.state[0] + 0.5 * t.g, 0.75 * t.state[1] + 0.25 * t.g * t.g};
  }
  std::array<double, most> coefficients(std::size_t step, double /*ratio*/) const override {
    return {1 - std::pow(0.5, step + 1), 1 - std::pow(0.75, step + 1)};
  }
  Expr step(const Terms& t) const override {
    return t.alpha * (t.state[0] / t.coefficients[0]) / (sqrt(t.state[1] / t.coefficients[1]) + 1);
  }

  std::vector<std::string> names{"m", "v"};
};

SolverOptions with_adam(SolverOptions options, std::vector<std::string> names = {"m", "v"}) {
  auto rule = std::make_shared<Adam>();
  rule->names = std::move(names);
  options.update_rule = rule;
  options.momentum = 0;
  return options;
}

TEST(OwnSum, GradientsOfAWeightThatIsUsedTwiceAddUnderEverySolver) {
  for (const char* solver : {"sgd", "svrg", "bc-sgd", "halp"}) {
    const double expected =
        by_hand(find_solver(solver).reduces_variance,
                [v = 0.0](double g, double alpha, int) mutable { return alpha * (v = v / 2 + g); });
    EXPECT_NEAR(trained(fp64_options(solver)), expected, tolerance) << solver;
  }
}

TEST(OwnSum, AGradientThatIsForgottenOrLeftUnscaledIsRefused) {
  Engine engine(make_cpu_backend(1));
  TwoTerms sum(engine);
  EXPECT_THAT([&] { train(engine, sum, mixed_options("lp-sgd", false)); },
              ThrowsMessage<InputError>(HasSubstr("scale_gradient")));
  sum.weights.push_back({"idle", {1}, {0}});
  EXPECT_THAT([&] { train(engine, sum, fp64_options("sgd")); },
              ThrowsMessage<InputError>(HasSubstr("gradient of idle")));
}

// With α inside the estimate, as HALP's momentum has it, Adam would take other steps.
TEST(OwnRule, GetsAlphaApartFromTheEstimateUnderEverySolver) {
  for (const char* solver : {"sgd", "svrg", "bc-sgd", "halp"}) {
    const auto adam = [m = 0.0, v = 0.0](double g, double alpha, int t) mutable {
      m = 0.5 * m + 0.5 * g;
      v = 0.75 * v + 0.25 * g * g;
      return alpha * m / (1 - std::pow(0.5, t + 1)) /
             (std::sqrt(v / (1 - std::pow(0.75, t + 1))) + 1);
    };
    EXPECT_NEAR(trained(with_adam(fp64_options(solver))),
                by_hand(find_solver(solver).reduces_variance, adam), tolerance)
        << solver;
  }
}

TEST(OwnRule, ItsStateIsNarrowAndResumesToTheBit) {
  for (const char* solver : {"lp-sgd", "halp"}) {
    SolverOptions options = with_adam(stochastic_options(solver));
    options.check_representable = true;
    const Record whole = Toy().run(options);
    ASSERT_EQ(whole.summary.outcome, Outcome::finished);
    EXPECT_TRUE(whole.states.at(1).groups.contains("v"));
    EXPECT_EQ(Toy().run(options, whole.states.at(1)).weights, whole.weights) << solver;
  }
}

TEST(OwnRule, OneThatCannotWorkIsRefused) {
  SolverOptions options = with_adam(fp64_options("sgd"));
  options.momentum = 0.5;
  EXPECT_THROW(Toy().run(options), InputError);
  EXPECT_THROW(Toy().run(with_adam(options, {"m"})), InputError);
  EXPECT_THROW(Toy().run(with_adam(options, {"m", "weights"})), InputError);
}

/// Steps by the sign of the gradient.
struct SignSgd final : PlainSolver {
  static Estimate formula(const EstimateTerms& t) {
    return {select(t.tensors[0] + t.lambda * t.w > 0, 1, -1)};
  }
  explicit SignSgd(Objective& objective) : PlainSolver(objective, formula) {}
  Step step(std::size_t step) override { return descend(step); }
};

TEST(OwnSolver, TakesItsOwnSteps) {
  SolverOptions options = fp64_options("sgd");
  options.solver = NamedSolver{"sign", make_solver<SignSgd>};
  options.momentum = 0;
  const auto sign = [](double g, double alpha, int) { return std::copysign(alpha, g); };
  EXPECT_NEAR(trained(options), by_hand(false, sign), tolerance);
}

TEST(OwnSolver, StateThatCouldNotBeRestoredIsRefused) {
  struct Table final : PlainSolver {
    explicit Table(Objective& objective) : PlainSolver(objective, SignSgd::formula) {}
    Step step(std::size_t step) override { return descend(step); }
    Groups held() override { return {{"table", table}}; }
    Tensors table = Tensors(9, weights()[0]);
  };
  SolverOptions options = fp64_options("sgd");
  options.solver = NamedSolver{"table", make_solver<Table>};
  EXPECT_THAT([&] { Toy().run(options); }, ThrowsMessage<InputError>(HasSubstr("'table'")));

  Parameters parameters(/*seed=*/1);
  Sequential network;
  network.add<Linear>("same", parameters, Shape{4}, 4).add<Linear>("same", parameters, Shape{4}, 3);
  Toy toy;
  Model twice(std::move(parameters), std::move(network), std::make_unique<CrossEntropy>());
  Record record;
  EXPECT_THAT(
      [&] {
        train({toy.engine, twice, toy.batches, {}}, fp64_options("sgd"),
              std::array<Observer*, 1>{&record});
      },
      ThrowsMessage<InputError>(HasSubstr("two parameters")));
}

}  // namespace
}  // namespace halp::test
