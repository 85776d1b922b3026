// Exceptions for layers, master weights, loss scaling, and the fixed-point solvers of 2018.
#include <gtest/gtest.h>

#include "halp/emu/error.hpp"
#include "halp/nn/linear.hpp"
#include "halp/numerics/reference_backend.hpp"
#include "solvers/textbook.hpp"

namespace halp::test {
namespace {

double largest_difference(const std::vector<double>& a, const std::vector<double>& b) {
  EXPECT_EQ(a.size(), b.size());
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!(std::abs(a[i] - b.at(i)) <= largest)) largest = std::abs(a[i] - b[i]);
  }
  return largest;
}

TEST(FixedPoint, AgreesWithTheTextbook) {
  // Each of 20 steps adds under 32 roundings of 2^-53 to numbers below 2. One wrong code would show
  // as a whole step s, which is above 1e-7 here.
  constexpr double tolerance = 2 * 20 * 32 * 0x1p-53;
  const std::array<FixedPoint, 3> grids{{{.mu = 0.2}, {.mu = 8}, {.step = 0.003}}};
  for (const std::string solver : {"halp", "lp-svrg", "lp-sgd"}) {
    int clamped = 0;
    for (std::size_t i = 0; i < 24; ++i) {
      const Examples examples(i % 2 == 0 ? "linreg" : "logreg");
      const int bits = i / 2 % 2 == 0 ? 8 : 12;
      SolverOptions options = fixed_point_options(solver, bits, Rounding::near);
      options.momentum = i / 4 % 2 == 0 ? 0 : 0.5;
      options.period = 3 + i % 5;
      options.fixed_point = grids.at(i / 8);
      if (solver == "halp" && options.fixed_point->step) continue;
      Toy toy(examples);
      const Record run = toy.run(options);
      const TextbookRun expected =
          textbook_fixed_point(examples, options, bits, toy.initial_weights(), clamped);
      EXPECT_LE(largest_difference(run.weights, expected.weights), tolerance) << solver << i;
      EXPECT_LE(largest_difference(run.losses, expected.losses), tolerance) << solver << i;
    }
    EXPECT_GT(clamped, 0) << "no run of " << solver << " met the end of its range";
  }
}

/// The textbook's gradient norm after each of 60 epochs of 8-bit least squares.
std::vector<double> int8_gradient_norms(const char* solver) {
  const Examples examples("linreg", 200);
  SolverOptions options = fixed_point_options(solver, 8, Rounding::stoc);
  options.momentum = 0;
  options.epochs = 60;
  std::vector<double> norms;
  for (const SolverState& state : Toy(examples).run(options).states) {
    WarmStart start = to_warm_start(state);
    std::vector<double> w = start.weights["linear.weight"].elements;
    w.push_back(start.weights["linear.bias"].elements.at(0));
    norms.push_back(textbook_gradient_norm(examples, options.weight_decay, w));
  }
  return norms;
}

TEST(FixedPoint, Int8HalpConvergesLinearlyToFp64Accuracy) {
  // The Hessian's eigenvalues are from about 1/4 to 1, above μ = 0.2. So an epoch of 40 exact steps
  // would gain at least (1 - αμ)^40 = 0.45, and three epochs a factor of ten. What is left in the
  // end is the rounding of a gradient in fp64: a sum of 200 terms of order 1/200, found twice.
  constexpr double floor = 2 * 200 * 0x1p-53;
  const std::vector<double> norms = int8_gradient_norms("halp");
  ASSERT_EQ(norms.size(), 60);
  ASSERT_GT(norms[0], 1e-3);
  for (std::size_t epoch = 3; epoch < norms.size(); ++epoch) {
    EXPECT_LT(norms[epoch], std::max(norms[epoch - 3] / 10, floor)) << "epoch " << epoch;
  }
  EXPECT_LT(norms.back(), floor);
}

TEST(FixedPoint, Int8SvrgAndSgdStall) {
  // The first gradient is above 0.1, so s is above 0.004. A grid point is some s/4 from the optimum
  // in each coordinate, and the gradient there at least μ times that.
  for (const char* solver : {"lp-svrg", "lp-sgd"}) {
    const std::vector<double> norms = int8_gradient_norms(solver);
    ASSERT_EQ(norms.size(), 60);
    EXPECT_GT(std::ranges::min(norms), 0.2 * 0.004 / 4) << solver;
  }
}

