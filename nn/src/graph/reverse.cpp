// Reverse mode: each operation, from the last to the first, adds to its operands' gradients.
#include "graph/operation.hpp"

namespace halp::graph {
namespace {

/// g, summed over the axes along which a value of these dimensions was broadcast to it.
Node sum_to(const Node& g, const Dims& dims) {
  const Dims own = aligned(dims, g.rank());
  Dims axes = first_axes(g.rank());
  std::erase_if(axes, [&](std::size_t axis) { return own[axis] != 1; });
  return reshape(sum(g, axes), dims);
}

/// Hands a weight's gradient to the Pass. No value stands for zero.
void deliver(const Node& weight, const Node& gradient) {
  weight.graph().add({.kind = Operation::Kind::effect,
                      .operands = gradient ? Nodes{gradient} : Nodes{},
                      .run = [slot = weight->slot](Pass& pass, Values x) {
                        pass.add_gradient(slot, x.empty() ? Value() : x[0]);
                        return Results();
                      }});
}

}  // namespace

void Gradients::add(const Node& x, const Node& g) {
  if (!g || !x->trained) return;
  Node& sum = sums_[x.id()];
  sum = sum ? sum + sum_to(g, x.dims()) : sum_to(g, x.dims());
}

void Gradients::add_slice(const Node& x, std::size_t axis, std::size_t first, const Node& g) {
  slices_[x.id()].insert({{axis, first}, g});
}

Node Gradients::finish(const Node& x) {
  // Each round joins slices that do not overlap, with zeros between them.
  for (auto& slices = slices_[x.id()]; !slices.empty();) {
    const std::size_t axis = slices.begin()->first.first;
    Nodes parts;
    std::size_t end = 0;
    const auto fill_up_to = [&](std::size_t start) {
      if (start > end) parts.push_back(filled(x.graph(), with(x.dims(), axis, start - end), 0));
    };
    for (auto next = slices.begin(); next != slices.end() && next->first.first == axis;
         next = slices.lower_bound({axis, end})) {
      fill_up_to(next->first.second);
      parts.push_back(next->second);
      end = next->first.second + next->second.dims()[axis];
      slices.erase(next);
    }
    fill_up_to(x.dims()[axis]);
    add(x, concatenate(parts, axis));
  }
  return sums_[x.id()];
}

Backward differentiate(const Node& output) {
  Graph& graph = output.graph();
  const std::size_t forward = graph.size();
  for (std::size_t id = 0; id < forward; ++id) {
    if (graph[id]->role == Role::gradient) refuse("a graph can be differentiated only once");
  }
  Backward ends;
  Gradients gradients;
  graph.enter(std::string(loss_layer), Role::gradient);
  if (output->kind == Operation::Kind::total) {
    gradients.add(output, filled(graph, {}, 1));
  } else if (output->trained) {
    ends.dy = graph.input(output.dims(), Input::activations);
    gradients.add(output, ends.dy);
  }
  for (std::size_t id = forward; id-- > 0;) {
    const Node y = graph[id];
    if (!y->trained) continue;
    graph.enter(y->layer, Role::gradient);
    const Node dy = gradients.finish(y);
    if (y->kind == Operation::Kind::weight) {
      deliver(y, dy);
    } else if (y->kind == Operation::Kind::input) {
      ends.dx = dy;
    } else if (dy) {
      y->derivative(y, dy, gradients);
    }
  }
  return ends;
}

}  // namespace halp::graph
