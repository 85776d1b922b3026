#include "nn/probe.hpp"

#include <algorithm>
#include <cmath>

#include "halp/analysis/exact_backend.hpp"
#include "halp/nn/activation.hpp"
#include "halp/nn/batch_norm.hpp"
#include "halp/nn/branches.hpp"
#include "halp/nn/conv2d.hpp"
#include "halp/nn/embedding.hpp"
#include "halp/nn/linear.hpp"
#include "halp/nn/loss.hpp"
#include "halp/nn/lstm.hpp"
#include "halp/nn/pooling.hpp"
#include "halp/numerics/permutation.hpp"

namespace halp::test {
namespace {

constexpr std::size_t words = 5;
constexpr Precision fp64{formats::fp64};

/// A loss against fixed targets. It takes dy to be 1.
template <class LossType>
class LossLayer final : public Layer {
 public:
  LossLayer(std::vector<double> targets, const Shape& shape, Contents contents, double count)
      : Layer("loss"),
        targets_(std::move(targets)),
        shape_(shape),
        contents_(contents),
        count_(count) {}

 private:
  Value output(Pass& pass, const Value& x) override {
    const Engine::Check unchecked(pass.engine(), nullptr);
    const Batch batch{{}, pass.engine().from_values(targets_, shape_, {}, contents_), count_};
    result_ = LossType().compare(pass, x, batch);
    return result_.loss;
  }
  Value input_gradient(Pass& /*pass*/, const Value& /*dy*/) override { return result_.gradient; }

