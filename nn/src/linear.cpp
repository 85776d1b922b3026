#include "halp/nn/linear.hpp"

namespace halp {

Linear::Linear(const std::string& name, Parameters& parameters, const Shape& example,
               std::size_t outputs)
    : Layer(name),
      inputs_(example.size()),
      weight_(parameters.add(name + ".weight", {outputs, inputs_},
                             parameters.fan_in_uniform(outputs * inputs_, inputs_))),
      bias_(
          parameters.add(name + ".bias", {outputs}, parameters.fan_in_uniform(outputs, inputs_))) {}

Value Linear::output(Pass& pass, const Value& x) {
  input_shape_ = x.shape();
  x_ = x.reshaped({x.shape().size() / inputs_, inputs_});
  // y = x·Wᵀ + b
  return pass.matmul(x_, pass.parameter(weight_), {.b = true}, pass.parameter(bias_));
}

Value Linear::input_gradient(Pass& pass, const Value& dy) {
  static const Kernel sum_rows([](auto g) { return column_sums(g); });
  const Value x = std::exchange(x_, {});
  // dW = dyᵀ·x, db = Σ dy
  pass.set_gradient(weight_, pass.matmul(dy, x, {.a = true}));
  pass.set_gradient(bias_, pass.map(sum_rows, {dy}));
  // dx = dy·W
  return x.moves() ? pass.matmul(dy, pass.parameter(weight_)).reshaped(input_shape_) : Value();
}

}  // namespace halp
