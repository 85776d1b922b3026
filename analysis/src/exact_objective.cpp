#include "exact_objective.hpp"

#include <fmt/format.h>

#include <numeric>

#include "halp/solvers/schedule.hpp"
#include "halp/solvers/train.hpp"

namespace halp {
namespace {

/// Only a label, since nothing is rounded.
constexpr Precision fp64{formats::fp64};

std::vector<const Parameter*> weights_of(const FiniteSum& model) {
  std::vector<const Parameter*> all;
  for (const Parameter& parameter : model.parameters()) all.push_back(&parameter);
  for (const Parameter& buffer : model.buffers()) all.push_back(&buffer);
  return all;
}

}  // namespace

void require_fitting(const Snapshot& snapshot, const FiniteSum& model) {
  const std::vector<const Parameter*> wanted = weights_of(model);
  if (snapshot.tensors.size() != wanted.size()) {
    throw InputError(fmt::format("the snapshot has {} tensors, but the model has {}",
                                 snapshot.tensors.size(), wanted.size()));
  }
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    const SnapshotTensor& tensor = snapshot.tensors[i];
    const std::size_t size = wanted[i]->shape.size();
    const bool trained = i < model.parameters().size();
    if (tensor.name != wanted[i]->name || tensor.shape != wanted[i]->shape ||
        tensor.center.size() != size || tensor.delta.size() != size ||
        (trained && tensor.gradient.size() != size)) {
      throw InputError(fmt::format("the snapshot's {} {} does not fit the model's {} {}",
                                   tensor.name, tensor.shape.text(), wanted[i]->name,
                                   wanted[i]->shape.text()));
    }
  }
}

std::vector<double> batch_weights(std::span<const Batch> batches, const SolverOptions& options) {
  const bool same = options.paper && options.solver.recenters;
  std::vector<double> weights;
  for (const Batch& batch : batches) weights.push_back(same ? 1 : batch.count);
  return weights;
}

// Two dry runs tell the cost of a batch from that of the regulariser.
ExactCost evaluation_cost(const AuditedRun& run, std::span<const Batch> batches) {
  ExactCost cost;
  const AuditedRun quiet(run.engine, run.sum, run.options);
  ExactObjective dry(quiet, make_cost_backend(cost));
  Tensors weights;
  for (const Parameter* weight : weights_of(run.sum)) {
    weights.push_back(dry.upload(weight->initial, weight->shape));
  }
  const double before = cost.seconds;
  dry.evaluate(batches.first(1), weights);
  if (batches.size() == 1) return cost;

  const double one = std::exchange(cost.seconds, before);
  dry.evaluate(std::array{batches[0], batches[0]}, weights);
  const auto size = [](const Batch& batch) {
    return batch.inputs ? static_cast<double>(batch.inputs.size()) : 1;
  };
  double inputs = 0;
  for (const Batch& batch : batches) inputs += size(batch);
  const double further = inputs / size(batches[0]) - 1;
  return {one + further * (cost.seconds - one), cost.bytes};
}

Tensor ExactObjective::upload(std::span<const double> values, const Shape& shape,
                              Contents contents) {
  Tensor tensor = engine_.empty(shape, fp64, contents);
  engine_.backend().upload(values, 0, tensor);
  return tensor;
}

Tensors ExactObjective::upload(const Snapshot& snapshot) {
  Tensors result;
  for (const SnapshotTensor& tensor : snapshot.tensors) {
    result.push_back(upload(tensor.center, tensor.shape));
  }
  return result;
}

void ExactObjective::add(const Tensor& to, const Operand& factor, const Tensor& x) {
  static const Program program =
      Program::trace([](const Expr& y, const Expr& a, const Expr& b) { return y + a * b; });
  engine_.map(program, {to, factor, x}, {to}, {});
}

Tensor ExactObjective::number(const Program& program, std::initializer_list<Operand> inputs) {
  Tensor result = engine_.measurement();
  engine_.map(program, inputs, {result}, {});
  return result;
}

ExactObjective::Value ExactObjective::run_batch(const Batch& batch, const Tensors& weights,
                                                RandomStream masks) {
  const auto copy = [&](const Tensor& x) {
    Tensor result = engine_.empty(x.shape(), x.precision(), x.contents());
    std::vector<double> elements(x.size());
    const int scale = run_.engine.backend().download(x, elements);
    engine_.backend().upload(elements, scale, result);
    return result;
  };
  const Batch exact = batch.with_tensors(copy);
  const std::size_t trained = run_.sum.parameters().size();
  const PrecisionPolicy policy = PrecisionPolicy::uniform(fp64);
  pass_.begin(Pass::Kind::plain, policy,
              {.parameters = std::span(weights).first(trained),
               .buffers = std::span(weights).subspan(trained),
               .masks = masks},
              RandomStream());
  PendingScalars pending(engine_.backend());
  const PendingScore score = run_.sum.evaluate(pass_, exact, pending, {});
  return {pending.unread()[score.loss.first], {pass_.gradients().begin(), pass_.gradients().end()}};
}

// f = Σ sᵢ·fᵢ + ½λ‖w‖² and ∇f = Σ sᵢ·∇fᵢ + λw, where the shares sᵢ sum to 1.
ExactObjective::Value ExactObjective::evaluate(std::span<const Batch> batches,
                                               const Tensors& weights, std::size_t step,
                                               double seconds) {
  static const Program divide = Program::trace([](const Expr& a, const Expr& b) { return a / b; });
  static const Program multiply =
      Program::trace([](const Expr& a, const Expr& b) { return a * b; });
  const double lambda = run_.options.penalty();
  Value mean{engine_.zeros({}, fp64), {}};
  static const Program weigh = Program::trace([](auto w, auto pull) { return total(w * pull); });
  std::span<const double> penalties;
  if (run_.options.automatic) penalties = run_.options.automatic->penalties;
  for (std::size_t i = 0; i < run_.sum.parameters().size(); ++i) {
    const Tensor& w = weights[i];
    const Tensor& pull = mean.gradient.emplace_back(engine_.empty(w.shape(), fp64));
    if (penalties.empty()) {
      engine_.map(multiply, {w, lambda}, {pull}, {});
      if (lambda != 0) add(mean.loss, lambda / 2, engine_.total_squares(w));
      continue;
    }
    engine_.map(multiply, {w, upload(penalties.first(w.size()), w.shape())}, {pull}, {});
    add(mean.loss, 0.5, number(weigh, {w, pull}));
    penalties = penalties.subspan(w.size());
  }
  const std::vector<double> counts = batch_weights(batches, run_.options);
  const RandomStream masks =
      Schedule(run_.options, run_.sum.batches().size()).masks(run_.options.automatic ? 0 : step);
  const double total = std::accumulate(counts.begin(), counts.end(), 0.0);
  for (std::size_t batch = 0; batch < batches.size(); ++batch) {
    const Tensor count = upload({&counts[batch], 1}, {});
    const Tensor share = number(divide, {count, total});
    const auto [loss, gradient] = run_batch(batches[batch], weights, masks.fork(batch));
    add(mean.loss, share, loss);
    for (std::size_t i = 0; i < gradient.size(); ++i) add(mean.gradient[i], share, gradient[i]);
    run_.progress(seconds * counts[batch] / total);
  }
  return mean;
}

}  // namespace halp
