// Solvers in narrow formats: the same bits everywhere, really narrow, and yet accurate.
#include <gmock/gmock.h>

#include "halp/nn/linear.hpp"
#include "halp/numerics/reference_backend.hpp"
#include "solvers/textbook.hpp"

namespace halp::test {
namespace {

constexpr std::array narrow_solvers{"lp-sgd", "lp-svrg", "bc-sgd", "bc-svrg"};

TEST(Backends, AgreeBitForBitOnAnyNumberOfThreads) {
  // The weights and a batch's inputs each span several bands, so that threads do share the work.
  const Examples examples("logreg", 20, 12000, 8);
  for (const char* solver : narrow_solvers) {
    SolverOptions options = stochastic_options(solver);
    options.epochs = 1;
    options.period = 2;
    const Record expected =
        Toy(examples, std::make_unique<ReferenceBackend<double>>()).run(options);
    ASSERT_EQ(expected.summary.outcome, Outcome::finished);
    for (const int threads : {1, 2, 3}) {
      const Record run = Toy(examples, make_cpu_backend(threads)).run(options);
      EXPECT_EQ(run.numbers, expected.numbers) << solver << " on " << threads;
      EXPECT_TRUE(run.states == expected.states) << solver << " on " << threads;
    }
  }
}

TEST(Representability, HoldsForEachSolverAndChangesNoResult) {
  for (const char* solver : narrow_solvers) {
    SolverOptions options = stochastic_options(solver);
    const Record unchecked = Toy().run(options);
    options.check_representable = true;
    const Record checked = Toy().run(options);
    EXPECT_EQ(unchecked.summary.checks_passed, 0);
    EXPECT_GT(checked.summary.checks_passed, checked.summary.steps);
    EXPECT_EQ(checked.numbers, unchecked.numbers);
  }
}

/// The identity, which keeps an fp32 copy of its input on the side.
class Cheat final : public Layer {
 public:
  Cheat() : Layer("cheat") {}

 private:
  Value output(Pass& pass, const Value& x) override {
    pass.engine().convert(pass.current(x), {formats::fp32}, {"cheat", "copy"});
    return x;
  }
  Value input_gradient(Pass& /*pass*/, const Value& dy) override { return dy; }
};

TEST(Representability, CatchesAWideTensor) {
  for (const char* solver : narrow_solvers) {
    Toy toy;
    Parameters parameters(1);
    Sequential network;
    network.add<Linear>("linear", parameters, Shape{Examples().features}, Examples().outputs);
    network.add<Cheat>();
    Model model(std::move(parameters), std::move(network), std::make_unique<CrossEntropy>());
    SolverOptions options = stochastic_options(solver);
    options.check_representable = true;
    EXPECT_THAT(
        [&] {
          train({toy.engine, model, toy.batches, {}}, options);
        },
        testing::ThrowsMessage<std::logic_error>(testing::HasSubstr("cheat copy")));
  }
}

TEST(Halp, ReachesFp64AccuracyWhereLowPrecisionSvrgStalls) {
  for (const char* model : {"linreg", "logreg"}) {
    for (const Format& format : {formats::fp16, formats::e4m3, Format::make(3, 2)}) {
      SCOPED_TRACE(testing::Message()
                   << model << ", " << +format.mantissa_bits << " mantissa bits");
      const Examples examples(model, 100);
      const auto final_norm = [&](const char* solver) {
        SolverOptions options{
            .solver = solver, .epochs = 120, .learning_rate = 0.2, .weight_decay = 0.1};
        options.precision = PrecisionPolicy::uniform(
            {format.saturating(), Rounding::stoc, Scaling::tensor}, formats::fp64);
        return textbook_gradient_norm(examples, 0.1, Toy(examples).run(options).weights);
      };
      // With λ = 0.1 an epoch gains at least (1 - αλ)^20 = 2/3, and 120 gain 1e-21. What is left
      // is the rounding of a gradient in fp64: a sum of 100 terms of order 1/100, found twice.
      EXPECT_LT(final_norm("halp"), 2 * 100 * 0x1p-53);
      // Weights of order 0.1 on a grid of 11 bits are some 1e-5 from the optimum, times λ or more.
      EXPECT_GT(final_norm("lp-svrg"), 1e-6);
    }
  }
}

}  // namespace
}  // namespace halp::test
