// A small GPT, written as a graph.
#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "architectures.hpp"
#include "halp/emu/error.hpp"
#include "halp/nn/graph_layer.hpp"

namespace halp {
namespace {

using graph::add_weight;
using graph::Dims;
using graph::Graph;
using graph::Node;
using graph::Weight;

/// GPT-2's standard deviation for initial weights.
constexpr double deviation = 0.02;

Weight normal(Parameters& parameters, const std::string& layer, const Dims& dims,
              double spread = deviation) {
  std::vector<double> values = parameters.normal(graph::size_of(dims));
  for (double& x : values) x = static_cast<float>(x * spread);
  return add_weight(parameters, layer + ".weight", dims, std::move(values));
}

struct Dense {
  Dense(Parameters& parameters, std::string layer, std::size_t inputs, std::size_t outputs,
        double spread = deviation)
      : name(std::move(layer)), weight(normal(parameters, name, {outputs, inputs}, spread)) {}

  Node operator()(const Node& x) const {
    x.graph().enter(name);
    return matmul(x, transpose(x.graph().weight(weight)));
  }

  std::string name;
  Weight weight;
};

struct Norm {
  Norm(Parameters& parameters, std::string layer, std::size_t width)
      : name(std::move(layer)),
        weight(add_weight(parameters, name + ".weight", {width}, std::vector(width, 1.0))) {}

  Node operator()(const Node& x) const {
    x.graph().enter(name);
    return layer_norm(x, 1e-5) * x.graph().weight(weight);
  }

  std::string name;
  Weight weight;
};

/// What is added to the scores so that no place attends to a later one.
Node causal_mask(Graph& graph, std::size_t length) {
  std::vector<double> mask(length * length);
  for (std::size_t i = 0; i < mask.size(); ++i) {
    if (i % length > i / length) mask[i] = -std::numeric_limits<double>::infinity();
  }
  return graph.constant({length, length}, std::move(mask));
}

class Block {
 public:
  Block(Parameters& parameters, const std::string& name, const TransformerOptions& options)
      : name_(name),
        options_(options),
        norm1_(parameters, name + ".norm1", options.width),
        query_(parameters, name + ".attention.query", options.width, options.width),
        key_(parameters, name + ".attention.key", options.width, options.width),
        value_(parameters, name + ".attention.value", options.width, options.width),
        output_(parameters, name + ".attention.output", options.width, options.width,
                last_spread()),
        norm2_(parameters, name + ".norm2", options.width),
        fc1_(parameters, name + ".mlp.fc1", options.width, 4 * options.width),
        fc2_(parameters, name + ".mlp.fc2", 4 * options.width, options.width, last_spread()) {}

  Node operator()(const Node& x, const Node& mask) const {
    const Node attended = add(x, output_(attend(norm1_(x), mask)), ".add1");
    const Node hidden = fc1_(norm2_(attended));
    x.graph().enter(name_ + ".mlp.gelu");
    return add(attended, fc2_(gelu_tanh(hidden)), ".add2");
  }

 private:
  /// The branches' last layers start smaller, so that their sum does not grow with the depth.
  double last_spread() const { return deviation / std::sqrt(2 * options_.depth); }

  // softmax(Q·Kᵀ/√d + mask)·V, for each head.
  Node attend(const Node& x, const Node& mask) const {
    const std::size_t d = options_.width / options_.heads;
    const auto by_heads = [&](const Node& y) {
      return permute(reshape(y, {x.dims()[0], x.dims()[1], options_.heads, d}), {0, 2, 1, 3});
    };
    const Node q = by_heads(query_(x));
    const Node k = by_heads(key_(x));
    const Node v = by_heads(value_(x));
    x.graph().enter(name_ + ".attention.scores");
    const Node scores = matmul(q, transpose(k));
    x.graph().enter(name_ + ".attention.softmax");
    const Node shares = softmax(scores * (1 / std::sqrt(d)) + mask);
    x.graph().enter(name_ + ".attention.mix");
    return reshape(permute(matmul(shares, v), {0, 2, 1, 3}), x.dims());
  }

  Node add(const Node& x, const Node& branch, const char* suffix) const {
    x.graph().enter(name_ + suffix);
    return x + dropout(branch, options_.dropout);
  }

  std::string name_;
  TransformerOptions options_;
  Norm norm1_;
  Dense query_, key_, value_, output_;
  Norm norm2_;
  Dense fc1_, fc2_;
};

}  // namespace

Model make_transformer(const ModelOptions& options) {
  const TransformerOptions& size = options.transformer;
  if (options.vocabulary == 0) {
    throw InputError("the model does not fit the data: transformer takes text");
  }
  if (size.heads == 0 || size.width % size.heads != 0) {
    throw InputError(fmt::format("a transformer of width {} cannot have {} heads of equal size",
                                 size.width, size.heads));
  }
  const std::size_t context = options.example.size();
  Parameters parameters(options.seed);
  const Weight tokens = normal(parameters, "embedding", {options.vocabulary, size.width});
  const Weight places = normal(parameters, "position", {context, size.width});
  std::vector<Block> blocks;
  for (std::size_t i = 1; i <= size.depth; ++i) {
    blocks.emplace_back(parameters, fmt::format("block{}", i), size);
  }
  const Norm norm(parameters, "norm", size.width);

  const auto build = [=](Graph& graph, const Node& ids) {
    const std::size_t length = ids.dims().back();
    graph.enter("embedding");
    Node x = embedding(graph.weight(tokens), ids);
    graph.enter("position");
    x = dropout(x + slice(graph.weight(places), 0, 0, length), size.dropout);
    const Node mask = causal_mask(graph, length);
    for (const Block& block : blocks) x = block(x, mask);
    x = norm(x);
    graph.enter("head");  // It shares the embedding's weights.
    return matmul(x, transpose(graph.weight(tokens)));
  };
  Sequential network;
  network.add<graph::GraphLayer>(Shape{2, context}, graph::Input::indices, build);
  return {std::move(parameters), std::move(network), std::make_unique<CrossEntropy>()};
}

}  // namespace halp
