#include "evaluation.hpp"

#include <cmath>

namespace halp {
namespace {

/// The score on some batches, regulariser included.
Score score_on(std::span<const Batch> batches, Objective& objective, const Tensors& w,
               const PrecisionPolicy& policy, RandomStream random) {
  Pass pass(objective.engine());
  std::vector<PendingScore> scores;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    objective.observers().stop_if_asked();
    pass.begin(Pass::Kind::plain, policy, objective.state(Purpose::evaluation, w), random.fork(i));
    scores.push_back(objective.sum().evaluate(pass, batches[i], objective.pending(),
                                              {.gradients = false, .accuracy = true}));
  }
  Score sum;
  double count = 0;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const Score score = scores[i].read(objective.pending());
    sum.loss += score.loss * batches[i].count;
    if (score.accuracy) {
      sum.accuracy = sum.accuracy.value_or(0) + std::round(*score.accuracy * batches[i].count);
    }
    count += batches[i].count;
  }
  sum.loss = sum.loss / count + objective.regularizer(w);
  if (sum.accuracy) *sum.accuracy /= count;
  return sum;
}

}  // namespace

double exact_gradient_norm(Objective& objective, const Tensors& w) {
  const StorageRule fp64(formats::fp64);
  const Tensors exact = objective.tensors().convert(w, fp64, "value");
  const auto run_batch = [&](std::size_t batch) {
    return objective.run(batch, Pass::Kind::plain, PrecisionPolicy::uniform({formats::fp64}),
                         objective.state(Purpose::gradient, exact), RandomStream());
  };
  const Tensors gradient = objective.mean(run_batch, fp64, true).gradient;
  return std::sqrt(objective.squared_norm(gradient, objective.options().penalty(), exact));
}

void evaluate_scores(Objective& objective, const Tensors& w, const PrecisionPolicy& policy,
                     EpochEvent& event) {
  const FiniteSum& sum = objective.sum();
  const SolverOptions& options = objective.options();
  const auto score = [&](std::span<const Batch> batches, Use use) {
    return score_on(batches, objective, w, policy, objective.schedule().random(use, event.epoch));
  };
  if (!sum.test_batches().empty()) {
    const Score test = score(sum.test_batches(), Use::evaluation);
    event.test_loss = test.loss;
    event.test_accuracy = test.accuracy;
  }
  if (options.train_accuracy) {
    event.train_accuracy = score(sum.batches(), Use::training_evaluation).accuracy;
  }
}

void evaluate_epoch(Objective& objective, const Solver& solver, EpochEvent& event) {
  const Tensors w = solver.weights();
  evaluate_scores(objective, w, solver.evaluation_policy(), event);
  const SolverOptions& options = objective.options();
  if (options.full_gradient_norm || options.tolerance) {
    event.full_grad_norm = exact_gradient_norm(objective, w);
  }
}

}  // namespace halp
