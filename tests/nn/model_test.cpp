// Whole models, under the solvers.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "halp/emu/error.hpp"
#include "nn/allocations.hpp"
#include "nn/probe.hpp"
#include "nn/workload.hpp"

namespace halp::test {
namespace {

/// What a run leaves.
struct Result {
  std::vector<std::string> names;
  Point numbers;  // The steps' losses, the test losses, the parameters and the buffers.
  std::size_t checks_passed;
};

testing::AssertionResult same_bits(const Result& a, const Result& b) {
  for (std::size_t i = 0; i < a.numbers.size(); ++i) {
    const std::vector<double>& x = a.numbers[i];
    const std::vector<double>& y = b.numbers.at(i);
    if (x.size() != y.size() || std::memcmp(x.data(), y.data(), x.size() * sizeof(double)) != 0) {
      return testing::AssertionFailure() << a.names[i] << " differ";
    }
  }
  return testing::AssertionSuccess();
}

constexpr PrecisionPolicy with_rule(PrecisionPolicy policy, DeltaRule rule) {
  policy.delta_rule = rule;
  return policy;
}

constexpr PrecisionPolicy fp16 = PrecisionPolicy::uniform({formats::fp16});
/// A format for each role, scaled and stochastic.
constexpr PrecisionPolicy mixed{
    .formats = {formats::fp16, formats::e4m3, formats::e5m2, formats::bf16},
    .rounding = Rounding::stoc,
    .scaling = Scaling::tensor};
/// A block format for each role, scaled, with few random bits.
const PrecisionPolicy in_blocks{
    .formats = {formats::mxint8, formats::mxfp6_e2m3, formats::nvfp4, formats::mxfp4},
    .rounding = few_bit(StochasticVariant::c, 4),
    .scaling = Scaling::tensor};
/// Formats that need doubles to carry them, beside others that do not.
constexpr Format e9m30 = Format::make(9, 30);
constexpr PrecisionPolicy wide_gradients{.formats = {formats::fp16, formats::bf16, e9m30, e9m30},
                                         .center = formats::fp64};

class EachModel : public testing::TestWithParam<std::string> {
 protected:
  /// A step of ResNet-18 costs a thousand of any other's. It runs fewer steps and configurations,
  /// and `blocks` runs them all.
  static bool large() { return GetParam().starts_with("Resnet"); }

  /// The first `few` of the cases for a large model, and else all.
  template <class T>
  static std::vector<T> cases(std::size_t few, std::vector<T> all) {
    if (large()) all.resize(few);
    return all;
  }

  static SolverOptions options(const std::string& solver, const PrecisionPolicy& policy) {
    SolverOptions result = ten_steps(solver, policy);
    result.epochs = large() ? 1 : 3;
    result.period = 4;
    return result;
  }

  /// Master weights under a dynamic loss scale, with an exception; and the HALP of 2018.
  static std::vector<SolverOptions> recipes() {
    SolverOptions master = options("lp-sgd", fp16);
    master.precision.master_weights = true;
    master.precision.formats.back() = formats::fp32;
    master.precision.layers = {
        {std::string(loss_layer), Role::gradient, formats::tf32, Rounding::stoc}};
    master.loss_scaling = {0x1p18, true, 2};
    SolverOptions fixed = options("halp", {});
    fixed.precision.formats.front() = formats::integer(8);
    fixed.precision.roundings.front() = Rounding::stoc;
    fixed.fixed_point = FixedPoint{.mu = 10};
    return cases<SolverOptions>(0, {master, fixed});
  }

