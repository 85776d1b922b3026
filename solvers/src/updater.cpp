#include "updater.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

/// v = ρv + g, then w -= αv.
class Momentum final : public UpdateRule {
 public:
  explicit Momentum(double rho) : rho_(rho) {}

  std::string name() const override { return "momentum"; }
  bool takes_alpha_in_estimate() const override { return true; }
  std::vector<std::string> state_names() const override {
    return std::vector<std::string>(rho_ != 0 ? 1 : 0, "momentum");
  }
  // Where v contains α, a step with a new α exchanges the old one for it.
  std::array<double, most> coefficients(std::size_t /*step*/, double alpha_ratio) const override {
    return {rho_ * alpha_ratio};
  }
  std::vector<Expr> next_state(const Terms& t) const override {
    const Expr sum = t.op(t.coefficients[0] * t.state[0]) + t.parts.main;
    return {t.parts.offset.is_zero() ? sum : t.op(sum) + t.parts.offset};
  }
  Expr step(const Terms& t) const override {
    return t.alpha * (rho_ != 0 ? t.state[0] : t.op(t.g));
  }

 private:
  double rho_;
};

/// The inputs of the programs, as symbols or as operands.
template <class T>
struct Inputs {
  T w{}, alpha{}, lambda{}, factor{}, length{}, scale{}, skip{};
  std::array<T, 3> tensors{};
  std::array<T, UpdateRule::most> stored{};  // What the first program replaces.
  std::array<T, UpdateRule::most> coefficients{};

  auto flat() const {
    std::array<T, 10 + 2 * UpdateRule::most> all{w, alpha, lambda, factor, length, scale, skip};
    auto next = std::ranges::copy(tensors, all.begin() + 7).out;
    std::ranges::copy(coefficients, std::ranges::copy(stored, next).out);
    return all;
  }
};

Inputs<Expr> symbols(std::size_t count) {
  const std::vector<Expr> x = detail::inputs(count);
  return {x[0],
          x[1],
          x[2],
          x[3],
          x[4],
          x[5],
          x[6],
          {x[7], x[8], x[9]},
          {x[10], x[11], x[12], x[13]},
          {x[14], x[15], x[16], x[17]}};
}

}  // namespace

Updater::Updater(Objective& objective, Estimate (*formula)(const EstimateTerms&), Solver::Rate rate)
    : objective_(objective),
      rule_(objective.options().update_rule),
      rate_(rate),
      scaler_(objective) {
  if (!rule_) rule_ = std::make_shared<Momentum>(objective.options().momentum);
  if (rate == Solver::Rate::in_estimate && !rule_->takes_alpha_in_estimate()) {
    rate_ = Solver::Rate::in_step;
  }
  state_.resize(rule_->state_names().size());
  for (Tensors& tensors : state_) {
    tensors = objective.tensors().zeros(Role::momentum, objective.tensors().trained());
  }

  const std::size_t count = Inputs<Expr>().flat().size();
  Inputs<Expr> x = symbols(count);
  for (Expr& tensor : x.tensors) tensor = scaler_.scales() ? tensor / x.scale : tensor;
  Expr (*op)(const Expr&) = [](const Expr& value) { return value; };
  if (objective.options().paper && rate != Solver::Rate::per_factor) op = narrow;
  const auto unless_skipped = [&](const Expr& kept, const Expr& changed) {
    return scaler_.dynamic() ? select(x.skip, kept, changed) : changed;
  };
  const auto [main, offset] = formula({x.w, x.tensors, x.alpha, x.lambda, x.factor, op});
  const Expr g = offset.is_zero() ? main : op(main) + offset;
  const UpdateRule::Terms terms{g, x.length, x.stored, x.coefficients, {main, offset}, op};

  const Expr moved = x.w - rule_->step(terms);
  std::vector<Expr> results = state_.empty() ? std::vector{moved} : rule_->next_state(terms);
  if (state_.size() > UpdateRule::most || (!state_.empty() && results.size() != state_.size())) {
    throw InputError(fmt::format(
        "the update rule {} names {} tensors of state and gives {}. It must give each, up to {}",
        rule_->name(), state_.size(), results.size(), UpdateRule::most));
  }
  for (std::size_t k = 0; k < results.size(); ++k) {
    results[k] = unless_skipped(x.stored.at(k), results[k]);
  }
  const Expr estimate = unless_skipped(0, main + offset);
  results.push_back(total_squares(estimate));
  estimate_ = Program({&estimate, 1}, count);
  first_ = Program(results, count);
  second_ = Program(std::array{unless_skipped(x.w, moved)}, count);
}

