// Saving, resuming, starting from another run's values, and stopping.
#include <gmock/gmock.h>

#include "halp/emu/error.hpp"
#include "solvers/support.hpp"

namespace halp::test {
namespace {

using testing::DoubleNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::ThrowsMessage;

constexpr std::array solvers{"sgd", "svrg", "bc-sgd", "bc-svrg"};

void expect_resumes(SolverOptions options) {
  const Record whole = Toy().run(options);
  ASSERT_EQ(whole.states.size(), options.epochs);
  for (const SolverState& state : whole.states) {
    SolverOptions first_part = options;
    first_part.epochs = state.epochs;
    std::vector<double> numbers = Toy().run(first_part).numbers;
    options.on_site = !options.on_site;
    const Record rest = Toy().run(options, state);
    numbers.insert(numbers.end(), rest.numbers.begin(), rest.numbers.end());
    EXPECT_EQ(numbers, whole.numbers) << "after epoch " << state.epochs;
    EXPECT_EQ(rest.weights, whole.weights);
    EXPECT_EQ(rest.summary.steps, whole.summary.steps);
    EXPECT_TRUE(rest.states.empty() || rest.states.back() == whole.states.back());
  }
}

TEST(Resuming, GivesTheBitsOfAnUnbrokenRunFromEveryEpoch) {
  for (const char* solver : solvers) {
    for (const std::size_t period : {1, 3, 5, 7, 12, 100}) {
      SCOPED_TRACE(testing::Message() << solver << ", T = " << period);
      SolverOptions options = stochastic_options(solver);
      options.period = period;
      options.lr_milestones = {2, 3};
      expect_resumes(options);
      options.momentum = 0;
      options.paper = true;
      expect_resumes(options);
    }
  }
}

TEST(Resuming, RestoresLossScalesMasterWeightsAndFixedPointSteps) {
  for (SolverOptions options : {mixed_options("lp-sgd", true), mixed_options("lp-svrg", false),
                                fixed_point_options("halp", 8, Rounding::stoc),
                                fixed_point_options("lp-svrg", 8, Rounding::stoc),
                                fixed_point_options("lp-sgd", 8, Rounding::stoc)}) {
    for (const std::size_t period : {3, 5, 12}) {
      SCOPED_TRACE(testing::Message() << options.solver.name << ", T = " << period);
      options.period = period;
      expect_resumes(options);
    }
    const Record run = Toy().run(options);
    std::vector<double> weights;
    WarmStart start = to_warm_start(run.states.back());
    for (const char* name : {"linear.weight", "linear.bias"}) {
      std::ranges::copy(start.weights[name].elements, std::back_inserter(weights));
    }
    EXPECT_EQ(weights, run.weights);
  }
}

TEST(Resuming, RefusesTheStateOfAnotherSolverOrModel) {
  const SolverState state = Toy().run(fp64_options("svrg")).states.back();
  EXPECT_THROW(Toy().run(fp64_options("sgd"), state), InputError);
  EXPECT_THROW(Toy().run(fp64_options("halp"), state), InputError);
  EXPECT_THAT([&] { Toy(Examples("linreg")).run(fp64_options("svrg"), state); },
              ThrowsMessage<InputError>(HasSubstr("linear.weight")));
}

TEST(WarmStart, CarriesWeightsAndMomentaBetweenSolversAndRates) {
  SolverOptions whole = fp64_options("sgd");
  whole.lr_milestones = {1, 2};
  whole.lr_gamma = 0.5;
  const Record expected = Toy().run(whole);
  for (const char* from : {"sgd", "bc-sgd"}) {
    for (const char* to : {"sgd", "bc-sgd"}) {
      whole.solver = from;
      SolverOptions rest = fp64_options(to);
      rest.epochs = 2;
      rest.learning_rate = whole.learning_rate / 4;
      const Record run = Toy().run(rest, to_warm_start(Toy().run(whole).states[1]));
      // 20 steps of under 32 roundings each, on weights below 2.
      EXPECT_THAT(run.weights, Pointwise(DoubleNear(2 * 20 * 32 * 0x1p-53), expected.weights))
          << from << " to " << to;
      EXPECT_EQ(run.summary.steps, 10);
    }
  }
}

TEST(WarmStart, RoundsToTheNewFormatsAndNeedsNoMomenta) {
  SolverOptions first = fp64_options("sgd");
  for (const double momentum : {0.0, 0.9}) {
    first.momentum = momentum;
    const WarmStart start = to_warm_start(Toy().run(first).states.back());
    EXPECT_EQ(start.momenta.empty(), momentum == 0);
    for (const char* solver : solvers) {
      SolverOptions options = stochastic_options(solver);
      options.check_representable = true;
      EXPECT_EQ(Toy().run(options, start).summary.outcome, Outcome::finished);
    }
  }
}

TEST(WarmStart, MustHaveTheModelsTensorsAndNoOthers) {
  Toy toy;
  const WarmStart good = to_warm_start(toy.run(fp64_options("sgd")).states.back());
  const auto expect_refused = [&](const WarmStart& start, const char* cause) {
    EXPECT_THAT([&] { toy.run(fp64_options("halp"), start); },
                ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  WarmStart start = good;
  start.weights.erase("linear.bias");
  expect_refused(start, "no linear.bias");
  start = good;
  start.weights["other"] = {};
  expect_refused(start, "no other");
  start = good;
  start.momenta["linear.weight"].shape = {4, 3};
  expect_refused(start, "[4, 3]");
}

TEST(Divergence, IsNeverSaved) {
  SolverOptions options = fp64_options("lp-sgd");
  options.precision = PrecisionPolicy::uniform({formats::fp16});
  options.learning_rate = 3;
  options.epochs = 1000;
  const Record run = Toy(Examples("linreg")).run(options);
  ASSERT_EQ(run.summary.outcome, Outcome::diverged);
  ASSERT_FALSE(run.states.empty());
  EXPECT_THAT(run.states.back().groups.at("weights").at("linear.weight").elements,
              testing::Each(DoubleNear(0, formats::fp16.max())));
}

TEST(Stopping, IsNoticedBetweenTheBatchesOfARecentering) {
  struct Stopper final : Observer {
    void on_full_pass(const FullPassEvent& event) override { done = event.batches_done; }
    bool should_stop() override { return done == 2; }
    std::size_t done = 0;
  };
  for (const char* solver : {"svrg", "bc-sgd", "bc-svrg"}) {
    Stopper stopper;
    Toy toy;
    const Record run = toy.run(fp64_options(solver), {}, &stopper);
    EXPECT_EQ(run.summary.outcome, Outcome::stopped);
    EXPECT_EQ(stopper.done, 2);
    EXPECT_TRUE(run.numbers.empty());
    EXPECT_EQ(run.weights, toy.initial_weights());
  }
}

}  // namespace
}  // namespace halp::test