  static Result run(const SolverOptions& options, int threads = 1) {
    Workload workload(lower_case(GetParam()), options.precision, threads);
    Losses losses;
    const Summary summary = workload.train(options, losses);
    EXPECT_EQ(summary.outcome, Outcome::finished) << summary.divergence;
    Result result{{"losses", "test losses"}, {losses.steps, losses.tests}, summary.checks_passed};
    const auto add = [&](std::span<const Parameter> list, std::span<const Tensor> tensors) {
      for (std::size_t i = 0; i < list.size(); ++i) {
        result.names.push_back(list[i].name);
        result.numbers.push_back(workload.engine.values(tensors[i]));
      }
    };
    add(workload.model.parameters(), summary.parameters);
    add(workload.model.buffers(), summary.buffers);
    return result;
  }
};

TEST_P(EachModel, BitCentringChangesNothingInFp64) {
  // The two differ by roundings of 1e-16, in sums of up to 5000 terms, through up to 40 layers and
  // back. The subtracting rule adds no more than that.
  constexpr double tolerance = 1e-12;
  for (const std::string solver : {"sgd", "svrg"}) {
    const Result plain = run(options(solver, all_fp64));
    for (const DeltaRule rule : cases<DeltaRule>(1, {DeltaRule::stable, DeltaRule::subtract})) {
      const Result centred = run(options("bc-" + solver, with_rule(all_fp64, rule)));
      for (std::size_t i = 0; i < plain.numbers.size(); ++i) {
        EXPECT_LE(relative_error(centred.numbers[i], plain.numbers[i]), tolerance)
            << solver << ", " << delta_rule_names.name(rule) << ": " << plain.names[i];
      }
    }
  }
}

TEST_P(EachModel, PassesTheRepresentabilityCheck) {
  std::vector<SolverOptions> runs{options("bc-svrg", mixed), options("lp-sgd", fp16),
                                  options("bc-sgd", with_rule(fp16, DeltaRule::subtract))};
  for (const PrecisionPolicy& policy : cases<PrecisionPolicy>(
           0, {fp16, mixed, wide_gradients, PrecisionPolicy::uniform({e9m30})})) {
    for (const char* solver : {"lp-sgd", "lp-svrg", "bc-sgd", "bc-svrg"}) {
      runs.push_back(options(solver, policy));
      if (solver[0] == 'b') runs.push_back(options(solver, with_rule(policy, DeltaRule::subtract)));
    }
  }
  std::ranges::copy(recipes(), std::back_inserter(runs));
  for (SolverOptions& checked : runs) {
    SCOPED_TRACE(testing::Message() << checked.solver.name << ", run " << &checked - runs.data());
    checked.epochs = 1;  // The second step is the first whose δ is not zero.
    checked.check_representable = true;
    checked.paper = checked.precision.delta_rule == DeltaRule::subtract;
    EXPECT_GT(run(checked).checks_passed, 0);
  }
}

TEST_P(EachModel, TrainsInBlocksAndFixedPointUnderTheCheck) {
  const PrecisionPolicy int8 =
      PrecisionPolicy::uniform({formats::integer(8), Rounding::stoc, Scaling::tensor});
  const PrecisionPolicy mxfp8 = PrecisionPolicy::uniform({formats::mxfp8_e4m3});
  for (SolverOptions checked : cases<SolverOptions>(
           1, {options("lp-sgd", mxfp8), options("bc-svrg", in_blocks), options("bc-svrg", int8),
               options("bc-sgd", with_rule(mxfp8, DeltaRule::subtract))})) {
    SCOPED_TRACE(checked.solver.name);
    checked.epochs = 1;
    checked.check_representable = true;
    EXPECT_GT(run(checked).checks_passed, 0);
  }
}

TEST_P(EachModel, BitsDependOnNeitherCacheNorThreads) {
  for (SolverOptions settings : cases<SolverOptions>(
           1,
           {options("bc-svrg", mixed), options("bc-sgd", with_rule(mixed, DeltaRule::subtract)),
            options("lp-svrg", mixed), options("sgd", all_fp64), options("bc-svrg", in_blocks)})) {
    SCOPED_TRACE(settings.solver.name);
    const Result expected = run(settings);
    EXPECT_TRUE(same_bits(run(settings, 2), expected)) << "on 2 threads";
    settings.on_site = true;
    EXPECT_TRUE(same_bits(run(settings, 3), expected)) << "on site, on 3 threads";
  }
}

/// The allocations in each step, with whatever prepares for it.
struct AllocationsByStep final : Observer {
  bool should_stop() override {
    before = allocations().value_or(0);
    return false;
  }
  void on_step(const StepEvent& /*event*/) override {
    counts.push_back(allocations().value_or(0) - before);
  }

