#include "halp/nn/graph_layer.hpp"

namespace halp::graph {

GraphLayer::GraphLayer(const Shape& batch, Input kind, Builder build)
    : Layer("model"), build_(std::move(build)) {
  variant(batch, kind, true);
}

std::size_t GraphLayer::variant(const Shape& batch, Input kind, bool training) {
  for (std::size_t i = 0; i < variants_.size(); ++i) {
    const Variant& made = variants_[i];
    if (made.batch == batch && made.kind == kind && made.training == training) return i;
  }
  const DefaultFloatEnvironment environment;
  Graph graph(training);
  const Node x = graph.input(dims_of(batch), kind);
  variants_.push_back({batch, kind, training, Executable(build_(graph, x))});
  return variants_.size() - 1;
}

void GraphLayer::list_names(std::vector<std::string>& names) const {
  const std::vector<std::string>& own = variants_[0].executable.layer_names();
  names.insert(names.end(), own.begin(), own.end());
}

Value GraphLayer::output(Pass& pass, const Value& x) {
  Input kind = x.moves() ? Input::activations : Input::examples;
  if (variants_[0].kind == Input::indices) kind = Input::indices;
  current_ = variant(x.shape(), kind, pass.purpose() != Purpose::evaluation);
  return variants_[current_].executable.forward(pass, {&x, 1});
}

Value GraphLayer::input_gradient(Pass& pass, const Value& dy) {
  return variants_[current_].executable.backward(pass, dy);
}

}  // namespace halp::graph
