#include "solvers/textbook.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace halp::test {
namespace {

using Vector = std::vector<double>;

struct Evaluation {
  double loss = 0;
  Vector gradient;
};

/// The mean over the examples from `first` to before `end`.
Evaluation evaluate(const Examples& data, const Vector& w, std::size_t first, std::size_t end) {
  const std::size_t bias = data.outputs * data.features;
  const auto count = static_cast<double>(end - first);
  Evaluation result{0, Vector(w.size())};
  for (std::size_t n = first; n < end; ++n) {
    const double* x = &data.x[n * data.features];
    Vector z(data.outputs);
    double partition = 0;
    for (std::size_t k = 0; k < z.size(); ++k) {
      z[k] = std::inner_product(x, x + data.features, &w[k * data.features], w[bias + k]);
      partition += std::exp(z[k]);
    }
    for (std::size_t k = 0; k < z.size(); ++k) {
      double slope = z[k] - data.y[n];
      if (data.model == "linreg") {
        result.loss += slope * slope / 2 / count;
      } else {
        const bool right = static_cast<double>(k) == data.y[n];
        slope = std::exp(z[k]) / partition - (right ? 1 : 0);
        if (right) result.loss += (std::log(partition) - z[k]) / count;
      }
      for (std::size_t j = 0; j < data.features; ++j) {
        result.gradient[k * data.features + j] += slope * x[j] / count;
      }
      result.gradient[bias + k] += slope / count;
    }
  }
  return result;
}

Evaluation evaluate_batch(const Examples& data, const Vector& w, std::size_t batch) {
  return evaluate(data, w, batch * data.batch_size,
                  std::min((batch + 1) * data.batch_size, data.count));
}

Vector mean_of_batch_means(const Examples& data, const Vector& w) {
  Vector mean(w.size());
  for (std::size_t batch = 0; batch < data.batches(); ++batch) {
    const Vector g = evaluate_batch(data, w, batch).gradient;
    for (std::size_t j = 0; j < w.size(); ++j)
      mean[j] += g[j] / static_cast<double>(data.batches());
  }
  return mean;
}

double squared_norm(const Vector& v) {
  return std::inner_product(v.begin(), v.end(), v.begin(), 0.0);
}

}  // namespace

TextbookRun textbook_run(const Examples& examples, const SolverOptions& options, Vector w) {
  const bool svrg = options.solver.ends_with("svrg");
  const std::size_t batches = examples.batches();
  const std::size_t period = options.period > 0 ? options.period : batches;
  double alpha = options.learning_rate;
  Vector v(w.size());
  Vector snapshot;
  Vector full;
  Vector losses;
  for (std::size_t step = 0; step < options.epochs * batches; ++step) {
    for (const std::size_t milestone : options.lr_milestones) {
      if (step == milestone * batches) alpha *= options.lr_gamma;
    }
    if (step % period == 0) {
      snapshot = w;
      full = options.paper ? mean_of_batch_means(examples, w)
                           : evaluate(examples, w, 0, examples.count).gradient;
    }
    const auto [loss, g] = evaluate_batch(examples, w, step % batches);
    const Vector at_snapshot = evaluate_batch(examples, snapshot, step % batches).gradient;
    for (std::size_t j = 0; j < w.size(); ++j) {
      const double d = g[j] + (svrg ? full[j] - at_snapshot[j] : 0) + options.weight_decay * w[j];
      v[j] = options.momentum * v[j] + d;
      w[j] -= alpha * v[j];
    }
    losses.push_back(loss + options.weight_decay / 2 * squared_norm(w));
  }
  return {w, losses};
}

double textbook_gradient_norm(const Examples& examples, double lambda, const Vector& w) {
  Vector g = evaluate(examples, w, 0, examples.count).gradient;
  for (std::size_t j = 0; j < w.size(); ++j) g[j] += lambda * w[j];
  return std::sqrt(squared_norm(g));
}

}  // namespace halp::test
