#include "solvers/support.hpp"

#include <algorithm>
#include <cmath>

#include "halp/nn/models.hpp"
#include "halp/numerics/normal.hpp"

namespace halp::test {

Examples::Examples(std::string model_name, std::size_t example_count, std::size_t feature_count,
                   std::size_t batch_length)
    : model(std::move(model_name)),
      count(example_count),
      features(feature_count),
      batch_size(batch_length),
      outputs(model == "linreg" ? 1 : 3),
      x(random_normal(count * features, RandomStream(1))),
      y(random_normal(count, RandomStream(2))) {
  // Inputs of about unit length, so that one learning rate suits every size.
  for (double& value : x) value = static_cast<float>(value / std::sqrt(features));
  for (double& value : y) {
    value = outputs == 1 ? static_cast<float>(value) : std::clamp(std::round(value) + 1, 0.0, 2.0);
  }
}

void Record::on_recentering(const RecenteringEvent& event) {
  numbers.insert(numbers.end(), {static_cast<double>(event.step), event.loss, event.full_grad_norm,
                                 event.delta_norm});
}

void Record::on_step(const StepEvent& event) {
  numbers.insert(numbers.end(), {static_cast<double>(event.step), event.learning_rate, event.loss,
                                 event.regularizer, event.grad_norm});
  losses.push_back(event.loss);
}

void Record::on_epoch(const EpochEvent& event) {
  numbers.insert(numbers.end(),
                 {static_cast<double>(event.epoch), event.train_loss, event.test_loss.value()});
}

void Record::on_state(const EpochEvent& /*event*/, const SolverState& state) {
  states.push_back(state);
}

Toy::Toy(const Examples& examples, std::unique_ptr<Backend> backend)
    : engine(std::move(backend)),
      model(find_model(examples.model)
                .make({.example = {examples.features}, .outputs = examples.outputs})) {
  const Tensor x =
      engine.from_values(examples.x, {examples.count, examples.features}, {}, Contents::data);
  const Tensor y = engine.from_values(examples.y, {examples.count, 1}, {},
                                      examples.outputs == 1 ? Contents::data : Contents::indices);
  for (std::size_t first = 0; first < examples.count; first += examples.batch_size) {
    const std::size_t count = std::min(examples.batch_size, examples.count - first);
    batches.push_back({x.slice(first, count), y.slice(first, count), static_cast<double>(count)});
  }
}

Record Toy::run(const SolverOptions& options, Start start, Observer* also) {
  Record record;
  std::vector<Observer*> observers{&record};
  if (also != nullptr) observers.push_back(also);
  record.summary = train(problem(), options, observers, std::move(start));
  for (const Tensor& parameter : record.summary.parameters) {
    std::ranges::copy(engine.values(parameter), std::back_inserter(record.weights));
  }
  return record;
}

std::vector<double> Toy::initial_weights() const {
  std::vector<double> weights;
  for (const Parameter& parameter : model.parameters()) {
    std::ranges::copy(parameter.initial, std::back_inserter(weights));
  }
  return weights;
}

SolverOptions fp64_options(const std::string& solver) {
  SolverOptions options{.solver = solver,
                        .precision = PrecisionPolicy::uniform({formats::fp64}, formats::fp64),
                        .epochs = 4,
                        .learning_rate = 0.1,
                        .momentum = 0.5,
                        .weight_decay = 0.05};
  options.precision.accumulation = Accumulation{formats::fp64};
  return options;
}

SolverOptions stochastic_options(const std::string& solver) {
  SolverOptions options = fp64_options(solver);
  options.precision =
      PrecisionPolicy::uniform({formats::e4m3.saturating(), Rounding::stoc, Scaling::tensor});
  options.shuffle = true;
  return options;
}

SolverOptions fixed_point_options(const std::string& solver, int bits, Rounding rounding) {
  SolverOptions options = fp64_options(solver);
  options.precision.formats[0] = formats::integer(bits);
  options.precision.roundings[0] = rounding;
  options.fixed_point = {.mu = 0.2};
  return options;
}

SolverOptions mixed_options(const std::string& solver, bool dynamic) {
  SolverOptions options = fp64_options(solver);
  options.precision = {.formats = {formats::fp16, formats::fp16, formats::fp16, formats::fp32},
                       .master_weights = true};
  options.loss_scaling = {dynamic ? 0x1p20 : 0x1p10, dynamic, 3};
  return options;
}

}  // namespace halp::test