  std::vector<double> targets_;
  Shape shape_;
  Contents contents_;
  double count_;
  Loss::Result result_;
};

template <class L, class... Arguments>
auto fixed(Arguments... given) {
  return
      [... arguments = std::move(given)](Sequential& to, Parameters&) { to.add<L>(arguments...); };
}

template <class L, class... Arguments>
auto trained(Arguments... arguments) {
  return
      [=](Sequential& to, Parameters& parameters) { to.add<L>("layer", parameters, arguments...); };
}

auto activation(const ActivationFunction& function) {
  return fixed<Activation>("layer", std::cref(function));
}

/// Two branches of width 8. The right one is the identity or a Linear.
template <class L>
auto branches(bool projects) {
  return [=](Sequential& to, Parameters& parameters) {
    Sequential left;
    Sequential right;
    left.add<Linear>("left", parameters, Shape{8}, 8);
    if (projects) right.add<Linear>("right", parameters, Shape{8}, 8);
    to.add<L>("layer", std::move(left), std::move(right));
  };
}

Point download(Engine& engine, const std::vector<Tensor>& tensors) {
  Point point;
  for (const Tensor& tensor : tensors) point.push_back(engine.values(tensor));
  return point;
}

}  // namespace

const std::vector<Specimen>& specimens() {
  using enum Nature;
  static const std::vector<Specimen> all{
      {"Linear", polynomial, {6, 9}, {6, 8}, trained<Linear>(Shape{9}, 8)},
      {"LinearOnImages", polynomial, {4, 2, 3, 2}, {4, 8}, trained<Linear>(Shape{2, 3, 2}, 8)},
      {"Conv2d", polynomial, {2, 5, 4, 2}, {2, 3, 2, 8}, trained<Conv2d>(Conv2dOptions{2, 8, 3})},
      {"Conv2dPadded",
       polynomial,
       {2, 3, 4, 2},
       {2, 3, 4, 8},
       trained<Conv2d>(Conv2dOptions{2, 8, 3, 1, 1})},
      {"Conv2dStridedPadded",
       polynomial,
       {2, 6, 5, 2},
       {2, 3, 3, 3},
       trained<Conv2d>(Conv2dOptions{2, 3, 3, 2, 1, false})},
      {"Conv2dSkippingPixels",
       polynomial,
       {2, 4, 5, 3},
       {2, 2, 3, 8},
       trained<Conv2d>(Conv2dOptions{3, 8, 1, 2})},
      {"MaxPool", kinked, {2, 4, 4, 3}, {2, 2, 2, 3}, fixed<MaxPool>("layer", 2)},
      // No window covers the last row of either's input.
      {"MaxPoolUneven", kinked, {2, 5, 4, 3}, {2, 2, 2, 3}, fixed<MaxPool>("layer", 2)},
      {"AveragePool", polynomial, {2, 7, 6, 3}, {2, 2, 2, 3}, fixed<AveragePool>("layer", 3)},
      {"BatchNorm", smooth, {3, 2, 2, 8}, {3, 2, 2, 8}, trained<BatchNorm>(8)},
      {"BatchNormEvaluating",
       polynomial,
       {3, 2, 2, 8},
       {3, 2, 2, 8},
       trained<BatchNorm>(8),
       Purpose::evaluation},
      {"Relu", kinked, {10, 12}, {10, 12}, activation(activations::relu())},
      {"Sigmoid", smooth, {6, 8}, {6, 8}, activation(activations::sigmoid())},
      {"Tanh", smooth, {6, 8}, {6, 8}, activation(activations::tanh())},
      {"Product", polynomial, {6, 8}, {6, 8}, branches<Product>(true)},
      {"Residual", polynomial, {6, 8}, {6, 8}, branches<Residual>(false)},
      {"ResidualProjecting", polynomial, {6, 8}, {6, 8}, branches<Residual>(true)},
      {"Embedding", lookup, {4, 3}, {4, 3, 6}, trained<Embedding>(words, 6)},
      {"Lstm", smooth, {4, 3, 5}, {4, 3, 6}, trained<Lstm>(5, 6)},
      {"LstmOneStep", smooth, {1, 3, 5}, {1, 3, 6}, trained<Lstm>(5, 6)},
      {"LstmOneSequence", smooth, {3, 1, 5}, {3, 1, 6}, trained<Lstm>(5, 6)},
      {"CrossEntropy",
       smooth,
       {6, 5},
       {},
       fixed<LossLayer<CrossEntropy>>(std::vector<double>{0, 4, -1, 2, 2, 1}, Shape{6, 1},
                                      Contents::indices, 5.0)},
      {"SquaredLoss",
       polynomial,
       {6, 2},
       {},
       fixed<LossLayer<SquaredLoss>>(Parameters(2).uniform(12, -2, 2), Shape{6, 2}, Contents::data,
                                     6.0)},
  };
  return all;
}

const Specimen& specimen(std::string_view name) {
  const auto found = std::ranges::find(specimens(), name, &Specimen::name);
  return specimens().at(static_cast<std::size_t>(found - specimens().begin()));
}

Probe::Probe(const Specimen& specimen, bool first_layer)
    : specimen_(specimen), input_moves_(!first_layer && specimen.nature != Nature::lookup) {
  parameters_.add("dx", specimen.input, std::vector<double>(specimen.input.size()));
  parameters_.add("y", specimen.output, std::vector<double>(specimen.output.size()));
  specimen.add_to(layer_, parameters_);
}

Point Probe::center() const {
  Parameters draws(3);
  Point point;
  for (const Parameter& parameter : parameters_.list()) {
    const double spread = point.size() <= dy ? 2 : 0.25;
    auto& values = point.emplace_back(draws.uniform(parameter.initial.size(), -spread, spread));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += parameter.initial[i];
  }
  if (specimen_.output == Shape{}) point[dy] = {1};
  const auto order = random_permutation(point[x].size(), RandomStream(4));
  for (std::size_t i = 0; i < order.size(); ++i) {
    const double rank = static_cast<double>(order[i]) - static_cast<double>(order.size()) / 2;
    if (specimen_.nature == Nature::kinked) point[x][i] = static_cast<float>(0.3 * (rank + 0.5));
    // Words repeat, and the last of the table is never used.
    if (specimen_.nature == Nature::lookup)
      point[x][i] = static_cast<double>(order[i] % (words - 1));
  }
  return point;
}

Point Probe::change(double size) {
  Parameters draws(5);
  Point point;
  for (const Parameter& parameter : parameters_.list()) {
    for (double& value : point.emplace_back(draws.uniform(parameter.initial.size(), -1, 1))) {
      value *= size;
    }
  }
  if (specimen_.output == Shape{}) {
    // Uphill, or the terms of a loss's one number could cancel and leave no scale for its error.
    const std::vector<double> slope = plain(center())[x];
    for (std::size_t i = 0; i < slope.size(); ++i)
      point[x][i] = std::copysign(point[x][i], slope[i]);
    point[dy] = {0};
  }
  if (!input_moves_) std::ranges::fill(point[x], 0);
  return point;
}

Point Probe::rounded(const Point& point, const Precision& precision) {
  return download(engine_, upload(engine_, point, precision));
}

Probe::Tensors Probe::upload(Engine& engine, const Point& point, const Precision& precision) const {
  Tensors tensors;
  for (std::size_t i = 0; i < point.size(); ++i) {
    tensors.push_back(
        engine.from_values(point[i], parameters_.list()[i].shape, precision, Contents::values, {}));
  }
  return tensors;
}

Probe::Tensors Probe::buffers(Engine& engine, const Precision& precision) const {
  Parameters draws(6);
  Tensors tensors;
  for (const Parameter& buffer : parameters_.buffers()) {
    tensors.push_back(engine.from_values(draws.uniform(buffer.shape.size(), 0.25, 1), buffer.shape,
                                         precision, Contents::values, {}));
  }
  return tensors;
}

Probe::Tensors Probe::run(Pass& pass, const Point& at) {
  static const Kernel copy([](auto v) { return v; });
  const auto examples = [&] {
    const Engine::Check unchecked(pass.engine(), nullptr);
    const bool ids = specimen_.nature == Nature::lookup;
    return pass.engine().from_values(at[x], specimen_.input, {},
                                     ids ? Contents::indices : Contents::data);
  };
  // The copies make an activation and a gradient of what the pass holds as parameters.
  const Value input = input_moves_ ? pass.map(copy, {pass.parameter({x})}) : pass.input(examples());
  pass.add_gradient({dy}, layer_.forward(pass, input));
  pass.enter("probe", Role::gradient);
  const Value dx = layer_.backward(pass, pass.map(copy, {pass.parameter({dy})}));
  pass.add_gradient({x}, input_moves_ ? dx : Value());
  return {pass.gradients().begin(), pass.gradients().end()};
}

Probe::Tensors Probe::run_plain(Engine& engine, const Tensors& tensors, const Point& at) {
  const Tensors statistics = buffers(engine, fp64);
  Pass pass(engine);
  pass.begin(Pass::Kind::plain, PrecisionPolicy::uniform(fp64),
             {.parameters = tensors, .buffers = statistics, .purpose = specimen_.purpose},
             RandomStream());
  return run(pass, at);
}

Point Probe::plain(const Point& at) {
  return download(engine_, run_plain(engine_, upload(engine_, at, fp64), at));
}

Point Probe::delta(const Point& at, const Point& by, const PrecisionPolicy& policy) {
  const Precision working = policy[Role::weight];
  const Tensors centers = upload(engine_, at, {policy.center});
  const Tensors copies = upload(engine_, at, working);
  const Tensors deltas = upload(engine_, by, working);
  const Tensors statistics = buffers(engine_, {policy.center});
  const Tensors statistic_copies = buffers(engine_, working);
  Tensors statistic_deltas;
  for (const Tensor& t : statistics) statistic_deltas.push_back(engine_.zeros(t.shape(), working));

  Pass pass(engine_);
  CenterRecord record;
  pass.begin(Pass::Kind::center, policy,
             {centers, copies, statistics, statistic_copies, specimen_.purpose}, RandomStream(7),
             &record);
  run(pass, at);
  const Engine::Check check(engine_, &policy);
  pass.begin(Pass::Kind::delta, policy,
             {deltas, copies, statistic_deltas, statistic_copies, specimen_.purpose},
             RandomStream(8), &record);
  return download(engine_, run(pass, at));
}

Point Probe::true_delta(const Point& at, const Point& by) {
  static const Program program = Program::trace([](auto a, auto s, auto b) { return a + s * b; });
  Engine exact(make_exact_backend(1));
  const auto combine = [&](const Tensors& a, double sign, const Tensors& b) {
    Tensors sums;
    for (std::size_t i = 0; i < a.size(); ++i) {
      sums.push_back(exact.empty(a[i].shape(), fp64));
      exact.map(program, {a[i], sign, b[i]}, {sums[i]}, {});
    }
    return sums;
  };
  const Tensors before = upload(exact, at, fp64);
  const Tensors after = combine(before, 1, upload(exact, by, fp64));
  return download(exact, combine(run_plain(exact, after, at), -1, run_plain(exact, before, at)));
}

double relative_error(const std::vector<double>& a, const std::vector<double>& b) {
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    error += (a.at(i) - b.at(i)) * (a[i] - b[i]);
    size += b[i] * b[i];
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

}  // namespace halp::test
