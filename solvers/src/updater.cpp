#include "updater.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "update_rules.hpp"

namespace halp {
namespace {

/// The inputs of the programs, as symbols or as operands.
template <class T>
struct Inputs {
  T w{}, center{}, alpha{}, lambda{}, factor{}, length{}, scale{}, skip{}, clip{}, steps{},
      skipped{};
  std::array<T, 3> tensors{};
  std::array<T, UpdateRule::most> stored{};  // What the first program replaces.
  std::array<T, UpdateRule::most> coefficients{};

  /// Calls `visit` on each, in the order in which a program takes them.
  void for_each(const auto& visit) {
    for (T* x :
         {&w, &center, &alpha, &lambda, &factor, &length, &scale, &skip, &clip, &steps, &skipped}) {
      visit(*x);
    }
    std::ranges::for_each(tensors, visit);
    std::ranges::for_each(stored, visit);
    std::ranges::for_each(coefficients, visit);
  }

  auto flat() {
    std::array<T, 14 + 2 * UpdateRule::most> all;
    std::size_t count = 0;
    for_each([&](const T& x) { all.at(count++) = x; });
    return all;
  }
};

Inputs<Expr> symbols() {
  Inputs<Expr> inputs;
  std::size_t count = 0;
  inputs.for_each([&count](Expr& x) { x = Expr::input(count++); });
  return inputs;
}

}  // namespace

Updater::Updater(Objective& objective, Estimate (*formula)(const EstimateTerms&), Solver::Rate rate)
    : objective_(objective),
      rule_(make_update_rule(objective.options())),
      rate_(rate),
      scaler_(objective),
      clipper_(objective) {
  if (rate == Solver::Rate::in_estimate && !rule_->takes_alpha_in_estimate()) {
    rate_ = Solver::Rate::in_step;
  }
  state_.resize(rule_->state_names().size());
  for (Tensors& tensors : state_) {
    tensors = objective.tensors().zeros(Role::momentum, objective.tensors().trained());
  }
  trace_programs(formula);
}

void Updater::trace_programs(Estimate (*formula)(const EstimateTerms&)) {
  const SolverOptions& options = objective_.options();
  const bool in_codes = rate_ == Solver::Rate::per_factor;
  Inputs<Expr> x = symbols();
  const std::size_t count = x.flat().size();
  for (Expr& tensor : x.tensors) tensor = scaler_.scales() ? tensor / x.scale : tensor;
  Expr (*op)(const Expr&) = [](const Expr& value) { return value; };
  if (options.paper && !in_codes) op = narrow;
  const auto unless_skipped = [&](const Expr& kept, const Expr& changed) {
    return scaler_.dynamic() ? select(x.skip, kept, changed) : changed;
  };
  const Expr weight = x.center + (in_codes ? x.factor * x.w : x.w);
  Estimate parts = formula({x.w, x.tensors, x.alpha, x.lambda, x.factor, op});
  const Expr estimate = unless_skipped(0, parts.main + parts.offset);
  if (clipper_.clips()) {
    // With p for the penalty's part, c·(g - p) + p = c·g + (1 - c)·p. That is g itself where c = 1,
    // even though p has only a narrow copy of a centre.
    const Expr penalty = options.penalty() != 0 ? x.alpha * x.lambda * weight : Expr();
    squares_ = Program(std::array{total_squares(estimate - penalty)}, count);
    parts = {x.clip * parts.main + (1 - x.clip) * penalty, x.clip * parts.offset};
  }
  const UpdateRule::Terms terms{
      .g = parts.offset.is_zero() ? parts.main : op(parts.main) + parts.offset,
      .alpha = x.length,
      .state = x.stored,
      .coefficients = x.coefficients,
      .parts = parts,
      .op = op,
      .w = weight,
      .decay = options.penalty() != options.weight_decay ? options.weight_decay : Expr(),
      .count = x.steps - x.skipped};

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
                                     std::size_t step, double factor,
                                     std::span<const Tensor> centers) {
  Engine& engine = objective_.engine();
  const ParameterTensors& parameters = objective_.tensors();
  const RandomStream random = objective_.schedule().random(Use::update, step);
  const double alpha = state_factor(step + 1);
  Inputs<Operand> x{.alpha = alpha,
                    .lambda = objective_.options().penalty(),
                    .factor = factor,
                    .length = step_length(objective_.schedule().learning_rate(step), factor),
                    .scale = scaler_.scale(),
                    .skip = scaler_.skip(),
                    .clip = clipper_.factor(),
                    .steps = static_cast<double>(step + 1),
                    .skipped = scaler_.skipped()};
  std::ranges::copy(rule_->coefficients(step, alpha / state_factor(step)), x.coefficients.begin());
  const auto choose = [&](std::size_t i) {
    x.w = w[i];
    if (!centers.empty()) x.center = centers[i];
    for (std::size_t k = 0; k < tensors.size(); ++k) {
      if (!tensors.at(k).empty()) x.tensors.at(k) = tensors.at(k)[i];
    }
  };
  scaler_.inspect(tensors[0]);
  if (clipper_.clips()) {
    for (std::size_t i = 0; i < parameters.trained(); ++i) {
      choose(i);
      const Tensor part = clipper_.part(i);
      engine.map(squares_, w[i].shape(), x.flat(), {&part, 1}, w[i].precision(),
                 parameters.site(i, "gradient's norm", random.fork(2)));
    }
    clipper_.find_factor(alpha);
  }

  PendingScalars& pending = objective_.pending();
  const std::size_t first_part = pending.size();
  const std::size_t stored = std::max<std::size_t>(state_.size(), 1);
  for (std::size_t i = 0; i < parameters.trained(); ++i) {
    std::array<Tensor, UpdateRule::most + 1> outputs;
    choose(i);
    for (std::size_t k = 0; k < stored; ++k) {
      x.stored.at(k) = outputs.at(k) = state_.empty() ? w[i] : state_[k][i];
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