TEST(FixedPoint, AZeroGradientMovesNothingAndSetsNoGrid) {
  Examples examples("linreg");
  std::ranges::fill(examples.y, 0);
  const WarmStart zero{{{"linear.weight", {{1, 4}, {0, 0, 0, 0}}}, {"linear.bias", {{1}, {0}}}}};
  const Record run = Toy(examples).run(fixed_point_options("halp", 8, Rounding::stoc), zero);
  EXPECT_EQ(run.summary.outcome, Outcome::finished);
  EXPECT_EQ(run.weights, std::vector<double>(5));
  EXPECT_THROW(Toy(examples).run(fixed_point_options("lp-sgd", 8, Rounding::stoc), zero),
               InputError);
}

TEST(LossScale, APowerOfTwoAndMasterWeightsChangeNothingInFp64) {
  for (const char* solver : {"sgd", "svrg"}) {
    SolverOptions options = fp64_options(solver);
    const Record expected = Toy().run(options);
    options.loss_scaling = {.scale = 1024};
    EXPECT_EQ(Toy().run(options).numbers, expected.numbers) << solver;
    options.precision.master_weights = true;
    EXPECT_EQ(Toy().run(options).numbers, expected.numbers) << solver;
  }
}

TEST(LossScale, StopsGrowingAtTheTopOfFp32) {
  SolverOptions options = fp64_options("sgd");
  options.loss_scaling = {0x1p120, true, 1};
  const Summary summary = Toy().run(options).summary;
  EXPECT_EQ(summary.outcome, Outcome::finished);
  EXPECT_EQ(summary.numbers.at("loss_scale"), 0x1p127);
}

/// Counts how often the host waits for it, and lets steps queue up as a GPU does.
struct Queueing final : Backend {
  std::string description() const override { return "queueing"; }
  std::unique_ptr<Storage> allocate(std::size_t capacity, bool wide) override {
    return inner.allocate(capacity, wide);
  }
  void upload(std::span<const double> elements, int scale, const Tensor& to) override {
    inner.upload(elements, scale, to);
  }
  int download(const Tensor& from, std::span<double> elements) override {
    ++downloads;
    return inner.download(from, elements);
  }
  void map(const MapCall& call) override { inner.map(call); }
  void gemm(const GemmCall& call) override { inner.gemm(call); }
  void convolve(const ConvolutionCall& call) override { inner.convolve(call); }
  void move(const MoveCall& call) override { inner.move(call); }
  void concatenate(const ConcatenateCall& call) override { inner.concatenate(call); }
  std::optional<std::string> take_overflow() override { return inner.take_overflow(); }
  std::size_t steps_ahead() const override { return 100; }

  ReferenceBackend<double> inner;
  std::size_t downloads = 0;
};

/// The count before each step of the first epoch, at whose end the queue is read.
struct DownloadsByStep final : Observer {
  bool should_stop() override {
    counts.push_back(backend->downloads);
    return false;
  }
  const Queueing* backend = nullptr;
  std::vector<std::size_t> counts;
};

TEST(LossScale, DynamicReadsNothingBackAndIsTheSameOnEachBackend) {
  const SolverOptions options = mixed_options("lp-sgd", true);
  auto backend = std::make_unique<Queueing>();
  DownloadsByStep watch;
  watch.backend = backend.get();
  Toy toy(Examples(), std::move(backend));
  const Record run = toy.run(options, {}, &watch);
  // The check of the inputs comes first, and asks before each training and test batch.
  watch.counts.erase(watch.counts.begin(), watch.counts.begin() + std::ssize(toy.batches) + 1);
  EXPECT_EQ(watch.counts.at(4), watch.counts.at(0));
  EXPECT_GT(watch.counts.at(5), watch.counts.at(0)) << "the count does not work";
  EXPECT_GT(run.summary.numbers.at("skipped_steps"), 1);
  EXPECT_LT(run.summary.numbers.at("skipped_steps"), 10);
  EXPECT_TRUE(run.states == Toy().run(options).states);
}

TEST(LayerNames, APrefixEndsWhereAWordOrNumberDoes) {
  for (const char* name : {"fc1", "fc1.relu", "fc1.weight"}) EXPECT_TRUE(name_covers("fc1", name));
  for (const char* prefix : {"", "f", "fc1", "fc10.w", "c"}) {
    EXPECT_FALSE(name_covers(prefix, "fc10.weight")) << prefix;
  }
  for (const char* prefix : {"fc", "fc10", "fc10."})
    EXPECT_TRUE(name_covers(prefix, "fc10.weight"));
}

