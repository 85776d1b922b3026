#include "halp/analysis/audit.hpp"

#include <algorithm>
#include <cmath>

#include "exact_objective.hpp"
#include "run_arithmetic.hpp"

namespace halp {
namespace {

/// Whether a batch's tensors are more than a row of inputs and some targets for each example.
bool is_opaque(const Batch& batch) { return batch.sparse || !batch.extras.empty(); }

std::size_t examples_in(const Batch& batch) {
  if (is_opaque(batch)) return static_cast<std::size_t>(batch.count);
  return batch.widths.empty() ? batch.inputs.shape()[0] : batch.widths[0];
}

/// The batches on which delta passes are audited. Each costs two passes in 50 digits.
std::span<const Batch> delta_batches(std::span<const Batch> sample) {
  return sample.first(std::clamp<std::size_t>(sample.size() / 8, 1, 4));
}

/// The root is taken in 50 digits too, since a double's square can underflow.
Tensor root(ExactObjective& exact, const Tensor& squares) {
  static const Program program = Program::trace([](const Expr& x) { return sqrt(x); });
  return exact.number(program, {squares});
}

double norm(ExactObjective& exact, const Tensor& x) {
  return exact.engine().value(root(exact, exact.engine().total_squares(x)));
}

/// ‖a - b‖
double distance(ExactObjective& exact, const Tensor& a, std::span<const double> b) {
  static const Program program =
      Program::trace([](const Expr& x, const Expr& y) { return total_squares(x - y); });
  const Tensor uploaded = exact.upload(b, a.shape());
  return exact.engine().value(root(exact, exact.number(program, {a, uploaded})));
}

Audit compare(ExactObjective& exact, const ExactObjective::Value& truth, const Snapshot& believed) {
  static const Program subtract =
      Program::trace([](const Expr& a, const Expr& b) { return b - a; });
  Engine& engine = exact.engine();
  Audit result{.loss = engine.value(truth.loss),
               .loss_digits = exact_digits(truth.loss),
               .believed_loss = believed.loss,
               .loss_error = engine.value(exact.number(subtract, {truth.loss, believed.loss}))};
  const Tensor squares = engine.zeros({}, {formats::fp64});
  for (std::size_t i = 0; i < truth.gradient.size(); ++i) {
    const SnapshotTensor& tensor = believed.tensors[i];
    const Tensor part = engine.total_squares(truth.gradient[i]);
    exact.add(squares, 1.0, part);
    const Deviation deviation{engine.value(root(exact, part)),
                              distance(exact, truth.gradient[i], tensor.gradient)};
    result.parameters.emplace_back(tensor.name, deviation);
    result.gradient.error = std::hypot(result.gradient.error, deviation.error);
    for (const double x : tensor.gradient) {
      result.believed_grad_norm = std::hypot(result.believed_grad_norm, x);
    }
  }
  const Tensor total = root(exact, squares);
  result.gradient.norm = engine.value(total);
  result.grad_norm_digits = exact_digits(total);
  return result;
}

Deviation audit_delta_passes(const AuditedRun& run, ExactObjective& exact, const Snapshot& snapshot,
                             std::span<const Batch> batches, double seconds) {
  DeltaPasses passes(run, snapshot);
  const auto upload = [&](const Tensor& x) {
    return exact.upload(run.engine.values(x), x.shape());
  };
  const auto count = static_cast<double>(batches.size());
  Deviation total;
  for (const Batch& batch : batches) {
    Tensors weights;
    for (const Tensor& center : passes.centers()) weights.push_back(upload(center));
    const Tensors before = exact.run_batch(batch, weights).gradient;
    run.progress(seconds / count / 2);
    for (std::size_t i = 0; i < before.size(); ++i) {
      exact.add(weights[i], 1.0, upload(passes.deltas()[i]));
    }
    const Tensors after = exact.run_batch(batch, weights).gradient;
    const std::span<const Tensor> believed = passes.gradient_change(batch);
    for (std::size_t i = 0; i < after.size(); ++i) {
      // A copy, since two parameters may share one gradient, as an LSTM's biases do.
      const Tensor change = exact.engine().convert(after[i], after[i].precision(), {});
      exact.add(change, -1.0, before[i]);
      total.norm = std::hypot(total.norm, norm(exact, change));
      total.error =
          std::hypot(total.error, distance(exact, change, run.engine.values(believed[i])));
    }
    run.progress(seconds / count / 2);
  }
  return {total.norm / std::sqrt(count), total.error / std::sqrt(count)};
}

/// What the parts of one snapshot's audit take.
struct Costs {
  Costs(const AuditedRun& run, std::span<const Batch> sample)
      : evaluation(evaluation_cost(run, sample)) {
    double weights = 0;
    for (const auto list : {run.sum.parameters(), run.sum.buffers()}) {
      for (const Parameter& weight : list) weights += static_cast<double>(weight.shape.size());
    }
    // For each weight: reading three doubles and repeating a step, and two squares in 50 digits.
    rest = {weights * 500e-9, weights * 200};
    if (makes_delta_passes(run.options)) {
      delta_seconds = 2 * evaluation_cost(run, delta_batches(sample)).seconds;
    }
  }

