#include "halp/solvers/train.hpp"

#include <fmt/core.h>

#include <chrono>

#include "halp/emu/error.hpp"
#include "solver.hpp"

namespace halp {
namespace {

/// Adds the time for which it lives to a sum.
class Stopwatch {
 public:
  explicit Stopwatch(double& seconds) : seconds_(seconds) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { seconds_ += std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  double& seconds_;
  Clock::time_point start_ = Clock::now();
};

class Run {
 public:
  Run(const Problem& problem, const SolverOptions& options, Audience audience, const Start& start)
      : audience_(audience),
        objective_(problem, options, audience),
        solver_(find_solver(options.solver).make(objective_)) {
    if (const auto* values = std::get_if<WarmStart>(&start))
      warm_start(*solver_, objective_, *values);
    if (const auto* state = std::get_if<SolverState>(&start)) {
      restore_state(*solver_, objective_, *state);
      summary_.steps = state->epochs * objective_.batches();
    }
  }

  Summary run() {
    const std::size_t checks_before = objective_.engine().checks_passed();
    try {
      std::size_t epoch = summary_.steps / objective_.batches();
      while (epoch < objective_.options().epochs && run_epoch(epoch)) ++epoch;
    } catch (const Audience::Stop&) {
      summary_.outcome = Outcome::stopped;
    }
    summary_.checks_passed = objective_.engine().checks_passed() - checks_before;
    const Tensors weights = solver_->weights();
    const auto split = weights.begin() + static_cast<std::ptrdiff_t>(objective_.trained());
    summary_.parameters.assign(weights.begin(), split);
    summary_.buffers.assign(split, weights.end());
    audience_.tell(&Observer::on_end, summary_);
    return summary_;
  }

 private:
  // Each bool here is whether the run goes on.

  bool run_epoch(std::size_t epoch) {
    EpochEvent event{epoch, 0, {}, {}, 0, {}};
    for (std::size_t iteration = 0; iteration < objective_.batches(); ++iteration) {
      if (!run_step(event, iteration)) return false;
    }
    event.train_loss /= static_cast<double>(objective_.batches());

    const Tensors weights = solver_->weights();
    const auto evaluate = [&](std::span<const Batch> batches, Use use) {
      return objective_.evaluate(batches, weights, solver_->evaluation_policy(),
                                 objective_.random(use, epoch));
    };
    if (!objective_.problem().test.empty()) {
      const Score score = evaluate(objective_.problem().test, Use::evaluation);
      event.test_loss = score.loss;
      event.test_accuracy = score.accuracy;
    }
    if (objective_.options().train_accuracy) {
      event.train_accuracy =
          evaluate(objective_.problem().train, Use::training_evaluation).accuracy;
    }
    if (objective_.options().full_gradient_norm) {
      event.full_grad_norm = objective_.exact_gradient_norm(weights);
    }
    summary_.last_epoch = event;
    const bool finite = stayed_finite("in the evaluation before", epoch);
    if (finite) offer_state(event);
    audience_.tell(&Observer::on_epoch, event);
    return finite;
  }

  void offer_state(const EpochEvent& event) {
    std::optional<SolverState> state;
    for (Observer* observer : audience_.observers()) {
      if (!observer->wants_state(event.epoch + 1)) continue;
      if (!state) state = save_state(*solver_, objective_, event.epoch + 1);
      observer->on_state(event, *state);
    }
  }

  bool run_step(EpochEvent& epoch, std::size_t iteration) {
    audience_.stop_if_asked();
    const SolverOptions& options = objective_.options();
    const auto recentering = [&] {
      const Stopwatch stopwatch(epoch.train_seconds);
      return solver_->prepare(summary_.steps);
    }();
    if (recentering) audience_.tell(&Observer::on_recentering, *recentering);
    if (!stayed_finite("before", epoch.epoch)) return false;

    const auto [score, grad_norm, regularizer] = [&] {
      const Stopwatch stopwatch(epoch.train_seconds);
      const Engine::Check check(objective_.engine(),
                                options.check_representable ? &options.precision : nullptr);
      return solver_->step(summary_.steps);
    }();
    if (!stayed_finite("at", epoch.epoch)) return false;

    const StepEvent event{epoch.epoch,
                          iteration,
                          objective_.learning_rate(summary_.steps),
                          score.loss + regularizer,
                          regularizer,
                          grad_norm,
                          score.accuracy,
                          summary_.steps};
    epoch.train_loss += event.loss;
    ++summary_.steps;
    audience_.tell(&Observer::on_step, event);
    return true;
  }

  bool stayed_finite(std::string_view when, std::size_t epoch) {
    const auto tensor = objective_.engine().backend().take_overflow();
    if (!tensor) return true;
    summary_.outcome = Outcome::diverged;
    summary_.divergence =
        fmt::format("diverged {} step {} (epoch {}): the first tensor to overflow was {}", when,
                    summary_.steps, epoch + 1, *tensor);
    return false;
  }

  Audience audience_;
  Objective objective_;
  std::unique_ptr<Solver> solver_;
  Summary summary_;
};

}  // namespace

Summary train(const Problem& problem, const SolverOptions& options,
              std::span<Observer* const> observers, Start start) {
  require_valid(options);
  if (problem.train.empty()) throw InputError("there are no training batches");
  problem.engine.backend().take_overflow();  // What went before is no fault of this run.
  Run run(problem, options, Audience(observers), start);
  start = {};  // The cache may need its memory.
  return run.run();
}

}  // namespace halp
