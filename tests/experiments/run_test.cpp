// run(), and the rules that every row of the table of options must keep.
#include "halp/experiments/run.hpp"

#include <gtest/gtest.h>

#include "halp/emu/error.hpp"
#include "halp/nn/linear.hpp"
#include "run/record.hpp"

namespace halp {
namespace {

TEST(Options, EachNameAndAliasFindsItsOwnRow) {
  for (const Option& option : run_options()) {
    EXPECT_EQ(find_option(option.flag()), &option) << option.name;
    EXPECT_TRUE(option.alias.empty() || find_option(option.alias) == &option) << option.name;
    EXPECT_FALSE(option.help.empty()) << option.name;
  }
}

TEST(Options, AKeyThatNoTableKnowsKeepsARunFromResuming) {
  EXPECT_EQ(run_differences(R"({"n_epochs": 1})", R"({"n_epochs": 2})"), "");
  EXPECT_EQ(run_differences(R"({"newer": 1})", "{}"), "newer is 1 there and not set here");
}

TEST(Run, RefusesAPrecisionThatItWouldOverwrite) {
  RunSpec spec{.data = {.name = "synthetic"}};
  spec.solver.precision = PrecisionPolicy::uniform({formats::e4m3});
  EXPECT_THROW(run(spec), InputError);
}

TEST(Run, TakesTheUsersOwnModelAndReturnsItsTrace) {
  RunSpec spec{.model = "linreg", .data = {.name = "synthetic"}, .threads = 1};
  spec.solver.epochs = 2;
  spec.output.keep_trace = true;
  const RunResult named = run(spec);
  spec.own_model = {"mine", Prediction::numbers, Intake::features, [](const ModelOptions& options) {
                      Parameters parameters(options.seed);
                      Sequential network;
                      network.add<Linear>("line", parameters, options.example, options.outputs);
                      return Model(std::move(parameters), std::move(network),
                                   std::make_unique<SquaredLoss>());
                    }};
  const RunResult own = run(spec);
  EXPECT_EQ(own.trace->steps.rows(), 80);
  EXPECT_EQ(own.trace->steps.columns, named.trace->steps.columns);
  EXPECT_NE(own.trace->config.find(R"("model":"mine")"), std::string::npos);
}

}  // namespace
}  // namespace halp
