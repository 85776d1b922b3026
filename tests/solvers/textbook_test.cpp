// In fp64, each solver is the method that it is named after.
#include "solvers/textbook.hpp"

#include <gmock/gmock.h>

#include "halp/emu/error.hpp"

namespace halp::test {
namespace {

using testing::DoubleNear;
using testing::Pointwise;

// Weights and losses are below 2. Each of 20 steps adds under 32 roundings of 2^-53 to each, and
// as the steps contract, earlier errors do not grow. A wrong term would show at 1e-4 or above.
constexpr double tolerance = 2 * 20 * 32 * 0x1p-53;

class EachSolver : public testing::TestWithParam<const char*> {
 protected:
  /// On both losses, with T of 1, not dividing the five batches, equal to them, and above them.
  static void expect_textbook(SolverOptions options) {
    for (const char* model : {"linreg", "logreg"}) {
      for (const std::size_t period : {1, 3, 0, 7, 12}) {
        SCOPED_TRACE(testing::Message() << model << ", T = " << period);
        options.period = period;
        const Examples examples(model);
        Toy toy(examples);
        const Record run = toy.run(options);
        const TextbookRun expected = textbook_run(examples, options, toy.initial_weights());
        EXPECT_THAT(run.weights, Pointwise(DoubleNear(tolerance), expected.weights));
        EXPECT_THAT(run.losses, Pointwise(DoubleNear(tolerance), expected.losses));
      }
    }
  }

  SolverOptions options = fp64_options(GetParam());
};

TEST_P(EachSolver, WithoutMomentumOrDecay) {
  options.momentum = options.weight_decay = 0;
  expect_textbook(options);
}

TEST_P(EachSolver, WithMomentumAndDecay) { expect_textbook(options); }

TEST_P(EachSolver, WithAScheduleThatChangesWithinPeriods) {
  options.lr_milestones = {1, 2};
  options.lr_gamma = 0.3;
  expect_textbook(options);
  options.on_site = true;
  expect_textbook(options);
}

TEST_P(EachSolver, AsInThePaper) {
  options.paper = true;
  options.precision.delta_rule = DeltaRule::subtract;
  options.lr_milestones = {2};
  expect_textbook(options);
}

INSTANTIATE_TEST_SUITE_P(Textbook, EachSolver,
                         testing::Values("sgd", "svrg", "lp-sgd", "lp-svrg", "bc-sgd", "bc-svrg"));

TEST(BitCentering, ChangesNothingInFp64EvenWhenShuffled) {
  for (const std::string name : {"sgd", "svrg"}) {
    for (const std::size_t period : {1, 3, 7, 12}) {
      SolverOptions options = fp64_options(name);
      options.period = period;
      options.shuffle = true;
      options.lr_milestones = {1, 3};
      const Record plain = Toy().run(options);
      options.solver = "bc-" + name;
      EXPECT_THAT(Toy().run(options).weights, Pointwise(DoubleNear(tolerance), plain.weights));
    }
  }
}

TEST(Schedule, MustIncreaseAndKeepTheRatePositive) {
  SolverOptions options = fp64_options("sgd");
  for (const std::vector<std::size_t>& milestones : {std::vector<std::size_t>{0}, {2, 2}, {3, 1}}) {
    options.lr_milestones = milestones;
    EXPECT_THROW(require_valid(options), InputError);
  }
  options.lr_milestones = {1, 2};
  for (const double gamma : {0.0, -1.0, 1e-200, 1e200}) {
    options.lr_gamma = gamma;
    EXPECT_THROW(require_valid(options), InputError) << gamma;
  }
}

}  // namespace
}  // namespace halp::test
