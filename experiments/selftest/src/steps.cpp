// The training steps that are timed on a GPU, and whose launches are counted on a stand-in.
// experiments/bench/torch_steps.py takes the same ones in PyTorch.
#include <fmt/format.h>

#include <chrono>

#include "halp/emu/choice.hpp"
#include "made_up.hpp"
#include "run/options.hpp"

namespace halp {
namespace {

struct Task {
  std::string_view name;
  Shape example;
  std::size_t batch_size;
  std::size_t classes;
  std::size_t steps;  // Of an epoch.
  double momentum;
  double weight_decay;
};

struct EpochEnds final : Observer {
  explicit EpochEnds(const std::function<void()>& function) : call(function) {}
  void on_epoch(const EpochEvent& /*event*/) override { call(); }

  const std::function<void()>& call;
};

}  // namespace

std::size_t take_steps(Engine& engine, std::string_view model, std::string_view solver, bool quick,
                       const std::function<void()>& after_epoch) {
  static const std::array tasks{Task{"logreg", {784}, 100, 10, 600, 0, 0.05},
                                Task{"lenet", {32, 32, 3}, 128, 10, 100, 0.9, 5e-4},
                                Task{"lstm", {}, 16, 12, 50, 0, 0},
                                Task{"resnet", {32, 32, 3}, 128, 10, 10, 0.9, 5e-4}};
  const Task& task = find_row("model", model, tasks);
  MadeUp sizes{task.example, quick ? 2 : task.batch_size, {}, 14415, task.classes};
  // Sixteen sentences of CoNLL-2000 have 24 words on average, and the longest about 44.
  for (std::size_t i = 0; i < sizes.count; ++i) sizes.lengths.push_back(4 + i * 8 / 3);

  RunSpec config = make_spec(Settings{make_setting("model", std::string(model)),
                                      make_setting("solver", std::string(solver))});
  const std::size_t steps = quick ? 1 : task.steps;
  config.solver.epochs = 3;
  config.solver.period = steps;
  config.solver.learning_rate = 1e-3;
  config.solver.momentum = task.momentum;
  config.solver.weight_decay = task.weight_decay;
  config = made_up_run(config);

  Model network = sizes.model(config);
  const std::vector<Batch> batches(steps, sizes.batch(engine, config, RandomStream()));
  EpochEnds ends(after_epoch);
  const Summary summary =
      train({engine, network, batches, {}}, config.solver, std::array<Observer*, 1>{&ends});
  if (summary.outcome == Outcome::finished) return steps;
  throw std::runtime_error(fmt::format("{} under {}: {}", model, solver, summary.divergence));
}

// An epoch ends by reading its loss, so nothing is left in the device's queue.
double step_seconds(Device device, std::string_view model, std::string_view solver, bool quick) {
  using Clock = std::chrono::steady_clock;
  Engine engine(make_backend(device));
  std::vector<Clock::time_point> ends;
  const std::size_t steps =
      take_steps(engine, model, solver, quick, [&] { ends.push_back(Clock::now()); });
  const std::chrono::duration<double> best = std::min(ends[1] - ends[0], ends[2] - ends[1]);
  return best.count() / static_cast<double>(steps);
}

}  // namespace halp
