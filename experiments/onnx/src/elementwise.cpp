// The operators that work on each element by itself.
#include <algorithm>
#include <cmath>
#include <limits>

#include "call.hpp"
#include "exporters.hpp"
#include "halp/emu/round.hpp"

namespace halp::onnx {
namespace {

/// A constant without the axes along which it only repeats, as an exported mask does for each
/// example. Kernels then take it as a row, where they would have had to expand it in each step.
Node compact(const Node& x) {
  Node y = x;
  for (std::size_t axis = 0; x.is_constant() && x.size() > 1 && axis < x.rank(); ++axis) {
    const std::span<const double> numbers = y.numbers();
    const std::size_t step = span_of(y.dims(), axis + 1);
    bool repeats = true;
    for (std::size_t i = 0; repeats && i < numbers.size(); ++i) {
      repeats = i / step % y.dims()[axis] == 0 || numbers[i] == numbers[i - step];
    }
    if (repeats) y = slice(y, axis, 0, 1);
  }
  return y;
}

using Binary = Node (*)(const Node& a, const Node& b);

/// f(f(a, b), c) and so on, over all the inputs.
Node fold(Call& c, Binary f) {
  Node y = c[0];
  for (std::size_t i = 1; i < c.size(); ++i) {
    y = y.is_constant() && c[i].is_constant()
            ? f(y, c[i])
            : broadcast_to(f(compact(y), compact(c[i])),
                           graph::broadcast_dims(y.dims(), c[i].dims()));
  }
  return y;
}

Node condition(Call& c, const Node& y) {
  c.type = Type::boolean;
  return y;
}

/// A function for which the graph has no primitive, so that it takes only constants.
Node of_constant(Call& c, const std::function<double(double)>& f) {
  const std::span<const double> x = c.known(0);
  return c.tabulate(c[0].dims(), [&](std::size_t i) { return f(x[i]); });
}

Node of_constants(Call& c, const std::function<double(double, double)>& f) {
  const Dims dims = graph::broadcast_dims(c[0].dims(), c[1].dims());
  const auto spread = [&](std::size_t i) {
    c.known(i);
    return broadcast_to(c[i], dims).numbers();
  };
  const std::span<const double> a = spread(0);
  const std::span<const double> b = spread(1);
  return c.tabulate(dims, [&](std::size_t i) { return f(a[i], b[i]); });
}

Node divide(Call& c) {
  if (is_real(c.type)) return fold(c, graph::operator/);
  return of_constants(c, std::divides());
}

Node power(Call& c) {
  if (c[0].is_constant() || !is_real(c.type)) {
    return of_constants(c, [](double x, double y) { return std::pow(x, y); });
  }
  c.known(1);
  const Node exponent = compact(c[1]);
  if (exponent.size() != 1) refuse("the exponent must be one number");
  return broadcast_to(pow(c[0], exponent.numbers()[0]),
                      graph::broadcast_dims(c[0].dims(), c[1].dims()));
}

Node modulo(Call& c) {
  return of_constants(c, [truncates = c.flag("fmod")](double x, double y) {
    const double rest = std::fmod(x, y);
    return truncates || rest == 0 || (rest < 0) == (y < 0) ? rest : rest + y;
  });
}

// The run's formats stand in for the file's, so between floats only a constant is rounded.
Node cast(Call& c, Type to) {
  c.attribute("saturate");  // These two concern only the 8-bit floats.
  c.attribute("round_mode");
  const Type from = std::exchange(c.type, to);
  const std::optional<Format> real = coding_of(to).real;
  if (to == from) return c[0];
  if (to == Type::boolean) return 1 - equal(c[0], 0);
  if (real && c[0].is_constant()) {
    return of_constant(c, [&](double x) { return round(x, *real, Rounding::near); });
  }
  if (!real && is_real(from)) c.known(0);
  // Whole numbers are held exactly. As a function's result, they are rounded when they are stored.
  return real && !is_real(from) ? 1 * c[0] : c[0];
}

// At a bound, PyTorch's clamp passes the gradient on, but its hardtanh and ReLU6 do not.
Node clip(Call& c) {
  const bool strict = comes_from(c.node, "aten.hardtanh") || comes_from(c.node, "aten.relu6");
  const auto bound = [&](const char* name, std::size_t i) -> Node {
    if (c.has(i)) return c[i];
    return c.attribute(name) != nullptr ? Node(c.number(name)) : Node();
  };
  Node y = c[0];
  if (const Node low = bound("min", 1)) y = select(strict ? y <= low : y < low, low, y);
  if (const Node high = bound("max", 2)) y = select(strict ? y >= high : y > high, high, y);
  return y;
}

Node hard_sigmoid(const Node& x, double slope, double offset) {
  const Node y = slope * x + offset;
  return select(y < 1, relu(y), 1);
}

// The exponential is kept from the positive side, where it could overflow.
Node elu(const Node& x, double alpha, double divisor = 1) {
  return select(x > 0, x, alpha * expm1(select(x > 0, 0, x) / divisor));
}

Node gelu(Call& c) {
  return c.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(c[0]) : gelu(c[0]);
}

Node is_infinite(Call& c) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return c.number("detect_positive", 1) * equal(c[0], infinity) +
         c.number("detect_negative", 1) * equal(c[0], -infinity);
}

// Where a boolean mask hides a whole row, PyTorch's attention gives zeros. Its export is
// Where(mask, 0, lowest), a softmax, and then zeros for each NaN, though such a softmax has none.
Node is_nan(Call& c) {
  const Node mask = std::exchange(c.context.attention_mask, {});
  if (!mask || mask.rank() == 0 || !is_in_attention(c.node)) return 1 - equal(c[0], c[0]);
  return equal(row_sum(mask), 0);
}

Node where(Call& c) {
  c.type = c.term(1).type;
  if (is_in_attention(c.node) && c[2].is_constant()) c.context.attention_mask = c[0];
  const Dims dims = graph::broadcast_dims(c[1].dims(), c[2].dims());
  const Node test = compact(c[0]);
  const Node y = test.is_constant() && test.size() == 1
                     ? c[test.numbers()[0] != 0 ? 1 : 2]
                     : select(test, compact(c[1]), compact(c[2]));
  return broadcast_to(y, graph::broadcast_dims(c[0].dims(), dims));
}

}  // namespace

