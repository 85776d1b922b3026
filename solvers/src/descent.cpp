#include "descent.hpp"

namespace halp {

Descent::Descent(Objective& objective, Direction (*direction)(const Terms&), Rate rate)
    : objective_(objective), rate_(rate), scaler_(objective) {
  const bool has_momentum = objective.options().momentum != 0;
  if (has_momentum) velocity_ = objective.zeros(Role::momentum, objective.trained());
  Expr (*op)(const Expr&) = [](const Expr& x) { return x; };
  if (objective.options().paper && rate != Rate::per_factor) op = narrow;
  const auto unless = [this](const Expr& skip, const Expr& kept, const Expr& changed) {
    return scaler_.dynamic() ? select(skip, kept, changed) : changed;
  };

  Expr d;
  first_ = Program::trace([&](auto w, auto v, auto a, auto b, auto c, auto alpha, auto lambda,
                              auto factor, auto rho, auto length, auto scale, auto skip) {
    std::array tensors{a, b, c};
    for (Expr& tensor : tensors) tensor = scaler_.scales() ? tensor / scale : tensor;
    const auto [main, offset] = direction({w, tensors, alpha, lambda, factor, op});
    const Expr sum = has_momentum ? op(rho * v) + main : main;
    const Expr velocity = offset.is_zero() ? sum : op(sum) + offset;
    d = unless(skip, 0, main + offset);
    return std::array{unless(skip, v, has_momentum ? velocity : w - length * op(velocity)),
                      total_squares(d)};
  });
  direction_ = Program({&d, 1}, first_.input_count());
  second_ = Program::trace(
      [&](auto w, auto v, auto length, auto skip) { return unless(skip, w, w - length * v); });
}

double Descent::step_length(double alpha, double factor) const {
  if (rate_ == Rate::per_factor) return factor > 0 ? alpha / factor : 0;
  return rate_ == Rate::in_update ? alpha : 1;
}

Ledger::Entry Descent::apply(const Tensors& w, std::string_view what,
                             std::initializer_list<std::span<const Tensor>> tensors,
                             std::size_t step, double factor) {
  Engine& engine = objective_.engine();
  const SolverOptions& options = objective_.options();
  const RandomStream random = objective_.random(Use::update, step);
  const double alpha = objective_.learning_rate(step);
  const double length = step_length(alpha, factor);
  // Where v contains α, a step with a new α exchanges the old one for it.
  const double rho = options.momentum * (momentum_factor(step + 1) / momentum_factor(step));
  scaler_.inspect(*tensors.begin());
  Ledger& ledger = objective_.ledger();
  const std::size_t first_part = ledger.size();
  for (std::size_t i = 0; i < objective_.trained(); ++i) {
    const auto tensor = [&](std::size_t which) {
      return which < tensors.size() ? Operand(std::data(tensors)[which][i]) : Operand();
    };
    const Tensor& first = velocity_.empty() ? w[i] : velocity_[i];
    const Tensor part = engine.measurement();
    const std::initializer_list<Operand> inputs{
        w[i],   first, tensor(0), tensor(1),       tensor(2),     alpha, options.weight_decay,
        factor, rho,   length,    scaler_.scale(), scaler_.skip()};
    if (Tensors* directions = objective_.taps.directions) {
      directions->push_back(engine.empty(w[i].shape(), {formats::fp64}, Contents::measurement));
      engine.map(direction_, inputs, {directions->back()}, {.may_overflow = true});
    }
    engine.map(first_, inputs, {first, part},
               objective_.site(i, velocity_.empty() ? what : "momentum", random.fork(0)));
    ledger.post(part);
    if (velocity_.empty()) continue;
    engine.map(second_, {w[i], velocity_[i], length, scaler_.skip()}, {w[i]},
               objective_.site(i, what, random.fork(1)));
  }
  scaler_.adapt();
  return ledger.since(first_part);
}

}  // namespace halp
