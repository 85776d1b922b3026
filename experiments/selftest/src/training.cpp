// A few steps of a run, on made-up examples.
#include <fmt/format.h>

#include "halp/nn/packing.hpp"
#include "halp/numerics/normal.hpp"
#include "halp/solvers/train.hpp"
#include "mirror.hpp"

namespace halp {
namespace {

constexpr std::size_t classes = 10;
constexpr std::size_t vocabulary = 23;
constexpr std::size_t training_batches = 3;

Shape example_for(const NamedModel& model) {
  return model.intake == Intake::images ? Shape{28, 28, 3} : Shape{45};
}

Batch made_up_batch(Engine& engine, const NamedModel& model, RandomStream random) {
  const auto draw = [&](const Shape& shape, std::size_t limit) {
    random = random.fork(0);
    std::vector<double> values = random_normal(shape.size(), random);
    for (std::size_t i = 0; limit > 0 && i < values.size(); ++i) {
      values[i] = static_cast<double>(random.fork(1).bits(i) % limit);
    }
    return engine.from_values(values, shape, {}, limit > 0 ? Contents::indices : Contents::data);
  };
  if (model.intake == Intake::words) {
    // Three sentences, of 4, 2 and 3 words.
    const std::array<double, 12> tags{0, 1, 2, 3, 4, 5, 6, -1, 7, 8, -1, -1};
    return pack_sequences(engine, {draw({4, 3}, vocabulary),
                                   engine.from_values(tags, {12, 1}, {}, Contents::indices), 9});
  }
  const Shape one = example_for(model);
  const std::size_t count = one.rank() == 3 ? 2 : 7;
  return {draw(one.rank() == 3 ? Shape{count, one[0], one[1], one[2]} : Shape{count, one[0]}, 0),
          model.prediction == Prediction::classes ? draw({count, 1}, classes)
                                                  : draw({count, classes}, 0),
          static_cast<double>(count)};
}

/// All the numbers that a run reports, and its parameters at the end.
struct Course final : Observer {
  void on_step(const StepEvent& step) override {
    numbers.insert(numbers.end(), {step.loss, step.grad_norm, step.accuracy.value_or(0)});
  }
  void on_epoch(const EpochEvent& epoch) override {
    numbers.push_back(epoch.test_loss.value_or(0));
  }

  std::vector<double> numbers;
};

std::vector<double> course_of(Engine& engine, const RunSpec& config) {
  const NamedModel& named = find_model(config.model);
  Model model = named.make({.example = example_for(named),
                            .outputs = classes,
                            .hidden = {24, 13},
                            .vocabulary = vocabulary,
                            .paper = config.solver.paper});
  std::vector<Batch> batches;
  for (std::size_t i = 0; i <= training_batches; ++i) {
    batches.push_back(made_up_batch(engine, named, RandomStream(i)));
  }
  Course course;
  const std::span all(batches);
  const Summary summary = train({engine, model, all.first(training_batches), all.last(1)},
                                config.solver, std::array<Observer*, 1>{&course});
  if (summary.outcome != Outcome::finished) throw Mismatch("the run " + summary.divergence);
  for (const Tensor& parameter : summary.parameters) {
    const std::vector<double> values = engine.values(parameter);
    course.numbers.insert(course.numbers.end(), values.begin(), values.end());
  }
  return std::move(course.numbers);
}

}  // namespace

Agreement check_training(RunSpec config) {
  // The name only has to fit the model: nothing is loaded.
  const std::array names{"synthetic", "cifar10", "conll2000"};
  config.data.name = names.at(static_cast<std::size_t>(find_model(config.model).intake));
  config.solver.epochs = 1;
  config.solver.period = 2;
  config.solver.step_accuracy = true;
  config = ResolvedRun(config);
  config.solver.train_accuracy = false;
  return mirrored(config.device, [&config](Engine& engine) {
    const std::vector<double> in_step = course_of(engine, config);
    Engine alone(make_backend(config.device));
    require_same("the same run without waiting", course_of(alone, config), in_step);
  });
}

}  // namespace halp