  ExactCost evaluation;
  ExactCost rest;
  double delta_seconds = 0;
};

bool has_moved(const Snapshot& snapshot) {
  return std::ranges::any_of(snapshot.tensors, [](const SnapshotTensor& tensor) {
    return tensor.trained && std::ranges::any_of(tensor.delta, [](double x) { return x != 0; });
  });
}

/// The greatest number from 1 to `most` for which a condition holds, or else 1.
std::size_t greatest(std::size_t most, const std::function<bool(std::size_t)>& holds) {
  std::size_t least = 1;
  while (least < most) {
    const std::size_t middle = most - (most - least) / 2;
    if (holds(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

/// The largest sample that fits the time: whole batches, unless not even one fits.
std::size_t affordable_sample(const AuditedRun& run, double seconds) {
  const std::span<const Batch> train = run.sum.batches();
  const auto fits = [&](std::size_t examples) {
    return audit_cost(run, examples).seconds <= seconds;
  };
  if (!fits(examples_in(train[0]))) return greatest(examples_in(train[0]), fits);
  const auto in_first = [&](std::size_t batches) { return count_examples(train.first(batches)); };
  return in_first(greatest(train.size(), [&](std::size_t n) { return fits(in_first(n)); }));
}

}  // namespace

std::size_t count_examples(std::span<const Batch> batches) {
  std::size_t count = 0;
  for (const Batch& batch : batches) count += examples_in(batch);
  return count;
}

std::vector<Batch> first_examples(std::span<const Batch> batches, std::size_t examples) {
  std::vector<Batch> sample;
  for (std::size_t i = 0; i < batches.size() && examples > 0; ++i) {
    Batch& batch = sample.emplace_back(batches[i]);
    if (is_opaque(batch)) {
      examples -= std::min(examples, examples_in(batch));
      continue;
    }
    const std::size_t targets = batch.targets.shape()[0];
    const bool padded =
        batch.inputs.contents() == Contents::indices && batch.count != static_cast<double>(targets);
    if (examples < examples_in(batch) && batch.widths.empty() && !padded) {
      const std::size_t kept = targets / examples_in(batch) * examples;
      batch = {batch.inputs.slice(0, examples), batch.targets.slice(0, kept),
               static_cast<double>(kept)};
    }
    examples -= std::min(examples, examples_in(batch));
  }
  return sample;
}

Audit audit(const AuditedRun& run, const Snapshot& snapshot, std::size_t examples) {
  require_fitting(snapshot, run.sum);
  const std::vector<Batch> sample = first_examples(run.sum.batches(), examples);
  if (sample.empty()) throw InputError("an audit needs at least one example");
  const bool stored = count_examples(sample) == count_examples(run.sum.batches());
  const Costs costs(run, sample);

  ExactObjective exact(run, make_exact_backend(run.threads));
  const auto compare_with = [&](const Snapshot& believed, std::size_t step) {
    const Tensors weights = exact.upload(believed);
    return compare(exact, exact.evaluate(sample, weights, step, costs.evaluation.seconds),
                   believed);
  };
  // A snapshot has the dropout masks of the step after it, or under SGD of the step before it. One
  // that is repeated is the first of a new run.
  const std::size_t step = snapshot.step - (run.options.solver.recenters ? 0 : 1);
  Audit result = stored ? compare_with(snapshot, step)
                        : compare_with(repeat_snapshot(run, snapshot, sample), 0);
  result.step = snapshot.step;
  result.stored = stored;
  run.progress(costs.rest.seconds);
  if (makes_delta_passes(run.options) && has_moved(snapshot)) {
    result.delta_pass =
        audit_delta_passes(run, exact, snapshot, delta_batches(sample), costs.delta_seconds);
  } else {
    run.progress(costs.delta_seconds);
  }
  return result;
}

ExactCost audit_cost(const AuditedRun& run, std::size_t examples) {
  const std::vector<Batch> sample = first_examples(run.sum.batches(), examples);
  if (sample.empty()) throw InputError("an audit needs at least one example");
  const Costs costs(run, sample);
  return {costs.evaluation.seconds + costs.rest.seconds + costs.delta_seconds,
          costs.evaluation.bytes + costs.rest.bytes};
}

AuditPlan plan_audit(const AuditedRun& run, std::size_t snapshots, const AuditRequest& request) {
  if (snapshots == 0 || request.snapshots == 0U) throw InputError("an audit needs a snapshot");
  const auto snapshots_that_fit = [&](std::size_t examples) {
    const double fitting = request.seconds / audit_cost(run, examples).seconds;
    return static_cast<std::size_t>(std::clamp(fitting, 1.0, static_cast<double>(snapshots)));
  };
  const std::span<const Batch> train = run.sum.batches();
  std::size_t count = snapshots_that_fit(request.examples.value_or(count_examples(train)));
  if (count < 2 && !request.examples) count = snapshots_that_fit(examples_in(train[0]));
  count = std::min(request.snapshots.value_or(count), snapshots);

  const std::size_t examples =
      request.examples ? *request.examples
                       : affordable_sample(run, request.seconds / static_cast<double>(count));
  AuditPlan plan{count_examples(first_examples(train, examples)), {}, audit_cost(run, examples)};
  plan.cost.seconds *= static_cast<double>(count);
  for (std::size_t i = 0; i < count; ++i) {
    plan.rows.push_back(count == 1 ? snapshots - 1 : i * (snapshots - 1) / (count - 1));
  }
  return plan;
}

}  // namespace halp
