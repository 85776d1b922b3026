// The element-wise primitives, and those of rows. Each is its value, from which Centered finds the
// delta, and its derivative.
#include <algorithm>
#include <numbers>

#include "graph/operation.hpp"

namespace halp::graph {
namespace {

using Terms = const Function::Terms&;
using enum Function::Kind;

Dims broadcast_dims(const Nodes& operands) {
  Dims dims;
  for (const Node& x : operands) dims = graph::broadcast_dims(dims, x.dims());
  return dims;
}

Function make_function(std::size_t arity, Kernel::Body<Expr> value, Kernel::Body<Centered> delta,
                       Function::Derivative derivative, Function::Kind kind) {
  const Kernel kernel(arity, value, delta);
  std::size_t cost = kernel.plain().instructions().size() - arity;
  std::size_t delta_cost = 0;
  for (const DeltaRule rule : {DeltaRule::stable, DeltaRule::subtract}) {
    const Program& program = kernel.centered((1U << arity) - 1, rule).delta;
    const auto is_work = [](const Program::Instruction& x) { return x.op != Op::input; };
    delta_cost =
        std::max<std::size_t>(delta_cost, std::ranges::count_if(program.instructions(), is_work));
  }
  return {std::move(value), std::move(delta), derivative, kind, cost + delta_cost};
}

/// The Function of a generic lambda, made once.
template <class Value>
const Function& function(Value value, Function::Derivative derivative,
                         Function::Kind kind = plain) {
  const auto body = [value](auto x) { return detail::call(value, x); };
  return made_once(
      [&] { return make_function(detail::arity<Value, Expr>(), body, body, derivative, kind); });
}

/// The permutation that every operand of the result's size has been through, if there is one.
std::optional<Dims> common_permutation(const Nodes& operands, const Dims& dims) {
  std::optional<Dims> axes;
  for (const Node& x : operands) {
    if (x.is_constant() || x.size() != size_of(dims)) continue;
    if (x->axes.size() != dims.size() || (axes && axes != x->axes)) return std::nullopt;
    if (!dims.empty()) axes = x->axes;
  }
  return axes;
}

// f(permute(x)) = permute(f(x)), which lets the permutation go on to meet its inverse.
Node elementwise(Nodes operands, const Function& f) {
  const Dims dims = broadcast_dims(operands);
  const std::optional<Dims> axes = common_permutation(operands, dims);
  if (!axes) return apply(f, std::move(operands), dims);
  for (Node& x : operands) {
    if (x.in_graph()) x = permute(reshape(x, aligned(x.dims(), dims.size())), inverse(*axes));
  }
  return permute(apply(f, operands, broadcast_dims(operands)), *axes);
}

Node by_rows(const Node& x, const Function& f) {
  if (x.rank() == 0) refuse("a single number has no rows");
  return apply(f, {x}, f.kind == of_row ? with(x.dims(), x.rank() - 1, 1) : x.dims());
}

}  // namespace

Dims broadcast_dims(const Dims& a, const Dims& b) {
  Dims dims = aligned(a, b.size());
  const Dims other = aligned(b, a.size());
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 1) dims[i] = other[i];
    if (other[i] != 1 && other[i] != dims[i]) {
      refuse("shapes {} and {} do not broadcast", text_of(a), text_of(b));
    }
  }
  return dims;
}

Node apply(const Function& f, Nodes operands, const Dims& dims) {
  const auto bound = std::ranges::find_if(operands, &Node::in_graph);
  Graph& graph = (bound != operands.end() ? *bound : operands[0]).graph();
  for (Node& x : operands) {
    if (x && !x.in_graph()) x = filled(graph, {}, x.numbers()[0]);
  }
  Operation operation{.kind = Operation::Kind::function,
                      .dims = dims,
                      .operands = std::move(operands),
                      .function = &f};
  if (f.derivative == nullptr) return graph.add(std::move(operation));
  operation.derivative = [](const Node& y, const Node& dy, Gradients& d) {
    const Nodes dx = y->function->derivative({y->operands, y, dy});
    for (std::size_t i = 0; i < dx.size(); ++i) d.add(y->operands[i], dx[i]);
  };
  return graph.add(std::move(operation));
}

// clang-format off
Node operator+(const Node& a, const Node& b) {
  if (const Node fused = biased_product(a, b)) return fused;
  if (const Node fused = biased_product(b, a)) return fused;
  return elementwise({a, b}, function(
      [](auto x, auto y) { return x + y; },
      [](Terms t) { return Nodes{t.dy, t.dy}; }, linear));
}

Node operator-(const Node& a, const Node& b) {
  return elementwise({a, b}, function(
      [](auto x, auto y) { return x - y; },
      [](Terms t) { return Nodes{t.dy, -t.dy}; }, linear));
}

Node operator*(const Node& a, const Node& b) {
  return elementwise({a, b}, function(
      [](auto x, auto y) { return x * y; },
      [](Terms t) { return Nodes{t.dy * t.x[1], t.dy * t.x[0]}; }, linear));
}

Node operator/(const Node& a, const Node& b) {
  return elementwise({a, b}, function(
      [](auto x, auto y) { return x / y; },
      [](Terms t) { return Nodes{t.dy / t.x[1], -(t.dy / t.x[1] * t.y)}; }, linear));
}

Node operator-(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return -v; },
      [](Terms t) { return Nodes{-t.dy}; }));
}

Node operator<(const Node& a, const Node& b) {
  return elementwise({a, b}, function([](auto x, auto y) { return x < y; }, nullptr));
}

