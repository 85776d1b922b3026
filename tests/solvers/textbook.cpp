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
  const bool svrg = options.solver.name.ends_with("svrg");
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

TextbookRun textbook_fixed_point(const Examples& examples, const SolverOptions& options, int bits,
                                 Vector w, int& clamped) {
  const double lambda = options.weight_decay;
  const auto gradient = [&](const Vector& at, std::optional<std::size_t> batch) {
    Vector g =
        (batch ? evaluate_batch(examples, at, *batch) : evaluate(examples, at, 0, examples.count))
            .gradient;
    for (std::size_t j = 0; j < g.size(); ++j) g[j] += lambda * at[j];
    return g;
  };
  const double top = std::ldexp(1, bits - 1) - 1;
  const auto step_for = [&](const Vector& g) {
    return std::sqrt(squared_norm(g)) / (options.fixed_point->mu * top);
  };
  double s = options.fixed_point->step.value_or(step_for(gradient(w, {})));
  const auto quantize = [&](double x) {
    const double code = std::nearbyint(x / s);
    clamped += code > top || code < -top - 1 ? 1 : 0;
    return s * std::clamp(code, -top - 1, top);
  };

  const bool halp = options.solver.name == "halp";
  if (!halp) std::ranges::transform(w, w.begin(), quantize);
  Vector v(w.size());
  Vector snapshot;
  Vector full;
  Vector losses;
  for (std::size_t step = 0; step < options.epochs * examples.batches(); ++step) {
    if (step % options.period == 0) {
      snapshot = w;
      full = gradient(w, {});
      if (halp) s = step_for(full);
    }
    const std::size_t batch = step % examples.batches();
    const double loss = evaluate_batch(examples, w, batch).loss;
    const Vector g = gradient(w, batch);
    const Vector at_snapshot = gradient(snapshot, batch);
    for (std::size_t j = 0; j < w.size(); ++j) {
      v[j] = options.momentum * v[j] + g[j] +
             (options.solver.name == "lp-sgd" ? 0 : full[j] - at_snapshot[j]);
      const double origin = halp ? snapshot[j] : 0;
      w[j] = origin + quantize(w[j] - origin - options.learning_rate * v[j]);
    }
    losses.push_back(loss + lambda / 2 * squared_norm(w));
  }
  return {w, losses};
}

double textbook_gradient_norm(const Examples& examples, double lambda, const Vector& w) {
  Vector g = evaluate(examples, w, 0, examples.count).gradient;
  for (std::size_t j = 0; j < w.size(); ++j) g[j] += lambda * w[j];
  return std::sqrt(squared_norm(g));
}

}  // namespace halp::test
