#include "halp/solvers/solver.hpp"

#include <cmath>

#include "updater.hpp"

namespace halp {

Solver::Solver(Objective& objective, Estimate (*formula)(const EstimateTerms&), Rate rate)
    : objective_(objective), updater_(std::make_unique<Updater>(objective, formula, rate)) {}

Solver::~Solver() = default;

Solver::Numbers Solver::numbers() { return updater_->scaler().numbers(); }

PendingScalars::Entry Solver::update(const Tensors& w, std::string_view what,
                                     const std::array<std::span<const Tensor>, 3>& tensors,
                                     std::size_t step, double factor,
                                     std::span<const Tensor> centers) {
  return updater_->apply(w, what, tensors, step, factor, centers);
}

double Solver::alpha_in_estimate(std::size_t step) const {
  return updater_->state_factor(step + 1);
}

PlainSolver::PlainSolver(Objective& objective, Estimate (*formula)(const EstimateTerms&))
    : Solver(objective, formula), w_(tensors_.initial_weights(tensors_.master_or(Role::weight))) {}

// Master weights are evaluated as a centre is.
PrecisionPolicy PlainSolver::evaluation_policy() const {
  const PrecisionPolicy& policy = objective_.policy();
  return policy.master_weights ? policy.at_center() : policy;
}

// The buffers of master weights stay wide, as the pass itself moves them.
const Tensors& PlainSolver::working_weights(std::size_t step) {
  if (!objective_.policy().master_weights) return w_;
  const RandomStream random = schedule_.random(Use::master_copy, step);
  copies_ = w_;
  for (std::size_t i = 0; i < tensors_.trained(); ++i) {
    const Precision precision = objective_.policy().at(tensors_.describe(i).name, Role::weight);
    copies_[i] = objective_.engine().convert(w_[i], precision, tensors_.site(i, "weight", random));
  }
  return copies_;
}

PendingScore PlainSolver::run(std::size_t batch, const Tensors& w, RandomStream random,
                              Purpose purpose) {
  return objective_.run(batch, Pass::Kind::plain, objective_.policy(),
                        updater().scaler().attach(objective_.state(purpose, w)), random, nullptr,
                        purpose == Purpose::step && objective_.options().step_accuracy);
}

RecenteringEvent PlainSolver::full_gradient(std::size_t step, const Tensors& w, Tensors& mean) {
  const SolverOptions& options = objective_.options();
  const RandomStream passes = schedule_.random(Use::center_pass, step);
  const bool narrow_sum = options.paper && !options.precision.master_weights;
  Objective::Mean found = objective_.full_pass(
      [&](std::size_t batch) { return run(batch, w, passes.fork(batch)); },
      narrow_sum ? Role::gradient : StorageRule(snapshot_sum_precision(options).format),
      schedule_.random(Use::full_gradient, step));
  mean = std::move(found.gradient);
  const double scale = options.loss_scaling ? options.loss_scaling->scale : 1;
  const double squares = objective_.squared_norm(mean, scale * options.penalty(), w);
  return {step, found.loss + objective_.regularizer(w), std::sqrt(squares) / scale, NAN};
}

Solver::Step PlainSolver::descend(std::size_t step, std::span<const Tensor> second,
                                  std::span<const Tensor> third) {
  const PendingScore score = run(schedule_.batch_at(step), working_weights(step),
                                 schedule_.random(Use::gradient, step), Purpose::step);
  const auto squares = update(w_, "value", {objective_.gradients(), second, third}, step);
  return {score, squares, objective_.post_squared_weights(w_)};
}

}  // namespace halp
