#include "descent.hpp"

#include <cmath>

namespace halp {

Descent::Descent(Objective& objective, Direction (*direction)(const Terms&))
    : objective_(objective) {
  const bool has_momentum = objective.options().momentum != 0;
  if (has_momentum)
    velocity_ = objective.zeros(objective.policy()[Role::momentum], objective.trained());
  Expr (*op)(const Expr&) = [](const Expr& x) { return x; };
  if (objective.options().paper) op = narrow;

  first_ = Program::trace(
      [&](auto w, auto v, auto a, auto b, auto c, auto alpha, auto lambda, auto rho, auto rate) {
        const auto [main, offset] = direction({w, {a, b, c}, alpha, lambda, op});
        const Expr sum = has_momentum ? op(rho * v) + main : main;
        const Expr velocity = offset.is_zero() ? sum : op(sum) + offset;
        return std::array{has_momentum ? velocity : w - rate * op(velocity),
                          total_squares(main + offset)};
      });
  second_ = Program::trace([](auto w, auto v, auto rate) { return w - rate * v; });
}

double Descent::apply(const Tensors& w, std::string_view what,
                      std::initializer_list<std::span<const Tensor>> tensors, double rate,
                      std::size_t step) {
  Engine& engine = objective_.engine();
  const SolverOptions& options = objective_.options();
  const RandomStream random = objective_.random(Use::update, step);
  const Tensor part = engine.measurement();
  double squared_norm = 0;
  for (std::size_t i = 0; i < objective_.trained(); ++i) {
    const auto tensor = [&](std::size_t which) {
      return which < tensors.size() ? Operand(std::data(tensors)[which][i]) : Operand();
    };
    const Tensor& first = velocity_.empty() ? w[i] : velocity_[i];
    engine.map(first_,
               {w[i], first, tensor(0), tensor(1), tensor(2), options.learning_rate,
                options.weight_decay, options.momentum, rate},
               {first, part},
               objective_.site(i, velocity_.empty() ? what : "momentum", random.fork(0)));
    squared_norm += engine.value(part);
    if (velocity_.empty()) continue;
    engine.map(second_, {w[i], velocity_[i], rate}, {w[i]},
               objective_.site(i, what, random.fork(1)));
  }
  return std::sqrt(squared_norm);
}

}  // namespace halp
