// A few steps of a run, on made-up examples.
#include "made_up.hpp"
#include "mirror.hpp"

namespace halp {
namespace {

constexpr std::size_t training_batches = 3;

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
  const bool images = find_model(config.model).intake == Intake::images;
  const MadeUp sizes{.example = images ? Shape{28, 28, 3} : Shape{45},
                     .count = images ? 2U : 7U,
                     .lengths = {4, 2, 3},
                     .vocabulary = 23,
                     .classes = 10};
  Model model = sizes.model(config);
  std::vector<Batch> batches;
  for (std::size_t i = 0; i <= training_batches; ++i) {
    batches.push_back(sizes.batch(engine, config, RandomStream(i)));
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
  config.solver.epochs = 1;
  config.solver.period = 2;
  config.solver.step_accuracy = true;
  config = made_up_run(config);
  return mirrored(config.device, [&config](Engine& engine) {
    const std::vector<double> in_step = course_of(engine, config);
    Engine alone(make_backend(config.device));
    require_same("the same run without waiting", course_of(alone, config), in_step);
  });
}

}  // namespace halp