  std::size_t before = 0;
  std::vector<std::size_t> counts;
};

TEST_P(EachModel, SteadyStepAllocatesNothing) {
  if (!allocations()) GTEST_SKIP() << "allocations cannot be counted with this C library";
  SolverOptions on_site = options("bc-svrg", mixed);
  on_site.on_site = true;
  auto runs = cases<SolverOptions>(
      2, {on_site, options("lp-sgd", fp16), options("lp-svrg", mixed), options("bc-svrg", mixed),
          options("bc-svrg", in_blocks), options("bc-sgd", with_rule(fp16, DeltaRule::subtract))});
  std::ranges::copy(recipes(), std::back_inserter(runs));
  if (!large()) {
    SolverOptions& adamw = runs.emplace_back(options("bc-svrg", mixed));
    adamw.optimizer = Optimizer::adamw;
    adamw.momentum = 0;
    adamw.lr_schedule = LrSchedule::cosine;
    adamw.clip_grad_norm = 0.1;
  }
  for (SolverOptions& settings : runs) {
    // By the third epoch each batch has followed both the other and an evaluation.
    settings.epochs = 3;
    settings.period = 6;
    settings.step_accuracy = true;
    AllocationsByStep steps;
    Workload(lower_case(GetParam()), settings.precision).train(settings, steps);
    ASSERT_EQ(steps.counts.size(), 6);
    EXPECT_GT(steps.counts[0], 0) << "the count does not work";
    EXPECT_EQ(steps.counts[4] + steps.counts[5], 0) << settings.solver.name;
  }
}

INSTANTIATE_TEST_SUITE_P(, EachModel,
                         testing::Values("Logreg", "Linreg", "Mlp", "Lenet", "Lstm", "Lstm_packed",
                                         "Blocks", "Graph", "Transformer", "Resnet",
                                         "Resnet_tuned"),
                         [](const auto& model) { return model.param; });

TEST(Packing, ChangesOnlyTheOrderOfSums) {
  // Ten steps of sums of at most 108 terms, each rounded to 1e-16.
  constexpr double tolerance = 1e-13;
  Workload padded("lstm", all_fp64);
  Workload packed("lstm_packed", all_fp64);
  EXPECT_EQ(packed.batches[1].widths, (std::vector<std::size_t>{2, 1, 1, 1}));
  Losses expected;
  Losses losses;
  const Summary wanted = padded.train(ten_steps("sgd", all_fp64), expected);
  const Summary got = packed.train(ten_steps("sgd", all_fp64), losses);
  EXPECT_LE(relative_error(losses.steps, expected.steps), tolerance);
  EXPECT_LE(relative_error(losses.tests, expected.tests), tolerance);
  for (std::size_t i = 0; i < wanted.parameters.size(); ++i) {
    EXPECT_LE(relative_error(packed.engine.values(got.parameters[i]),
                             padded.engine.values(wanted.parameters[i])),
              tolerance)
        << padded.model.parameters()[i].name;
  }
}

std::size_t count(std::span<const Parameter> list) {
  return std::accumulate(list.begin(), list.end(), std::size_t{0},
                         [](std::size_t sum, const Parameter& p) { return sum + p.shape.size(); });
}

TEST(Models, HaveTheirPublishedSizes) {
  const auto size = [](std::string_view name, const ModelOptions& options) {
    return count(find_model(name).make(options).parameters());
  };
  EXPECT_EQ(size("logreg", {.example = {784}}), 7850);
  EXPECT_EQ(size("linreg", {.example = {784}, .outputs = 1}), 785);
  EXPECT_EQ(size("mlp", {.example = {784}}), 785 * 256 + 257 * 128 + 129 * 10);
  EXPECT_EQ(size("lenet", {.example = {32, 32, 3}}), 62006);
  EXPECT_EQ(size("lenet", {.example = {28, 28, 1}}), 44426);
  EXPECT_EQ(size("lstm", {.outputs = 12, .vocabulary = 100}),
            100 * 32 + 4 * 64 * (33 + 65) + 65 * 12);
}

TEST(Models, ResnetHasItsPublishedSize) {
  constexpr std::size_t parameters = 11173962;
  constexpr std::size_t statistics = 9600;
  constexpr std::size_t head = 5130;
  const Model whole = find_model("resnet").make({.example = {32, 32, 3}});
  EXPECT_EQ(count(whole.parameters()), parameters);
  EXPECT_EQ(count(whole.buffers()), statistics);
  const Model tuned = find_model("resnet").make({.example = {32, 32, 3}, .fine_tune = fp16});
  EXPECT_EQ(count(tuned.parameters()), head);
  EXPECT_EQ(count(tuned.buffers()), parameters - head + statistics);
}

TEST(Models, StartFromTheOriginalSimulatorsWeights) {
  const Model model = find_model("logreg").make({.example = {784}, .seed = 1});
  const std::vector<double>& weights = model.parameters()[0].initial;
  EXPECT_EQ(weights[0], 0.018402259796857834);
  EXPECT_EQ(weights[1], -0.015763510018587112);
  EXPECT_EQ(weights[2], -0.006923625245690346);
}

TEST(Models, DrawWeightsInPyTorchsOrder) {
  const Model model = find_model("lenet").make({.example = {32, 32, 3}, .seed = 1});
  Parameters draws(1);
  // A weight [output, channel, row, column] and its bias. Ours has these strides.
  const auto expect_layer = [&](std::size_t index, const Shape& drawn,
                                const std::array<std::size_t, 4>& strides) {
    const std::size_t fan_in = drawn.size() / drawn[0];
    std::vector<double> expected(drawn.size());
    std::size_t position = 0;
    for (const double value : draws.fan_in_uniform(drawn.size(), fan_in)) {
      std::size_t place = 0;
      for (std::size_t axis = 4, rest = position++; axis-- > 0; rest /= drawn[axis]) {
        place += rest % drawn[axis] * strides.at(axis);
      }
      expected[place] = value;
    }
    EXPECT_EQ(model.parameters()[index].initial, expected);
    EXPECT_EQ(model.parameters()[index + 1].initial, draws.fan_in_uniform(drawn[0], fan_in));
  };
  expect_layer(0, {6, 3, 5, 5}, {1, 6, 90, 18});
  expect_layer(2, {16, 6, 5, 5}, {1, 16, 480, 96});
  expect_layer(4, {120, 16, 5, 5}, {400, 1, 80, 16});
}

TEST(Models, ResnetGammaStartsAtOneOrAsInThePaper) {
  const auto first_gamma = [](bool paper) {
    const Model model = find_model("resnet").make({.example = {32, 32, 3}, .paper = paper});
    EXPECT_EQ(model.parameters()[1].name, "bn1.weight");
    return model.parameters()[1].initial;
  };
  EXPECT_EQ(first_gamma(false), std::vector<double>(64, 1));
  Parameters draws(42);
  draws.uniform(std::size_t{64} * 27, 0, 1);  // The first convolution's.
  EXPECT_EQ(first_gamma(true), draws.uniform(64, 0, 1));
}

TEST(Models, RefuseDataThatDoesNotFit) {
  EXPECT_THROW(find_model("lenet").make({.example = {784}}), InputError);
  EXPECT_THROW(find_model("lenet").make({.example = {15, 32, 3}}), InputError);
  EXPECT_THROW(find_model("resnet").make({.example = {32, 24, 3}}), InputError);
  EXPECT_THROW(find_model("resnet").make({.example = {64, 64, 3}}), InputError);
  EXPECT_THROW(find_model("lstm").make({.example = {784}}), InputError);
  EXPECT_THROW(find_model("mlp").make({.example = {784}, .hidden = {8, 0}}), InputError);
}

}  // namespace
}  // namespace halp::test