// clang-format off
Operators elementwise_operators() {
  using O = Outputs;
  return {
      {"Add", [](Call& c) -> O { return fold(c, graph::operator+); }},
      {"Sum", [](Call& c) -> O { return fold(c, graph::operator+); }},
      {"Sub", [](Call& c) -> O { return fold(c, graph::operator-); }},
      {"Mul", [](Call& c) -> O { return fold(c, graph::operator*); }},
      {"Max", [](Call& c) -> O { return fold(c, graph::max); }},
      {"Min", [](Call& c) -> O { return fold(c, graph::min); }},
      {"Mean", [](Call& c) -> O { return fold(c, graph::operator+) / static_cast<double>(c.size()); }},
      {"Div", [](Call& c) -> O { return divide(c); }},
      {"Pow", [](Call& c) -> O { return power(c); }},
      {"Neg", [](Call& c) -> O { return -c[0]; }},
      {"Abs", [](Call& c) -> O { return abs(c[0]); }},
      {"Sign", [](Call& c) -> O { return (c[0] > 0) - (c[0] < 0); }},
      {"Reciprocal", [](Call& c) -> O { return 1 / c[0]; }},
      {"Sqrt", [](Call& c) -> O { return sqrt(c[0]); }},
      {"Exp", [](Call& c) -> O { return exp(c[0]); }},
      {"Expm1", [](Call& c) -> O { return expm1(c[0]); }},
      {"Log", [](Call& c) -> O { return log(c[0]); }},
      {"Log1p", [](Call& c) -> O { return log1p(c[0]); }},
      {"Erf", [](Call& c) -> O { return erf(c[0]); }},
      {"Clip", [](Call& c) -> O { return clip(c); }},

      {"Relu", [](Call& c) -> O { return relu(c[0]); }},
      {"Tanh", [](Call& c) -> O { return tanh(c[0]); }},
      {"Sigmoid", [](Call& c) -> O { return sigmoid(c[0]); }},
      {"Softplus", [](Call& c) -> O { return softplus(c[0]); }},
      {"Softsign", [](Call& c) -> O { return c[0] / (1 + abs(c[0])); }},
      {"Gelu", [](Call& c) -> O { return gelu(c); }},
      {"Swish", [](Call& c) -> O { return c[0] * sigmoid(c.number("alpha", 1) * c[0]); }},
      {"Mish", [](Call& c) -> O { return c[0] * tanh(softplus(c[0])); }},
      {"LeakyRelu", [](Call& c) -> O { return select(c[0] > 0, c[0], c.number("alpha", 0.01) * c[0]); }},
      {"PRelu", [](Call& c) -> O { return select(c[0] > 0, c[0], c[1] * c[0]); }, 1},
      {"Elu", [](Call& c) -> O { return elu(c[0], c.number("alpha", 1)); }},
      {"Celu", [](Call& c) -> O { return elu(c[0], c.number("alpha", 1), c.number("alpha", 1)); }},
      {"Selu", [](Call& c) -> O {
        return c.number("gamma", 1.0507009873554805) * elu(c[0], c.number("alpha", 1.6732632423543772));
      }},
      {"HardSigmoid", [](Call& c) -> O { return hard_sigmoid(c[0], c.number("alpha", 0.2), c.number("beta", 0.5)); }},
      {"HardSwish", [](Call& c) -> O { return c[0] * hard_sigmoid(c[0], 1.0 / 6, 0.5); }},

      {"Equal", [](Call& c) -> O { return condition(c, equal(c[0], c[1])); }},
      {"Less", [](Call& c) -> O { return condition(c, c[0] < c[1]); }},
      {"LessOrEqual", [](Call& c) -> O { return condition(c, c[0] <= c[1]); }},
      {"Greater", [](Call& c) -> O { return condition(c, c[0] > c[1]); }},
      {"GreaterOrEqual", [](Call& c) -> O { return condition(c, c[0] >= c[1]); }},
      {"IsNaN", [](Call& c) -> O { return condition(c, is_nan(c)); }},
      {"IsInf", [](Call& c) -> O { return condition(c, is_infinite(c)); }},
      {"Not", [](Call& c) -> O { return equal(c[0], 0); }},
      {"And", [](Call& c) -> O { return fold(c, graph::min); }},
      {"Or", [](Call& c) -> O { return fold(c, graph::max); }},
      {"Xor", [](Call& c) -> O { return 1 - equal(c[0], c[1]); }},
      {"Where", [](Call& c) -> O { return where(c); }},

      {"Identity", [](Call& c) -> O { return comes_from(c.node, "aten.detach") ? detach(c[0]) : c[0]; }},
      {"Cast", [](Call& c) -> O { return cast(c, static_cast<Type>(c.integer("to"))); }},
      {"CastLike", [](Call& c) -> O { return cast(c, c.term(1).type); }},

      {"Mod", [](Call& c) -> O { return modulo(c); }},
      {"Floor", [](Call& c) -> O { return of_constant(c, [](double x) { return std::floor(x); }); }},
      {"Ceil", [](Call& c) -> O { return of_constant(c, [](double x) { return std::ceil(x); }); }},
      {"Round", [](Call& c) -> O { return of_constant(c, [](double x) { return std::nearbyint(x); }); }},
      {"Sin", [](Call& c) -> O { return of_constant(c, [](double x) { return std::sin(x); }); }},
      {"Cos", [](Call& c) -> O { return of_constant(c, [](double x) { return std::cos(x); }); }},
  };
}
// clang-format on

}  // namespace halp::onnx
