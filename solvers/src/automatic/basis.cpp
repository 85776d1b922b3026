#include "automatic/basis.hpp"

#include <numeric>

#include "automatic/eigensystem.hpp"

namespace halp::automatic {
namespace {

constexpr std::size_t most_whitened_features = 4096;
/// Each example is added to this many rows, so that no two rare ones hide each other.
constexpr std::size_t sketch_copies = 4;
/// The part of a feature's mean square that is lost in the Gram matrix's rounding errors.
constexpr double gram_error = 1e-14;

/// A sketch with 4 rows for each feature whitens to a condition number of 9, and one with 32 to 2.
/// Within those bounds it adds a quarter to the cost of X·P.
std::size_t sketch_height(std::size_t examples, std::size_t features) {
  return std::min(examples, std::clamp(examples / 4, 4 * features + 8, 32 * features + 8));
}

void read(Engine& engine, const Tensor& tensor, Vector& numbers) {
  numbers.resize(tensor.size());
  const int scale = engine.backend().download(tensor, numbers);
  if (scale != 0) numbers = times(std::ldexp(1.0, scale), std::move(numbers));
}

}  // namespace

Basis::Basis(Context& context)
    : context_(context),
      parameter_(context.choices().step ? std::nullopt : context.sum().linear_parameter()),
      squared_lengths_(context.size(), 1),
      penalties_(context.penalties),
      batches_(context.sum().batches().size()) {
  if (!parameter_) return;
  features_ = context.sum().parameters()[*parameter_].shape.columns();
  scales_ = mean_squares();
  const double lambda = mean_penalty();
  for (double& x : scales_) x = std::isnormal(x + lambda) ? 1 / std::sqrt(x + lambda) : 1;
  squared_lengths_ = pull_back(pull_back(squared_lengths_));
  penalties_ = pull_back(pull_back(penalties_));
}

double Basis::mean_penalty() const {
  const auto own = context_.part(context_.penalties, *parameter_);
  return std::accumulate(own.begin(), own.end(), 0.0) / static_cast<double>(own.size());
}

Tensor Basis::wide(std::span<const double> numbers, const Shape& shape) const {
  Tensor tensor = context_.engine().empty(shape, {formats::fp64});
  context_.engine().backend().upload(numbers, 0, tensor);
  return tensor;
}

Vector Basis::mean_squares() {
  Vector sums(features_);
  Vector x;
  Vector columns;
  double rows = 0;
  for (const Batch& batch : context_.sum().batches()) {
    context_.objective.observers().stop_if_asked();
    read(context_.engine(), batch.inputs, x);
    context_.count_setup(batch.count / context_.examples, static_cast<double>(x.size()));
    if (batch.sparse) {
      read(context_.engine(), batch.sparse->columns, columns);
      for (std::size_t i = 0; i < x.size(); ++i) {
        sums.at(static_cast<std::size_t>(columns[i])) += x[i] * x[i];
      }
      rows += static_cast<double>(batch.sparse->height);
      continue;
    }
    for (std::size_t first = 0; first < x.size(); first += features_, ++rows) {
      for (std::size_t j = 0; j < features_; ++j) sums[j] += x[first + j] * x[first + j];
    }
  }
  return times(1 / rows, std::move(sums));
}

std::optional<double> Basis::whitening_cost() const {
  if (!parameter_ || whitened() || !context_.choices().whitens) return std::nullopt;
  if (context_.sum().batches()[0].sparse || features_ > most_whitened_features) return std::nullopt;
  const auto d = static_cast<double>(features_);
  const auto examples = static_cast<std::size_t>(context_.examples);
  return static_cast<double>(examples + sketch_height(examples, features_)) * d * d +
         eigensystem_cost(d);
}

// AᵀA ≈ XᵀX / n, where each row of A is a sum of examples with random signs.
Vector Basis::sketched_gram() {
  std::size_t examples = 0;
  for (const Batch& batch : context_.sum().batches()) examples += batch.inputs.size() / features_;
  const std::size_t height = sketch_height(examples, features_);
  const std::size_t copies = height == examples ? 1 : sketch_copies;
  const double weight = 1 / std::sqrt(static_cast<double>(examples * copies));
  const RandomStream random = context_.fresh_bits();
  Vector sketch(height * features_);
  Vector x;
  std::size_t count = 0;
  for (const Batch& batch : context_.sum().batches()) {
    context_.objective.observers().stop_if_asked();
    read(context_.engine(), batch.inputs, x);
    for (std::size_t i = 0; i < x.size() / features_ * copies; ++i, ++count) {
      const std::uint64_t bits = random.bits(count) * std::uint64_t{2 * height} >> 32;
      double* to = &sketch[(copies == 1 ? count : bits / 2) * features_];
      const double* from = &x[i / copies * features_];
      const double factor = bits % 2 == 0 ? weight : -weight;
      for (std::size_t j = 0; j < features_; ++j) to[j] += factor * from[j];
    }
  }
  context_.count_setup(1, static_cast<double>((count + sketch.size()) * features_));
  const Tensor a = wide(sketch, {height, features_});
  return context_.engine().values(context_.engine().gemm(a, a, {.a = true}, {formats::fp64}));
}

void Basis::whiten() {
  Vector gram = sketched_gram();
  Vector diagonal(features_);
  for (std::size_t j = 0; j < features_; ++j) {
    double& entry = gram[j * features_ + j];
    entry = entry * (1 + gram_error) + mean_penalty();
    diagonal[j] = entry = std::isnormal(entry) ? entry : 1;
  }
  auto [values, vectors, multiply_adds] = eigensystem(std::move(gram), features_);
  context_.count_setup(0, multiply_adds);
  for (std::size_t i = 0; i < features_; ++i) {
    const std::span v(&vectors[i * features_], features_);
    double usual = 0;  // The eigenvalue, had the features been uncorrelated.
    for (std::size_t j = 0; j < features_; ++j) usual += v[j] * v[j] * diagonal[j];
    // Where features are dependent, stretching their null direction would only stretch noise.
    const double value = values[i] > 4 * gram_error * usual ? values[i] : usual;
    for (double& element : v) element /= std::sqrt(value);
  }
  matrix_ = wide(vectors, {features_, features_});
  for (double& element : vectors) element *= element;
  const Tensor squares = wide(vectors, {features_, features_});
  squared_lengths_ = apply(Vector(context_.size(), 1), squares, false);
  penalties_ = apply(context_.penalties, squares, false);
  std::ranges::fill(batches_, std::nullopt);
}

Vector Basis::apply(Vector x, const Tensor& matrix, bool transposed) const {
  if (!parameter_) return x;
  const std::span own = context_.part(x, *parameter_);
  context_.work.wide_multiply_adds += static_cast<double>(own.size() * (matrix ? features_ : 1));
  if (matrix) {
    const Tensor rows = wide(own, {own.size() / features_, features_});
    Engine& engine = context_.engine();
    engine.backend().download(engine.gemm(rows, matrix, {.b = !transposed}, {formats::fp64}), own);
    return x;
  }
  for (std::size_t first = 0; first < own.size(); first += features_) {
    for (std::size_t j = 0; j < features_; ++j) own[first + j] *= scales_[j];
  }
  return x;
}

const Batch& Basis::batch(std::size_t index) {
  const Batch& given = context_.sum().batches()[index];
  if (!parameter_) return given;
  if (!batches_[index]) {
    batches_[index].emplace(given).inputs = transformed(given);
    context_.count_setup(context_.share(index),
                         static_cast<double>(given.inputs.size() * (matrix_ ? features_ : 1)));
  }
  return *batches_[index];
}

// X·P, rounded once.
Tensor Basis::transformed(const Batch& batch) {
  static const Program multiply = Program::trace([](auto x, auto scale) { return x * scale; });
  Engine& engine = context_.engine();
  const Precision precision = context_.options().precision.at(input_layer, Role::activation);
  const Site site{input_layer, "data", context_.fresh_bits()};
  const Tensor x = batch.sparse
                       ? batch.inputs
                       : batch.inputs.reshaped({batch.inputs.size() / features_, features_});
  const Tensor result = engine.empty(x.shape(), precision, Contents::data);
  if (matrix_) {
    engine.map(multiply, {engine.gemm(x, matrix_, {.b = true}, {formats::fp64}), 1.0}, {result},
               site);
  } else if (batch.sparse) {
    const Tensor scales = engine.gather(wide(scales_, {features_, 1}), batch.sparse->columns);
    engine.map(multiply, {x, scales}, {result}, site);
  } else {
    engine.map(multiply, {x, wide(scales_, {features_})}, {result}, site);
  }
  return result.reshaped(batch.inputs.shape());
}

}  // namespace halp::automatic