Node operator<=(const Node& a, const Node& b) {
  return elementwise({a, b}, function([](auto x, auto y) { return x <= y; }, nullptr));
}

Node operator>(const Node& a, const Node& b) { return b < a; }
Node operator>=(const Node& a, const Node& b) { return b <= a; }

Node equal(const Node& a, const Node& b) {
  return elementwise({a, b}, function([](auto x, auto y) { return equal(x, y); }, nullptr));
}

Node select(const Node& condition, const Node& a, const Node& b) {
  return elementwise({condition, a, b}, function(
      [](auto c, auto x, auto y) { return select(c, x, y); },
      [](Terms t) { return Nodes{{}, select(t.x[0], t.dy, 0), select(t.x[0], 0, t.dy)}; }, linear));
}

Node max(const Node& a, const Node& b) {
  return elementwise({a, b}, function(
      [](auto x, auto y) { return max(x, y); },
      [](Terms t) {
        const Node share = 0.5 * ((t.x[0] > t.x[1]) + (t.x[0] >= t.x[1]));
        return Nodes{t.dy * share, t.dy * (1 - share)};
      }, linear));
}

Node min(const Node& a, const Node& b) {
  return elementwise({a, b}, function(
      [](auto x, auto y) { return min(x, y); },
      [](Terms t) {
        const Node share = 0.5 * ((t.x[0] < t.x[1]) + (t.x[0] <= t.x[1]));
        return Nodes{t.dy * share, t.dy * (1 - share)};
      }, linear));
}

Node relu(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return max(v, 0); },
      [](Terms t) { return Nodes{select(t.x[0] > 0, t.dy, 0)}; }));
}

Node abs(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return abs(v); },
      [](Terms t) { return Nodes{t.dy * ((t.x[0] > 0) - (t.x[0] < 0))}; }));
}

Node sqrt(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return sqrt(v); },
      [](Terms t) { return Nodes{t.dy / (2 * t.y)}; }));
}

Node exp(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return exp(v); },
      [](Terms t) { return Nodes{t.dy * t.y}; }));
}

Node expm1(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return expm1(v); },
      [](Terms t) { return Nodes{t.dy * exp(t.x[0])}; }));
}

Node log(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return log(v); },
      [](Terms t) { return Nodes{t.dy / t.x[0]}; }));
}

Node log1p(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return log1p(v); },
      [](Terms t) { return Nodes{t.dy / (1 + t.x[0])}; }));
}

// σ′(x) = σ(x)·σ(-x), which unlike σ·(1 - σ) does not cancel.
Node sigmoid(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return sigmoid(v); },
      [](Terms t) { return Nodes{t.dy * t.y * sigmoid(-t.x[0])}; }));
}

// Here 1 - σ may cancel, as its error is then small beside σ·dy, the other part of the gradient.
Node gated(const Node& x, const Node& u) {
  return elementwise({x, u}, function(
      [](auto v, auto gate) { return v * sigmoid(gate); },
      [](Terms t) {
        const Node share = sigmoid(t.x[1]);
        const Node dx = t.dy * share;
        return Nodes{dx, dx * t.x[0] * (1 - share)};
      }));
}

// tanh′(x) = 4σ′(2x)
Node tanh(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return tanh(v); },
      [](Terms t) { return Nodes{4 * t.dy * sigmoid(2 * t.x[0]) * sigmoid(-2 * t.x[0])}; }));
}

// log(1 + e^x), in a form that does not overflow.
Node softplus(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return max(v, 0) + log1p(exp(-abs(v))); },
      [](Terms t) { return Nodes{t.dy * sigmoid(t.x[0])}; }));
}

Node erf(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return erf(v); },
      [](Terms t) { return Nodes{2 * std::numbers::inv_sqrtpi * t.dy * exp(-(t.x[0] * t.x[0]))}; }));
}

Node erfc(const Node& x) {
  return elementwise({x}, function(
      [](auto v) { return erfc(v); },
      [](Terms t) { return Nodes{-2 * std::numbers::inv_sqrtpi * t.dy * exp(-(t.x[0] * t.x[0]))}; }));
}

Node broadcast_to(const Node& x, const Dims& dims) {
  if (x.dims() == dims) return x;
  if (broadcast_dims(x.dims(), dims) != dims) {
    refuse("shape {} does not broadcast to {}", text_of(x.dims()), text_of(dims));
  }
  if (x->exact) return expanded(x, dims);
  return apply(function(
      [](auto v) { return v; },
      [](Terms t) { return Nodes{t.dy}; }, linear), {x}, dims);
}

Node detach(const Node& x) {
  return x->trained ? elementwise({x}, function([](auto v) { return v; }, nullptr, linear)) : x;
}

Node row_sum(const Node& x) {
  return by_rows(x, function(
      [](auto v) { return row_sum(v); },
      [](Terms t) { return Nodes{broadcast_to(t.dy, t.x[0].dims())}; }, of_row));
}

Node softmax(const Node& x) {
  return by_rows(with_mask_unstored(x), function(
      [](auto v) { return softmax(v); },
      [](Terms t) { return Nodes{t.y * (t.dy - row_sum(t.dy * t.y))}; }, within_row));
}

Node log_sum_exp(const Node& x) {
  return by_rows(with_mask_unstored(x), function(
      [](auto v) { return log_sum_exp(v); },
      [](Terms t) { return Nodes{t.dy * softmax(t.x[0])}; }, of_row));
}
// clang-format on

}  // namespace halp::graph
