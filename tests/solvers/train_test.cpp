// What train() does around any solver: verdicts, stopping and the floating-point environment.
#include <gtest/gtest.h>

#include <cfenv>

#include "halp/nn/linear.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

TEST(Divergence, HasItsCause) {
  const auto cause = [](const Format& format, double feature) {
    SolverOptions options = fp64_options("lp-sgd");
    options.precision = PrecisionPolicy::uniform({format});
    options.learning_rate = 50;
    Examples examples("linreg");
    examples.x.back() = feature;
    return Toy(examples).run(options).summary.cause;
  };
  EXPECT_EQ(cause(formats::e4m3, 1), Divergence::overflow);
  EXPECT_EQ(cause(formats::e3m2fn, 1), Divergence::clamping);
  EXPECT_EQ(cause(formats::e3m2fn, 1000), Divergence::input);
  EXPECT_EQ(cause(formats::e3m2fn.saturating(), 1000), std::nullopt);
}

/// Counts the batches that are run between two calls of should_stop.
struct BatchCounter final : Observer, Loss {
  Result compare(Pass& pass, const Value& output, const Batch& batch) const override {
    most = std::max(most, ++since);
    return SquaredLoss().compare(pass, output, batch);
  }
  bool should_stop() override {
    since = 0;
    return false;
  }
  Watch watch() const override { return {.snapshots = true, .error_budget = true}; }

  mutable int since = 0;
  mutable int most = 0;
};

TEST(Stopping, IsAskedAboutInEveryPassOverTheData) {
  for (const char* solver : {"lp-sgd", "lp-svrg", "bc-sgd", "halp"}) {
    const Examples examples("linreg");
    Toy toy(examples);
    Parameters parameters(/*seed=*/1);
    Sequential network;
    network.add<Linear>("linear", parameters, Shape{examples.features}, 1);
    auto loss = std::make_unique<BatchCounter>();
    BatchCounter& counter = *loss;
    Model model(std::move(parameters), std::move(network), std::move(loss));
    SolverOptions options = stochastic_options(solver);
    options.full_gradient_norm = options.train_accuracy = true;
    train({toy.engine, model, toy.batches, toy.batches}, options,
          std::array<Observer*, 1>{&counter});
    // SVRG's step runs a batch at two points, and follows a full pass's last batch at once.
    EXPECT_GE(counter.most, 1) << solver;
    EXPECT_LE(counter.most, 3) << solver;
  }
}

TEST(Training, IgnoresTheCallersRoundingMode) {
  for (const SolverOptions& options : {fp64_options("sgd"), stochastic_options("halp")}) {
    const Record expected = Toy().run(options);
    Toy toy;
    ASSERT_EQ(std::fesetround(FE_UPWARD), 0);
    const Record run = toy.run(options);
    const int mode = std::fegetround();
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(mode, FE_UPWARD);
    EXPECT_EQ(run.numbers, expected.numbers);
    EXPECT_EQ(run.weights, expected.weights);
  }
}

}  // namespace
}  // namespace halp::test
