// Problems with a chosen condition number. The loops are plain, and the elementary functions are
// halp's own, so that a seed gives the same bits on every machine.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "halp/numerics/normal.hpp"
#include "loaders.hpp"
#include "support/checksum.hpp"

namespace halp {
namespace {

using Vector = std::vector<double>;
using Vectors = std::vector<Vector>;

double dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

Vectors gaussian(std::size_t count, std::size_t length, RandomStream random,
                 const DataOptions& options) {
  Vectors result;
  for (std::size_t i = 0; i < count; ++i) {
    options.poll();
    result.push_back(random_normal(length, random.fork(i)));
  }
  return result;
}

/// Gram-Schmidt, done twice to leave no more than rounding error. Each vector ends with this norm.
void orthogonalize(Vectors& vectors, double norm, const DataOptions& options) {
  for (std::size_t i = 0; i < vectors.size(); ++i) {
    Vector& v = vectors[i];
    for (std::size_t j = 0; j < 2 * i; ++j) {
      options.poll();
      const Vector& earlier = vectors[j % i];
      const double overlap = dot(v, earlier) / (norm * norm);
      for (std::size_t e = 0; e < v.size(); ++e) v[e] -= overlap * earlier[e];
    }
    const double factor = norm / std::sqrt(dot(v, v));
    for (double& x : v) x *= factor;
  }
}

/// Rows of an input and then its target.
std::vector<float> make_rows(const Vectors& latent, const Vectors& mixing, const Vectors& teacher,
                             const DataOptions& options, RandomStream random) {
  std::vector<float> rows;
  for (std::size_t i = 0; i < latent[0].size(); ++i) {
    options.poll();
    Vector x(mixing.size());
    for (std::size_t j = 0; j < x.size(); ++j) {
      for (std::size_t e = 0; e < x.size(); ++e) x[e] += latent[j][i] * mixing[j][e];
    }
    Vector y = random_normal(teacher.size(), random.fork(i));
    for (std::size_t c = 0; c < y.size(); ++c) {
      y[c] = dot(x, teacher[c]) / std::sqrt(x.size()) + options.synthetic.noise * y[c];
    }
    rows.insert(rows.end(), x.begin(), x.end());
    rows.push_back(options.prediction == Prediction::numbers
                       ? static_cast<float>(y[0])
                       : static_cast<float>(std::max_element(y.begin(), y.end()) - y.begin()));
  }
  return rows;
}

Examples examples_of(const std::vector<float>& rows, std::size_t features) {
  return {rows.size() / (features + 1), [&rows](std::size_t index, std::span<double> input) {
            const float* row = &rows[index * (input.size() + 1)];
            std::copy_n(row, input.size(), input.begin());
            return row[input.size()];
          }};
}

}  // namespace

Dataset load_synthetic(Engine& engine, const DataOptions& options) {
  const auto [samples, features, condition_number, noise, seed] = options.synthetic;
  const RandomStream random(seed);
  const std::size_t outputs =
      options.prediction == Prediction::numbers ? 1 : options.classes.value_or(10);

  // X = U·S·Vᵀ. The columns of U are orthogonal to each other and to the bias's column of ones.
  Vectors u = gaussian(features + 1, samples, random.fork(0), options);
  std::fill(u[0].begin(), u[0].end(), 1);
  orthogonalize(u, std::sqrt(samples), options);
  u.erase(u.begin());
  Vectors mixing = gaussian(features, features, random.fork(1), options);
  orthogonalize(mixing, 1, options);
  for (std::size_t j = 0; j < features; ++j) {
    const double place = static_cast<double>(j + 1) / static_cast<double>(features);
    for (double& x : mixing[j]) x *= math::exp(-math::log(condition_number) * place / 2);
  }

  const Vectors teacher = gaussian(outputs, features, random.fork(2), options);
  const auto train = make_rows(u, mixing, teacher, options, random.fork(3));
  const auto test = make_rows(gaussian(features, (samples + 3) / 4, random.fork(4), options),
                              mixing, teacher, options, random.fork(5));
  Dataset data = make_dataset(engine, options, {features}, outputs, examples_of(train, features),
                              examples_of(test, features));
  data.source = fmt::format("{} features, condition number {}, noise {}, seed {}", features,
                            condition_number, noise, seed);
  data.checksum = crc_after(crc_after(0, train), test);
  return data;
}

}  // namespace halp
