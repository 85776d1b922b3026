// What a graph does beyond its derivatives and deltas, which layer_test.cpp checks.
#include <gmock/gmock.h>

#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/nn/graph_layer.hpp"
#include "nn/probe.hpp"
#include "nn/workload.hpp"

namespace halp::test {
namespace {

using namespace graph;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Runs a graph of one input, and watches its stores.
class GraphRun : public testing::Test, StoreWatcher {
 protected:
  GraphRun() { engine_.watch_stores(this); }

  Node weight(const std::string& name, const Dims& dims) {
    return graph_.weight(add_weight(parameters_, name, dims, parameters_.normal(size_of(dims))));
  }

  /// Goes forward from `x`, and back if the output is a total.
  std::vector<double> run(const Node& output, const std::vector<double>& x, bool back = false) {
    Executable executable(output);
    weights_.clear();
    for (const Parameter& p : parameters_.list()) {
      weights_.push_back(engine_.from_values(p.initial, p.shape, policy_[Role::weight]));
    }
    const Tensor data = engine_.from_values(x, {x.size()}, {}, Contents::data);
    stores_.clear();
    elements_ = peak_ = 0;
    at_start_ = engine_.bytes_in_use();
    pass_.begin(Pass::Kind::plain, policy_, {.parameters = weights_}, RandomStream());
    pass_.set_differentiates(back);
    const Value y = executable.forward(pass_, std::array{pass_.input(data)});
    if (back) executable.backward(pass_);
    return engine_.values(pass_.current(y));
  }

  void before(const MapCall& /*call*/) override {}
  void after(const MapCall& call) override {
    if (call.site.owner != input_layer) stores_.emplace_back(call.site.owner);
    elements_ += call.shape.size();
    peak_ = std::max(peak_, engine_.bytes_in_use() - at_start_);
  }

