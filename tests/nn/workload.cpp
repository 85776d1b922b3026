#include "nn/workload.hpp"

#include <algorithm>

#include "halp/nn/activation.hpp"
#include "halp/nn/batch_norm.hpp"
#include "halp/nn/branches.hpp"
#include "halp/nn/conv2d.hpp"
#include "halp/nn/graph_layer.hpp"
#include "halp/nn/linear.hpp"
#include "halp/nn/packing.hpp"
#include "halp/nn/pooling.hpp"
#include "halp/numerics/normal.hpp"

namespace halp::test {
namespace {

constexpr std::size_t outputs = 10;
constexpr std::size_t vocabulary = 9;
constexpr std::size_t context = 12;

Shape example_of(std::string_view name) {
  if (name == "lenet_mnist" || name == "resnet_tuned") return {28, 28, 1};
  if (name.starts_with("transformer")) return {context};
  if (name == "lenet" || name == "resnet") return {32, 32, 3};
  return name == "blocks" || name == "graph" ? Shape{24, 24, 3} : Shape{50};
}

Model make_blocks() {
  Parameters parameters(1);
  const auto add = [&](Sequential& to, const std::string& name, const Conv2dOptions& options) {
    to.add<Conv2d>(name, parameters, options);
    to.add<BatchNorm>(name + ".bn", parameters, options.outputs);
  };
  Sequential network;
  Sequential body;
  Sequential shortcut;
  add(network, "stem", {3, 16, 3, 1, 1, false});
  network.add<Activation>("stem.relu", activations::relu());
  add(body, "body", {16, 32, 3, 2, 1, false});
  add(shortcut, "shortcut", {16, 32, 1, 2, 0, false});
  network.add<Residual>("add", std::move(body), std::move(shortcut));
  network.add<Activation>("relu", activations::relu());
  network.add<AveragePool>("pool", 4);
  network.add<Linear>("linear", parameters, Shape{3, 3, 32}, outputs);
  return {std::move(parameters), std::move(network), std::make_unique<CrossEntropy>()};
}

/// It has running statistics, a frozen weight and a weight that nothing uses.
Model make_graph() {
  using namespace graph;
  Parameters parameters(1);
  const auto add = [&](const std::string& name, const Dims& dims, double low, double high,
                       bool trained = true) {
    return add_weight(parameters, name, dims, parameters.uniform(size_of(dims), low, high),
                      trained);
  };
  const Weight stem = add("stem.weight", {8, 3, 3, 3}, -0.2, 0.2);
  const RunningStatistics running{add("norm.running_mean", {8}, -0.1, 0.1, false),
                                  add("norm.running_var", {8}, 0.9, 1.1, false)};
  const Weight depthwise = add("depthwise.weight", {3, 3, 1, 8}, -0.3, 0.3);
  const Weight frozen = add("frozen.weight", {16, 8}, -0.3, 0.3, false);
  const Weight head = add("head.weight", {16, outputs}, -0.3, 0.3);
  const Weight unused = add("unused", {2}, -1, 1);
  const auto build = [=](Graph& g, const Node& images) {
    const Window same{3, 1, 1, 1};
    const Window halving{3, 2, 1, 1};
    g.weight(unused);
    g.enter("stem");
    Node x = convolve(images, permute(g.weight(stem), {2, 3, 1, 0}), {halving, halving});
    g.enter("norm");
    x = max_pool(gelu(batch_norm(x, 1e-5, running)), {halving, halving});
    g.enter("depthwise");
    x = mean(x + silu(convolve(x, g.weight(depthwise), {same, same}, 8)), {1, 2});
    g.enter("frozen");
    x = matmul(x, transpose(g.weight(frozen)));
    g.enter("head");
    return matmul(x, g.weight(head));
  };
  Sequential network;
  network.add<GraphLayer>(Shape{7, 24, 24, 3}, Input::examples, build);
  return {std::move(parameters), std::move(network), std::make_unique<CrossEntropy>()};
}

Model make_model(std::string_view name, PrecisionPolicy policy) {
  if (name == "blocks") return make_blocks();
  if (name == "graph") return make_graph();
  ModelOptions options{
      .example = example_of(name), .outputs = outputs, .seed = 1, .vocabulary = vocabulary};
  options.transformer = {16, 2, 2, name == "transformer_dropout" ? 0.25 : 0};
  policy.rounding = Rounding::near;
  if (name == "resnet_tuned") options.fine_tune = policy;
  return find_model(name.substr(0, name.find('_'))).make(options);
}

/// Sentences of these lengths. The padding is a word that they use too, so only its tag masks it.
Batch sentences(Engine& engine, const std::vector<std::size_t>& lengths, RandomStream random) {
  const Shape shape{std::ranges::max(lengths), lengths.size()};
  std::vector<double> words(shape.size(), 0);
  std::vector<double> tags(shape.size(), -1);
  double count = 0;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (i / lengths.size() >= lengths[i % lengths.size()]) continue;
    words[i] = i == 0 ? 0 : static_cast<double>(random.bits(2 * i) % vocabulary);
    tags[i] = static_cast<double>(random.bits(2 * i + 1) % outputs);
    ++count;
  }
  return {engine.from_values(words, shape, {}, Contents::indices),
          engine.from_values(tags, {shape.size(), 1}, {}, Contents::indices), count};
}

Batch passages(Engine& engine, std::size_t count, RandomStream random) {
  std::vector<double> ids(count * context + 1);
  for (std::size_t i = 0; i < ids.size(); ++i)
    ids[i] = static_cast<double>(random.bits(i) % vocabulary);
  const std::size_t size = count * context;
  return {engine.from_values(std::span(ids).first(size), {count, context}, {}, Contents::indices),
          engine.from_values(std::span(ids).last(size), {size, 1}, {}, Contents::indices),
          static_cast<double>(size)};
}

Batch examples(Engine& engine, std::string_view name, std::size_t count, RandomStream random) {
  if (name.starts_with("transformer")) return passages(engine, count, random);
  const auto normal = [&](const Shape& shape, std::uint64_t stream) {
    return engine.from_values(random_normal(shape.size(), random.fork(stream)), shape, {},
                              Contents::data);
  };
  const Shape one = example_of(name);
  std::vector<double> labels(count);
  for (std::size_t i = 0; i < count; ++i) labels[i] = static_cast<double>(random.bits(i) % outputs);
  return {normal(one.rank() == 3 ? Shape{count, one[0], one[1], one[2]} : Shape{count, one[0]}, 0),
          name == "linreg" ? normal({count, outputs}, 1)
                           : engine.from_values(labels, {count, 1}, {}, Contents::indices),
          static_cast<double>(count)};
}

}  // namespace

