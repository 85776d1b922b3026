/// \file
/// Running a Graph, forward and back: by itself, or as a layer of a model.
#pragma once

#include <functional>

#include "halp/nn/graph_ops.hpp"
#include "halp/nn/layer.hpp"

namespace halp::graph {

/// A graph with its backward pass, fused and put in order. A run allocates nothing once it has been
/// through each kind of pass, and lets go of each value after its last use.
class Executable {
 public:
  /// Differentiates `output`, which adds to its graph. The graph is not needed afterwards.
  explicit Executable(const Node& output);
  Executable(Executable&&) noexcept;  ///< It may be moved, but not during a pass.
  ~Executable();

  /// The output, from a value for each of the graph's inputs in turn.
  Value forward(Pass& pass, std::span<const Value> inputs);
  /// From the loss's gradient at the output of the last forward(), adds to the weights' gradients.
  /// If the output is a total(), it is the loss, and `dy` is not used. Returns the gradient of the
  /// first Input::activations, if the output depends on one.
  Value backward(Pass& pass, const Value& dy = {});

  /// The layers that store a value, and the weights that none of those names covers.
  const std::vector<std::string>& layer_names() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Layers that are given by their forward pass alone:
///
///     const Weight w = add_weight(parameters, "fc.weight", {10, 784}, parameters.normal(7840));
///     network.add<GraphLayer>(Shape{100, 784}, Input::examples, [=](Graph& g, const Node& x) {
///       g.enter("fc");
///       return matmul(gelu(x), transpose(g.weight(w)));
///     });
class GraphLayer final : public Layer {
 public:
  /// Adds the forward pass of a batch `x` to a graph, and returns the output.
  using Builder = std::function<Node(Graph& graph, const Node& x)>;

  /// `build` is called for each shape of batch, for training and for evaluation: first, at once,
  /// for training on `batch`.
  GraphLayer(const Shape& batch, Input kind, Builder build);

  void list_names(std::vector<std::string>& names) const override;

 private:
  struct Variant {
    Shape batch;
    Input kind;
    bool training;
    Executable executable;
  };

  Value output(Pass& pass, const Value& x) override;
  Value input_gradient(Pass& pass, const Value& dy) override;
  std::size_t variant(const Shape& batch, Input kind, bool training);

  Builder build_;
  std::vector<Variant> variants_;
  std::size_t current_ = 0;
};

}  // namespace halp::graph
