// With an anchor o, a batch's estimate is g = d + ∇f(o) + λw, where d = ∇fᵢ(w) - ∇fᵢ(o). Without
// one, the terms in o are absent. Either way the objective's gradient is g with the mean of d for
// d.
#include "error_budget.hpp"

#include <cmath>

namespace halp {
namespace {

Tensors in_fp64(Objective& objective, const HostTensors& tensors) {
  Tensors result;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    result.push_back(objective.engine().from_values(
        tensors[i].values, objective.tensors().describe(i).shape, {formats::fp64}));
  }
  return result;
}

HostTensors batch_gradient(Objective& objective, std::size_t batch, const Tensors& w) {
  objective.run(batch, Pass::Kind::plain, PrecisionPolicy::uniform({formats::fp64}),
                objective.state(Purpose::gradient, w), RandomStream());
  return to_host(objective.engine(), objective.gradients());
}

/// One parameter's running means over the batches, by West's weighted form of Welford's method.
struct Moments {
  explicit Moments(std::size_t size) : mean(size), rest(size) {}

  /// `share` is the batch's part of the weight so far.
  void add(std::span<const double> d, double share) {
    double squares = 0;
    for (std::size_t k = 0; k < d.size(); ++k) {
      const double deviation = d[k] - mean[k];
      squares += deviation * deviation;
      mean[k] += share * deviation;
    }
    variance = (1 - share) * (variance + share * squares);
  }

  std::vector<double> mean;     // Of d.
  std::vector<double> rest;     // ∇f(o), and in the end λw too.
  std::vector<double> sampled;  // The step's own d.
  double variance = 0;          // Of d.
};

std::vector<Moments> moments_over_batches(Objective& objective, const SampledStep& step) {
  const Tensors w = in_fp64(objective, step.weights);
  const Tensors anchor = in_fp64(objective, step.anchor);
  std::vector<Moments> moments;
  moments.reserve(objective.tensors().trained());
  for (std::size_t i = 0; i < objective.tensors().trained(); ++i) moments.emplace_back(w[i].size());
  const std::span<const Batch> batches = objective.sum().batches();
  // Under the paper's numerics a full pass weighs all batches alike, and that is no rounding error.
  const bool alike = objective.options().paper && objective.options().solver.recenters;
  const auto weight_of = [alike](const Batch& batch) { return alike ? 1.0 : batch.count; };
  double all = 0;
  for (const Batch& batch : batches) all += weight_of(batch);
  double so_far = 0;
  for (std::size_t batch = 0; batch < batches.size(); ++batch) {
    objective.observers().stop_if_asked();
    const double count = weight_of(batches[batch]);
    so_far += count;
    HostTensors d = batch_gradient(objective, batch, w);
    const HostTensors at_anchor =
        anchor.empty() ? HostTensors() : batch_gradient(objective, batch, anchor);
    for (std::size_t i = 0; i < at_anchor.size(); ++i) {
      add_multiple(d[i].values, -1, at_anchor[i].values);
      add_multiple(moments[i].rest, count / all, at_anchor[i].values);
    }
    for (std::size_t i = 0; i < d.size(); ++i) {
      moments[i].add(d[i].values, count / so_far);
      if (batch == step.batch) moments[i].sampled = d[i].values;
    }
  }
  return moments;
}

double distance(std::vector<double> a, std::span<const double> b) {
  add_multiple(a, -1, b);
  return norm(a);
}

}  // namespace

std::vector<GradientError> split_error(Objective& objective, const SampledStep& step) {
  std::vector<GradientError> errors;
  for (auto& [gradient, rest, exact, variance] : moments_over_batches(objective, step)) {
    const std::size_t i = errors.size();
    const double sampling = distance(exact, gradient);
    add_multiple(rest, objective.options().penalty(), step.weights[i].values);
    add_multiple(gradient, 1, rest);
    add_multiple(exact, 1, rest);
    const std::vector<double>& estimate = step.estimate[i].values;
    errors.push_back({objective.tensors().describe(i).name, norm(gradient), sampling, variance,
                      distance(estimate, exact), distance(estimate, gradient)});
  }
  return errors;
}

}  // namespace halp