Solver::Groups Updater::with_state(Solver::Groups groups) {
  auto tensors = state_.begin();
  for (const std::string& name : rule_->state_names()) {
    if (groups.emplace(name, *tensors++).second) continue;
    throw InputError(fmt::format("the update rule's state needs another name than '{}'", name));
  }
  const std::size_t most = objective_.tensors().trained() + objective_.sum().buffers().size();
  for (const auto& [name, group] : groups) {
    if (group.size() <= most) continue;
    throw InputError(
        fmt::format("the solver's group '{}' has more than one tensor for each parameter: give "
                    "each set a group of its own",
                    name));
  }
  return groups;
}

double Updater::state_factor(std::size_t steps) const {
  if (rate_ != Solver::Rate::in_estimate) return 1;
  return objective_.schedule().learning_rate(steps > 0 ? steps - 1 : 0);
}

double Updater::step_length(double alpha, double factor) const {
  if (rate_ == Solver::Rate::per_factor) return factor > 0 ? alpha / factor : 0;
  return rate_ == Solver::Rate::in_step ? alpha : 1;
}

PendingScalars::Entry Updater::apply(const Tensors& w, std::string_view what,
                                     const std::array<std::span<const Tensor>, 3>& tensors,
                                     std::size_t step, double factor) {
  Engine& engine = objective_.engine();
  const ParameterTensors& parameters = objective_.tensors();
  const RandomStream random = objective_.schedule().random(Use::update, step);
  const double alpha = state_factor(step + 1);
  Inputs<Operand> x{.alpha = alpha,
                    .lambda = objective_.options().weight_decay,
                    .factor = factor,
                    .length = step_length(objective_.schedule().learning_rate(step), factor),
                    .scale = scaler_.scale(),
                    .skip = scaler_.skip()};
  std::ranges::copy(rule_->coefficients(step, alpha / state_factor(step)), x.coefficients.begin());
  scaler_.inspect(tensors[0]);
  PendingScalars& pending = objective_.pending();
  const std::size_t first_part = pending.size();
  const std::size_t stored = std::max<std::size_t>(state_.size(), 1);
  for (std::size_t i = 0; i < parameters.trained(); ++i) {
    std::array<Tensor, UpdateRule::most + 1> outputs;
    x.w = w[i];
    for (std::size_t k = 0; k < stored; ++k) {
      x.stored.at(k) = outputs.at(k) = state_.empty() ? w[i] : state_[k][i];
    }
    for (std::size_t k = 0; k < tensors.size(); ++k) {
      if (!tensors.at(k).empty()) x.tensors.at(k) = tensors.at(k)[i];
    }
    const auto store = [&, inputs = x.flat()](const Program& program, std::span<const Tensor> to,
                                              const Site& site) {
      engine.map(program, w[i].shape(), inputs, to, to[0].precision(), site);
    };
    if (estimates != nullptr) {
      estimates->push_back(engine.empty(w[i].shape(), {formats::fp64}, Contents::measurement));
      store(estimate_, {&estimates->back(), 1}, {.may_overflow = true});
    }
    outputs.at(stored) = engine.measurement();
    store(first_, {outputs.data(), stored + 1},
          parameters.site(i, state_.empty() ? what : "momentum", random.fork(0)));
    pending.post(outputs.at(stored));
    if (!state_.empty()) store(second_, {&w[i], 1}, parameters.site(i, what, random.fork(1)));
  }
  scaler_.adapt();
  return pending.since(first_part);
}

}  // namespace halp
