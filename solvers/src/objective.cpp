#include "objective.hpp"

#include <cmath>

#include "halp/numerics/permutation.hpp"

namespace halp {
namespace {

const Program& copy() {
  static const Program program = Program::trace([](const Expr& x) { return x; });
  return program;
}

}  // namespace

std::size_t Objective::batch_at(std::size_t step) {
  if (!options_.shuffle) return step % batches();
  const std::size_t epoch = step / batches();
  if (order_epoch_ != epoch) order_ = random_permutation(batches(), random(Use::order, epoch));
  order_epoch_ = epoch;
  return order_[step % batches()];
}

std::pair<Precision, Contents> Objective::storage(std::size_t index, const Holding& holding) const {
  if (!holding.role) return {{holding.format}, holding.contents};
  const Precision precision = policy().at(describe(index).name, *holding.role);
  const bool master = holding.role == Role::momentum && policy().is_master(precision);
  return {precision, master ? Contents::master : Contents::values};
}

Tensor Objective::empty(std::size_t index, const Holding& holding) const {
  const auto [precision, contents] = storage(index, holding);
  return engine().empty(describe(index).shape, precision, contents);
}

Tensors Objective::initial_weights(const Holding& holding) const {
  Tensors result;
  for (std::size_t i = 0; i < trained() + problem_.model.buffers().size(); ++i) {
    const Parameter& parameter = describe(i);
    const Site store = site(i, "initial value", random(Use::initial, 0));
    const auto [precision, contents] = storage(i, holding);
    result.push_back(
        engine().from_values(parameter.initial, parameter.shape, precision, contents, store));
  }
  return result;
}

Tensors Objective::zeros(const Holding& holding, std::size_t count) const {
  Tensors result;
  for (std::size_t i = 0; i < count; ++i) {
    const Tensor& zero = result.emplace_back(empty(i, holding));
    engine().map(copy(), zero.shape(), std::array{Operand()}, {&zero, 1}, zero.precision(), {});
  }
  return result;
}

Tensors Objective::convert(const Tensors& tensors, const Holding& holding, std::string_view what,
                           RandomStream random) const {
  Tensors result;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    result.push_back(empty(i, holding));
    engine().map(copy(), {tensors[i]}, {result[i]}, site(i, what, random));
  }
  return result;
}

Ledger::Entry Objective::post_squared_norm(const Tensors& a, double sign, const Tensors& b) {
  static const Program program =
      Program::trace([](const Expr& x, const Expr& factor, const Expr& y) {
        return total_squares(x + factor * y);
      });
  const std::size_t first = ledger_.size();
  for (std::size_t i = 0; i < trained(); ++i) {
    const Tensor part = b.empty() ? engine().total_squares(a[i]) : engine().measurement();
    if (!b.empty()) engine().map(program, {a[i], sign, b[i]}, {part}, site(i, "norm"));
    ledger_.post(part);
  }
  return ledger_.since(first);
}

PassState Objective::state(Purpose purpose, const Tensors& w, const Tensors& centers) const {
  const std::size_t split = centers.empty() ? 0 : trained();
  return {.parameters = std::span(w).first(trained()),
          .parameter_centers = std::span(centers).first(split),
          .buffers = std::span(w).subspan(trained()),
          .buffer_centers = std::span(centers).subspan(split),
          .purpose = purpose};
}

PendingScore Objective::run(std::size_t batch, Pass::Kind kind, const PrecisionPolicy& policy,
                            const PassState& state, RandomStream random, CenterRecord* record,
                            bool accuracy) {
  pass_.begin(kind, policy, state, random, record);
  return problem_.model.start(pass_, problem_.train[batch], ledger_, {.accuracy = accuracy});
}

Objective::Mean Objective::mean(const std::function<PendingScore(std::size_t)>& run_batch,
                                const Holding& holding, bool by_targets, RandomStream random) {
  static const Program add = Program::trace(
      [](const Expr& sum, const Expr& weight, const Expr& x) { return sum + weight * x; });
  static const Program divide = Program::trace([](const Expr& x, const Expr& y) { return x / y; });
  if (taps.before_mean) taps.before_mean();
  Mean result{0, zeros(holding, trained())};
  Tensors& sums = result.gradient;
  std::vector<std::pair<double, Ledger::Entry>> losses;
  double total_weight = 0;
  for (std::size_t batch = 0; batch < batches(); ++batch) {
    audience_.stop_if_asked();
    // Relative to the first batch, so that equal batches weigh exactly 1.
    const double weight = by_targets ? problem_.train[batch].count / problem_.train[0].count : 1;
    losses.emplace_back(weight, run_batch(batch).loss);
    total_weight += weight;
    for (std::size_t i = 0; i < sums.size(); ++i) {
      engine().map(add, {sums[i], weight, gradients()[i]}, {sums[i]},
                   site(i, "sum of gradients", random.fork(batch)));
    }
  }
  for (const auto& [weight, loss] : losses) result.loss += weight * ledger_.read(loss);
  result.loss /= total_weight;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    engine().map(divide, {sums[i], total_weight}, {sums[i]},
                 site(i, "full gradient", random.fork(batches())));
  }
  if (taps.after_mean) taps.after_mean(sums);
  return result;
}

Objective::Mean Objective::full_pass(const std::function<PendingScore(std::size_t)>& run_batch,
                                     const Holding& holding, RandomStream random) {
  const auto watched = [&](std::size_t batch) {
    const PendingScore score = run_batch(batch);
    audience_.tell(&Observer::on_full_pass, {batch + 1, batches()});
    return score;
  };
  return mean(watched, holding, !options_.paper, random);
}

double Objective::exact_gradient_norm(const Tensors& w) {
  const Holding fp64(formats::fp64);
  const Tensors exact = convert(w, fp64, "value");
  const auto run_batch = [&](std::size_t batch) {
    return run(batch, Pass::Kind::plain, PrecisionPolicy::uniform({formats::fp64}),
               state(Purpose::gradient, exact), RandomStream());
  };
  return std::sqrt(
      squared_norm(mean(run_batch, fp64, true).gradient, options_.weight_decay, exact));
}

Score Objective::evaluate(std::span<const Batch> batches, const Tensors& w,
                          const PrecisionPolicy& policy, RandomStream random) {
  std::vector<PendingScore> scores;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    audience_.stop_if_asked();
    pass_.begin(Pass::Kind::plain, policy, state(Purpose::evaluation, w), random.fork(i));
    scores.push_back(
        problem_.model.start(pass_, batches[i], ledger_, {.gradients = false, .accuracy = true}));
  }
  Score sum;
  double count = 0;
  for (const PendingScore& pending : scores) {
    const Score score = pending.read(ledger_);
    sum.loss += score.loss * pending.count;
    if (score.accuracy) {
      sum.accuracy = sum.accuracy.value_or(0) + std::round(*score.accuracy * pending.count);
    }
    count += pending.count;
  }
  sum.loss = sum.loss / count + regularizer(w);
  if (sum.accuracy) *sum.accuracy /= count;
  return sum;
}

}  // namespace halp
