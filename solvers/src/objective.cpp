#include "halp/solvers/objective.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp {

PendingScalars::Entry Objective::post_squared_norm(const Tensors& a, double sign,
                                                   const Tensors& b) {
  static const Program program =
      Program::trace([](const Expr& x, const Expr& factor, const Expr& y) {
        return total_squares(x + factor * y);
      });
  const std::size_t first = pending_.size();
  for (std::size_t i = 0; i < tensors_.trained(); ++i) {
    const Tensor part = b.empty() ? engine().total_squares(a[i]) : engine().measurement();
    if (!b.empty()) engine().map(program, {a[i], sign, b[i]}, {part}, tensors_.site(i, "norm"));
    pending_.post(part);
  }
  return pending_.since(first);
}

PassState Objective::state(Purpose purpose, const Tensors& w, const Tensors& centers) const {
  const std::size_t split = centers.empty() ? 0 : tensors_.trained();
  return {.parameters = std::span(w).first(tensors_.trained()),
          .parameter_centers = std::span(centers).first(split),
          .buffers = std::span(w).subspan(tensors_.trained()),
          .buffer_centers = std::span(centers).subspan(split),
          .purpose = purpose};
}

PendingScore Objective::run(std::size_t batch, Pass::Kind kind, const PrecisionPolicy& policy,
                            const PassState& state, RandomStream random, CenterRecord* record,
                            bool accuracy) {
  PassState with_masks = state;
  with_masks.masks = masks_.fork(batch);
  pass_.begin(kind, policy, with_masks, random, record);
  const PendingScore score =
      sum_.evaluate(pass_, sum_.batches()[batch], pending_, {.accuracy = accuracy});
  for (std::size_t i = 0; i < gradients().size(); ++i) {
    if (gradients()[i]) continue;
    throw InputError(fmt::format("the objective added nothing to the gradient of {}",
                                 tensors_.describe(i).name));
  }
  return score;
}

Objective::Mean Objective::mean(const std::function<PendingScore(std::size_t)>& run_batch,
                                const StorageRule& rule, bool by_targets, RandomStream random) {
  static const Program add = Program::trace(
      [](const Expr& sum, const Expr& weight, const Expr& x) { return sum + weight * x; });
  static const Program divide = Program::trace([](const Expr& x, const Expr& y) { return x / y; });
  if (before_mean_) before_mean_();
  Mean result{0, tensors_.zeros(rule, tensors_.trained())};
  Tensors& sums = result.gradient;
  std::vector<std::pair<double, PendingScalars::Entry>> losses;
  double total_weight = 0;
  for (std::size_t batch = 0; batch < schedule_.batches(); ++batch) {
    observers_.stop_if_asked();
    // Relative to the first batch, so that equal batches weigh exactly 1.
    const double weight = by_targets ? sum_.batches()[batch].count / sum_.batches()[0].count : 1;
    losses.emplace_back(weight, run_batch(batch).loss);
    total_weight += weight;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      engine().map(add, {sums[i], weight, gradients()[i]}, {sums[i]},
                   tensors_.site(i, "sum of gradients", random.fork(batch)));
    }
  }
  for (const auto& [weight, loss] : losses) result.loss += weight * pending_.read(loss);
  result.loss /= total_weight;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    engine().map(divide, {sums[i], total_weight}, {sums[i]},
                 tensors_.site(i, "full gradient", random.fork(schedule_.batches())));
  }
  if (after_mean_) after_mean_(sums);
  return result;
}

Objective::Mean Objective::full_pass(const std::function<PendingScore(std::size_t)>& run_batch,
                                     const StorageRule& rule, RandomStream random) {
  const auto watched = [&](std::size_t batch) {
    const PendingScore score = run_batch(batch);
    observers_.notify(&Observer::on_full_pass, {batch + 1, schedule_.batches()});
    return score;
  };
  return mean(watched, rule, !options_.paper, random);
}

}  // namespace halp
