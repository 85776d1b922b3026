// Every operation of a graph, as a layer for a Probe.
#include <algorithm>
#include <limits>

#include "halp/nn/graph_layer.hpp"
#include "nn/probe.hpp"

namespace halp::test {
namespace {

using namespace graph;
using Weights = const std::vector<Node>&;

/// A function of the input and of weights with these dimensions. Its output is flattened.
Specimen of(const std::string& name, Nature nature, const Shape& input,
            const std::vector<Dims>& shapes, const std::function<Node(const Node&, Weights)>& f) {
  const Input kind = nature == Nature::lookup ? Input::indices : Input::activations;
  const auto builder = [=](Parameters& parameters) {
    std::vector<Weight> weights;
    weights.reserve(shapes.size());
    for (const Dims& dims : shapes) {
      weights.push_back(add_weight(parameters, "w" + std::to_string(weights.size()), dims,
                                   parameters.uniform(size_of(dims), -0.5, 0.5)));
    }
    return [=](Graph& graph, const Node& x) {
      std::vector<Node> nodes(weights.size());
      std::ranges::transform(weights, nodes.begin(), std::bind_front(&Graph::weight, &graph));
      const Node y = f(x, nodes);
      return reshape(y, {y.size()});
    };
  };
  Parameters unused(1);
  Graph graph;
  const std::size_t outputs = builder(unused)(graph, graph.input(dims_of(input), kind)).size();
  return {"Graph" + name, nature, input, {outputs}, [=](Sequential& to, Parameters& parameters) {
            to.add<GraphLayer>(input, kind, builder(parameters));
          }};
}

Specimen of(const std::string& name, Nature nature, const Shape& input,
            const std::function<Node(const Node&)>& f) {
  return of(name, nature, input, {}, [f](const Node& x, Weights) { return f(x); });
}

Specimen unary(const std::string& name, Nature nature, const std::function<Node(const Node&)>& f) {
  return of(name, nature, {6, 8}, f);
}

Node left(const Node& x) { return slice(x, 1, 0, 4); }
Node right(const Node& x) { return slice(x, 1, 4, 4); }
Node positive(const Node& x) { return x + 3; }

/// -infinity above the diagonal.
Node causal(Graph& graph, std::size_t side) {
  std::vector<double> mask(side * side);
  for (std::size_t i = 0; i < mask.size(); ++i) {
    mask[i] = i % side > i / side ? -std::numeric_limits<double>::infinity() : 0;
  }
  return graph.constant({side, side}, mask);
}

Node recurrence(const Node& x, Weights w) {
  std::vector<Node> states{tanh(slice(x, 0, 0, 1))};
  for (std::size_t t = 1; t < x.dims()[0]; ++t) {
    const Node gate = sigmoid(slice(x, 0, t, 1) + matmul(states.back(), w[0]));
    states.push_back(gate * states.back() + (1 - gate));
  }
  return concatenate(states, 0);
}

}  // namespace

std::vector<Specimen> graph_specimens() {
  using enum Nature;
  using N = const Node&;
  const Window padded{.size = 3, .stride = 2, .before = 1, .after = 1};
  const Window uneven{.size = 2, .stride = 2, .before = 1, .dilation = 2, .ceil = true};
  return {
      unary("Divide", smooth, [](N x) { return -left(x) / positive(right(x)); }),
      unary("Sqrt", smooth, [](N x) { return sqrt(positive(x)); }),
      unary("Exp", smooth, graph::exp),
      unary("Expm1", smooth, graph::expm1),
      unary("Log", smooth, [](N x) { return log(positive(x)); }),
      unary("Log1p", smooth, [](N x) { return log1p(positive(x)); }),
      unary("Tanh", smooth, graph::tanh),
      unary("Sigmoid", smooth, graph::sigmoid),
      unary("Softplus", smooth, softplus),
      unary("Erf", smooth, graph::erf),
      unary("Erfc", smooth, graph::erfc),
      unary("Silu", smooth, silu),
      unary("Gelu", smooth, gelu),
      unary("GeluTanh", smooth, gelu_tanh),
      unary("Powers", smooth,
            [](N x) { return pow(x, 3) + pow(positive(x), -1.5) + pow(positive(x), 0.3); }),
      unary("Relu", kinked, relu),
      unary("Abs", kinked, graph::abs),
      unary("Max", kinked, [](N x) { return max(left(x), right(x)); }),
      unary("Min", kinked, [](N x) { return min(left(x), right(x)); }),
      unary("Select", kinked, [](N x) { return select(x >= 0, x, 0.25 * x); }),
      unary("Stored", polynomial, [](N x) { return stored(x * x) - x; }),
      unary("Dropout", polynomial, [](N x) { return dropout(x, 0.25); }),
      of("Broadcast", polynomial, {3, 4, 5, 6}, {{6}, {4, 1, 6}, {3, 1, 5, 1}},
         [](N x, Weights w) { return x * w[0] - x * w[1] + w[2]; }),
      of("BroadcastTo", polynomial, {4, 1, 5},
         [](N x) {
           return broadcast_to(x, {2, 4, 3, 5});
         }),

      unary("Softmax", smooth, graph::softmax),
      of("MaskedSoftmax", smooth, {3, 6, 6},
         [](N x) {
           return softmax(reshape(x + causal(x.graph(), 6), {18, 6}));
         }),
      of("LogSumExp", smooth, {12, 5}, graph::log_sum_exp),
      of("LayerNorm", smooth, {2, 4, 16}, {{16}, {16}},
         [](N x, Weights w) { return layer_norm(x, 1e-5) * w[0] + w[1]; }),
      of("RmsNorm", smooth, {6, 16}, [](N x) { return rms_norm(x, 1e-5); }),
      of("BatchNorm", smooth, {3, 2, 2, 8}, [](N x) { return batch_norm(x, 1e-5, {}); }),

      of("SumOfRows", polynomial, {3, 4, 5}, [](N x) { return sum(x, {2}); }),
      of("SumOfColumns", polynomial, {3, 4, 9},
         [](N x) {
           return sum(x * x, {0, 1});
         }),
      of("MeanOfInnerAxes", polynomial, {3, 4, 5, 2},
         [](N x) {
           return mean(x, {1, 3});
         }),
      of("MaxOver", kinked, {3, 5, 4}, [](N x) { return max_over(x, 1); }),

      of("Permute", polynomial, {2, 3, 4, 5},
         [](N x) {
           return permute(x, {2, 0, 3, 1});
         }),
      of("OverlappingSlices", polynomial, {4, 9, 2},
         [](N x) {
           return slice(x, 1, 1, 4) * slice(x, 1, 3, 4) + slice(slice(x, 0, 2, 1), 1, 5, 4);
         }),
      of("Take", polynomial, {3, 5, 2},
         [](N x) {
           return take(x, 1, {4, 0, 0, 2});
         }),
      of("Concatenate", polynomial, {3, 5, 2}, {{3, 2, 2}},
         [](N x, Weights w) {
           return concatenate({x, w[0], x}, 1);
         }),
      of("TiedEmbedding", lookup, {4, 3}, {{5, 6}},
         [](N x, Weights w) { return matmul(embedding(w[0], transpose(x)), transpose(w[0])); }),

      of("Linear", polynomial, {2, 3, 9}, {{8, 9}, {8}},
         [](N x, Weights w) { return matmul(x, transpose(w[0])) + w[1]; }),
      of("BatchedProducts", polynomial, {2, 3, 4, 5}, [](N x) { return matmul(x, transpose(x)); }),
      of("BroadcastProducts", polynomial, {2, 1, 5, 4}, {{3, 5, 6}, {6}},
         [](N x, Weights w) { return matmul(matmul(transpose(x), w[0]), w[1]); }),
      of("Convolution", polynomial, {2, 5, 4, 2}, {{8, 2, 3, 3}, {8}},
         [=](N x, Weights w) {
           return convolve(x, permute(w[0], {2, 3, 1, 0}), {padded, padded}, 1, w[1]);
         }),
      of("GroupedConvolution", polynomial, {2, 5, 6, 4}, {{3, 2, 2, 6}, {6}},
         [=](N x, Weights w) {
           return convolve(x, w[0], {padded, uneven}, 2, w[1]);
         }),
      of("MaxPool", kinked, {2, 4, 4, 3},
         [](N x) {
           return max_pool(x, {{2, 2}, {2, 2}});
         }),
      of("OverlappingMaxPool", kinked, {2, 5, 4, 2},
         [=](N x) {
           return max_pool(x, {padded, padded});
         }),
      of("AveragePool", polynomial, {2, 5, 6, 3},
         [=](N x) {
           return average_pool(x, {padded, uneven}, false);
         }),
      of("Recurrence", smooth, {4, 3, 6}, {{6, 6}}, recurrence),
  };
}

}  // namespace halp::test