Workload::Workload(std::string_view name, const PrecisionPolicy& policy,
                   std::unique_ptr<Backend> backend)
    : engine(std::move(backend)), model(make_model(name, policy)) {
  // Batches differ in size, so that their weights in a full gradient matter.
  const std::array<std::vector<std::size_t>, 3> lengths{
      {{5, 2, 3, 9, 9, 1, 7, 4, 8, 6, 2, 5}, {1, 4}, {3, 6}}};
  const auto counts = name.starts_with("resnet") ? std::array<std::size_t, 3>{2, 1, 1}
                                                 : std::array<std::size_t, 3>{7, 4, 3};
  for (std::size_t i = 0; i < 3; ++i) {
    batches.push_back(name.starts_with("lstm")
                          ? sentences(engine, lengths.at(i), RandomStream(i))
                          : examples(engine, name, counts.at(i), RandomStream(i)));
    if (name == "lstm_packed") batches[i] = pack_sequences(engine, batches[i]);
  }
}

Summary Workload::train(const SolverOptions& options, Observer& observer) {
  const std::span all(batches);
  return halp::train({engine, model, all.first(2), all.last(1)}, options, std::array{&observer});
}

SolverOptions ten_steps(const std::string& solver, const PrecisionPolicy& policy) {
  return {.solver = solver,
          .precision = policy,
          .epochs = 5,
          .learning_rate = 0.002,
          .momentum = 0.9,
          .weight_decay = 0.05,
          .period = 5};
}

}  // namespace halp::test