/// The identity, which does something on the side.
class Aside final : public Layer {
 public:
  using Action = std::function<void(Pass&, const Value&)>;
  Aside(std::string name, Action action) : Layer(std::move(name)), action_(std::move(action)) {}

 private:
  Value output(Pass& pass, const Value& x) override {
    if (pass.purpose() == Purpose::step) action_(pass, x);
    return x;
  }
  Value input_gradient(Pass& pass, const Value& dy) override { return output(pass, dy); }

  Action action_;
};

/// One checked epoch of the layers a, b and c, with "aside" between the last two.
void train_with(SolverOptions options, const Aside::Action& action) {
  Toy toy;
  Parameters parameters(1);
  Sequential network;
  network.add<Linear>("a", parameters, Shape{4}, 4).add<Linear>("b", parameters, Shape{4}, 4);
  network.add<Aside>("aside", action).add<Linear>("c", parameters, Shape{4}, 3);
  Model model(std::move(parameters), std::move(network), std::make_unique<CrossEntropy>());
  options.check_representable = true;
  options.epochs = 1;
  train({toy.engine, model, toy.batches, {}}, options);
}

TEST(Layers, AnExceptionHoldsForItsLayerAndRoleAlone) {
  const Precision output{formats::bf16, Rounding::up, Scaling::tensor};
  const Precision gradient{formats::e5m2, Rounding::away, Scaling::tensor};
  for (const char* solver : {"lp-sgd", "lp-svrg", "bc-sgd", "halp"}) {
    SolverOptions options = stochastic_options(solver);
    options.precision.layers = {{"b", Role::activation, formats::fp16, Rounding::near},
                                {"b", Role::activation, output.format, output.rounding},
                                {"c", Role::gradient, gradient.format, gradient.rounding},
                                {"b", Role::weight, formats::tf32, Rounding::near}};
    std::size_t calls = 0;
    train_with(options, [&](Pass& pass, const Value& x) {
      // A delta pass cannot ask for a value that its centre pass did not.
      if (solver[0] == 'l') {
        EXPECT_EQ(pass.current(x).precision(), calls % 2 == 0 ? output : gradient);
      }
      EXPECT_EQ(pass.precision(), options.precision[Role::activation]);
      ++calls;
    });
    EXPECT_EQ(calls, 10);
  }
}

TEST(Layers, AnUnknownOneIsRefused) {
  SolverOptions options = stochastic_options("lp-sgd");
  options.precision.layers = {{"d", Role::weight, formats::fp16, Rounding::near}};
  EXPECT_THROW(train_with(options, {}), InputError);
}

TEST(Representability, GivesOtherLayersNoLeaveToUseAnException) {
  SolverOptions options = stochastic_options("lp-sgd");
  options.precision.layers = {{"a", Role::activation, formats::fp32, Rounding::near}};
  const auto store_as = [](const char* layer) {
    return [layer](Pass& pass, const Value& x) {
      pass.engine().convert(pass.current(x), {formats::fp32}, {layer, "activation"});
    };
  };
  EXPECT_NO_THROW(train_with(options, store_as("a")));
  EXPECT_THROW(train_with(options, store_as("aside")), std::logic_error);
}

TEST(Representability, KeepsMasterWeightsFormatOutOfThePasses) {
  const SolverOptions options = mixed_options("lp-sgd", false);
  const auto copy_in = [](const Format& format) {
    return [format](Pass& pass, const Value& x) {
      pass.engine().convert(pass.current(x), {format}, {"aside", "copy"});
    };
  };
  const auto multiply_masters = [](Pass& pass, const Value& /*x*/) {
    const Tensor master = pass.engine().empty({1, 1}, {formats::fp32}, Contents::master);
    pass.engine().gemm(master, master, {}, Accumulation{formats::fp32});
  };
  EXPECT_NO_THROW(train_with(options, copy_in(formats::fp16)));
  EXPECT_THROW(train_with(options, copy_in(formats::fp32)), std::logic_error);
  EXPECT_THROW(train_with(options, multiply_masters), std::logic_error);
}

}  // namespace
}  // namespace halp::test