  Engine engine_{make_cpu_backend(1)};
  PrecisionPolicy policy_;
  Parameters parameters_{1};
  Graph graph_;
  std::vector<Tensor> weights_;
  Pass pass_{engine_};
  std::vector<std::string> stores_;
  std::size_t elements_ = 0;
  std::size_t at_start_ = 0;
  std::size_t peak_ = 0;
};

TEST_F(GraphRun, RoundsOnlyWhatLeavesALayer) {
  policy_ = PrecisionPolicy::uniform({formats::e4m3});
  const Node x = graph_.input({1});
  graph_.enter("first");
  const Node small = (x + 0.03125) - x;  // Stored, the sum would be 1 again.
  const Node sum = small + x;
  graph_.enter("second");
  EXPECT_THAT(run(small + 4 * (sum - x), {1}), ElementsAre(0.03125));
  EXPECT_THAT(stores_, ElementsAre("first", "first", "second"));
}

TEST_F(GraphRun, AddsABiasBeforeRoundingTheProduct) {
  const Node x = graph_.input({2, 3, 4});
  run(matmul(x, transpose(weight("w", {5, 4}))) + weight("b", {5}), parameters_.normal(24));
  EXPECT_EQ(stores_.size(), 1);
}

TEST_F(GraphRun, NeverStoresMaskedScores) {
  policy_ = PrecisionPolicy::uniform({formats::fp16, Rounding::near, Scaling::tensor});
  const Node x = graph_.input({2, 2});
  graph_.enter("mask");
  const Node masked = x + graph_.constant({2}, {0, -3e38});
  graph_.enter("softmax");
  EXPECT_THAT(run(softmax(reshape(masked, {1, 4})), {0, 5, 20, 5}),
              ElementsAre(testing::Lt(1e-8), 0, 1, 0));
}

TEST(Masks, AreKeptOutOfStoresHoweverTheyAreWritten) {
  const std::vector<std::function<Node(const Node&, const Node&)>> spellings{
      [](const Node& x, const Node& keep) { return x - 1e9 * (1 - keep); },
      [](const Node& x, const Node& keep) { return select(keep, x, -HUGE_VAL); },
      [](const Node& x, const Node& keep) { return x + (0.5 + log(keep)); },
      [](const Node& x, const Node& keep) { return transpose(stored(transpose(x + log(keep)))); },
      [](const Node& x, const Node& keep) {
        return take(x + log(keep), 0, {0, 1, 1});
      }};
  for (const auto& masked : spellings) {
    Graph graph;
    graph.enter("mask");
    const Node scores = masked(graph.input({2, 2}), graph.constant({2, 2}, {1, 0, 1, 1}));
    graph.enter("softmax");
    Executable executable(softmax(scores));
    Engine engine(make_cpu_backend(1));
    Pass pass(engine);
    pass.begin(Pass::Kind::plain,
               PrecisionPolicy::uniform({formats::e4m3fn, Rounding::near, Scaling::tensor}), {},
               RandomStream());
    const Value x = pass.input(engine.from_values(std::array{0., 3., 1., 2.}, {4}, {}));
    std::vector<double> p = engine.values(pass.current(executable.forward(pass, {&x, 1})));
    p.resize(4);
    EXPECT_THAT(p, ElementsAre(1, 0, 0.28125, 0.75)) << &masked - spellings.data();  // 0.269, 0.731
  }
}

TEST_F(GraphRun, AHugeConstantAloneChangesNoStore) {
  Node y = graph_.input({1});
  for (const char* layer : {"a", "b", "c"}) {
    graph_.enter(layer);
    y = max(y, -65504);
  }
  run(y, {1});
  EXPECT_THAT(stores_, ElementsAre("a", "b", "c"));
}

TEST_F(GraphRun, RoundsNoTermOfAMean) {
  policy_ = PrecisionPolicy::uniform({formats::e4m3});
  EXPECT_THAT(run(mean(graph_.input({2, 1024, 2}), {1}), std::vector(4096, 0.5)),
              testing::Each(0.5));
}

TEST_F(GraphRun, StoresAProductBeforeItsBiasIfAsked) {
  const Node product = matmul(graph_.input({3, 4}), weight("w", {4, 5}));
  run(stored(product) + weight("b", {5}), parameters_.normal(12));
  EXPECT_EQ(stores_.size(), 2);
}

TEST_F(GraphRun, APowerHasASlopeAtZero) {
  const Node base = graph_.input({2}) * weight("w", {1});
  run(total(pow(base * base, 1.5)), {0, 0}, true);
  EXPECT_EQ(engine_.value(pass_.gradients()[0]), 0);
}

TEST_F(GraphRun, RefusesASecondBackwardPass) {
  const Node loss = total(weight("w", {2}));
  const Executable first(loss);
  EXPECT_THROW(Executable{loss}, InputError);
}

TEST_F(GraphRun, CancelsPermutationsAcrossElementWiseOperations) {
  const Node x = graph_.input({2, 3, 3, 4});
  const Node channels_first = relu(permute(x, {0, 3, 1, 2}) * weight("gain", {4, 1, 1}));
  const std::size_t before = graph_.size();
  EXPECT_LT(permute(channels_first, {0, 2, 3, 1}).id(), before);
}

TEST_F(GraphRun, SplitsAFunctionThatIsTooLongForOneKernel) {
  policy_ = all_fp64;
  Node y = graph_.input({1});
  double expected = 0.5;
  for (int i = 0; i < 100; ++i) {
    y = tanh(y) + 0.25;
    expected = std::tanh(expected) + 0.25;
  }
  // The map contracts, so the error is that of a few steps, of up to 5 ulp each.
  EXPECT_NEAR(run(y, {0.5})[0], expected, 2e-15);
  EXPECT_GT(stores_.size(), 1);
  EXPECT_LT(stores_.size(), 50);
}

TEST_F(GraphRun, LetsGoOfEachValueAfterItsLastUse) {
  constexpr std::size_t size = 4096;
  Node y = graph_.input({size}) * weight("gain", {1});
  for (int i = 0; i < 20; ++i) y = stored(y + 1);  // No derivative needs these.
  run(total(y), std::vector<double>(size), true);
  EXPECT_LT(peak_, 3 * size * sizeof(float));
}

TEST_F(GraphRun, WorkOnARecurrenceGrowsAsItsLength) {
  const auto work = [&](std::size_t steps) {
    Graph graph;
    parameters_ = Parameters(1);
    const Node w = graph.weight(add_weight(parameters_, "w", {8, 8}, parameters_.normal(64)));
    const Node inputs = matmul(graph.input({steps, 4, 8}), w);
    Node h = slice(inputs, 0, 0, 1);
    for (std::size_t t = 1; t < steps; ++t) {
      const Node z = sigmoid(slice(inputs, 0, t, 1) + matmul(h, w));
      h = z * h + (1 - z);
    }
    run(total(h), parameters_.normal(steps * 32), true);
    return static_cast<double>(elements_);
  };
  EXPECT_LT(work(80), 4.4 * work(20));  // The first step has less to do than the others.
}

TEST(Graph, ComputesConstantsAtOnce) {
  Graph graph;
  const Node x = graph.constant({2, 3}, {1, 2, 3, 4, 5, 6});
  const auto numbers = [](const Node& y) {
    return std::vector(y.numbers().begin(), y.numbers().end());
  };
  EXPECT_THAT(numbers(transpose(x) / 3), ElementsAre(1. / 3, 4. / 3, 2. / 3, 5. / 3, 1, 2));
  EXPECT_THAT(numbers(matmul(x, transpose(x))), ElementsAre(14, 32, 32, 77));
  EXPECT_THAT(numbers(sum(x, {1})), ElementsAre(6, 15));
  EXPECT_THAT(numbers(max_over(x, 0)), ElementsAre(4, 5, 6));
  EXPECT_THAT(numbers(concatenate({slice(x, 1, 2, 1), slice(x, 1, 0, 0), take(x, 1, {1, 0})}, 1)),
              ElementsAre(3, 2, 1, 6, 5, 4));
  // 4097² needs more than a float's 24 bits.
  const Node wide = graph.constant({1, 1}, {4097});
  EXPECT_THAT(numbers(matmul(wide, wide)), ElementsAre(16785409));
}

TEST(Graph, NamesTheShapesThatDoNotFit) {
  Graph graph;
  const Node x = graph.input({2, 3});
  const auto refuses = [](const char* text) { return ThrowsMessage<InputError>(HasSubstr(text)); };
  EXPECT_THAT([&] { x + transpose(x); }, refuses("[2, 3] and [3, 2] do not broadcast"));
  EXPECT_THAT([&] { matmul(x, x); }, refuses("cannot multiply [2, 3] by [2, 3]"));
  EXPECT_THAT([&] { reshape(x, {4}); }, refuses("cannot reshape [2, 3] to [4]"));
  EXPECT_THAT([&] { permute(x, {1, 1}); }, refuses("no order"));
  EXPECT_THAT([&] { slice(x, 1, 2, 2); }, refuses("cannot take 2 entries from 2 on"));
  EXPECT_THAT([&] { sum(x, {2}); }, refuses("no axis 2"));
  EXPECT_THAT([&] { embedding(x, x + 1); }, refuses("not computed"));
  EXPECT_THAT([&] { total(x) + 1; }, refuses("only reported"));
  EXPECT_THAT([&] { max_pool(graph.input({1, 2, 1}), {{3}}); }, refuses("does not fit 2 pixels"));
  EXPECT_THAT([&] { layer_norm(graph.input({}), 0); }, refuses("no rows"));
  EXPECT_THAT([&] { concatenate({x}, 7); }, refuses("no axis 7"));
  EXPECT_THAT([&] { total(graph.input({2, 0})); }, refuses("nothing to reduce"));
  Graph other;
  EXPECT_THAT([&] { x + other.input({3}); }, refuses("two graphs"));
}

TEST_F(GraphRun, DropoutKeepsTheMean) {
  constexpr std::size_t size = 40000;
  const std::vector<double> y = run(dropout(graph_.input({size}), 0.75), std::vector(size, 1.0));
  const auto kept = static_cast<double>(std::ranges::count(y, 4));
  EXPECT_EQ(kept + static_cast<double>(std::ranges::count(y, 0)), size);
  EXPECT_NEAR(kept, size * 0.25, 4 * std::sqrt(size * 0.25 * 0.75));  // Four standard deviations.

  Graph evaluation(false);
  const Node x = evaluation.input({size});
  EXPECT_EQ(dropout(x, 0.75).id(), x.id());
}

std::vector<double> losses_with_dropout(const std::string& solver, double alpha,
                                        std::size_t period) {
  SolverOptions options = ten_steps(solver, all_fp64);
  options.learning_rate = alpha;
  options.period = period;
  Losses losses;
  Workload("transformer_dropout", all_fp64).train(options, losses);
  return losses.steps;
}

// Were a centre's mask not its delta's, the losses would differ in their third digit.
TEST(Dropout, BitCentringChangesNothingInFp64) {
  for (const auto& [solver, period] :
       {std::pair<std::string, std::size_t>{"sgd", 2}, {"svrg", 5}}) {
    EXPECT_LE(relative_error(losses_with_dropout("bc-" + solver, 0.01, period),
                             losses_with_dropout(solver, 0.01, period)),
              1e-12);
  }
}

TEST(Dropout, MasksChangeWithTheEpochOrThePeriod) {
  constexpr double still = 1e-300;  // No weight moves.
  const std::vector<double> sgd = losses_with_dropout("sgd", still, 0);
  EXPECT_NE(sgd[0], sgd[2]);
  const std::vector<double> svrg = losses_with_dropout("svrg", still, 4);
  EXPECT_EQ(svrg[0], svrg[2]);
  EXPECT_NE(svrg[0], svrg[4]);
}

}  // namespace
}  // namespace halp::test
