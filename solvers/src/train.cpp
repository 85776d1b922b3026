#include "halp/solvers/train.hpp"

#include <fmt/format.h>

#include <chrono>
#include <cmath>

#include "automatic/certificate.hpp"
#include "built_in.hpp"
#include "clamping.hpp"
#include "evaluation.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/solvers/minimize.hpp"
#include "monitor.hpp"
#include "save_state.hpp"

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
  Run(Engine& engine, const FiniteSum& sum, const SolverOptions& options, ObserverList observers,
      const Start& start)
      : observers_(observers),
        objective_(engine, sum, options, observers),
        solver_(options.fixed_point ? make_fixed_point(objective_)
                                    : options.solver.make(objective_)),
        monitor_(objective_, *solver_),
        blow_up_(objective_) {
    if (const auto* values = std::get_if<WarmStart>(&start))
      warm_start(*solver_, objective_, *values);
    if (const auto* state = std::get_if<SolverState>(&start)) {
      restore_state(*solver_, objective_, *state);
      summary_.steps = state->epochs * objective_.schedule().batches();
    }
  }

  Summary run() {
    const std::size_t checks_before = objective_.engine().checks_passed();
    try {
      std::size_t epoch = epoch_.epoch = summary_.steps / objective_.schedule().batches();
      if (inputs_fit()) {
        // A run that is resumed may have met its tolerance already.
        if (epoch > 0 && objective_.options().tolerance) {
          certify(exact_gradient_norm(objective_, solver_->weights()));
        }
        while (epoch < objective_.options().epochs && !meets_tolerance() && run_epoch(epoch))
          ++epoch;
      }
    } catch (const ObserverList::Stop&) {
      if (report_steps()) summary_.outcome = Outcome::stopped;
    }
    if (summary_.outcome != Outcome::finished) summary_.certificate.reset();
    if (summary_.outcome == Outcome::diverged) monitor_.after_divergence(summary_.steps);
    summary_.checks_passed = objective_.engine().checks_passed() - checks_before;
    const Tensors weights = solver_->weights();
    const auto split =
        weights.begin() + static_cast<std::ptrdiff_t>(objective_.tensors().trained());
    summary_.parameters.assign(weights.begin(), split);
    summary_.buffers.assign(split, weights.end());
    for (const auto& [name, number] : solver_->numbers()) {
      summary_.numbers[name] = objective_.engine().value(number);
    }
    observers_.notify(&Observer::on_end, summary_);
    return summary_;
  }

 private:
  void certify(double norm) {
    summary_.certificate = automatic::certificate_for(norm, objective_.options().tolerance.value(),
                                                      {Limit::budget, "the epochs ran out"});
  }
  bool meets_tolerance() const {
    return summary_.certificate && summary_.certificate->limit == Limit::none;
  }

  // Each bool here is whether the run goes on.

  bool inputs_fit() {
    const FiniteSum& sum = objective_.sum();
    auto input = find_input_overflow(objective_, sum.batches(), objective_.policy(), "training");
    if (!input) {
      input =
          find_input_overflow(objective_, sum.test_batches(), solver_->evaluation_policy(), "test");
    }
    if (input) overflowed("before", *input + objective_.options().input_advice, Divergence::input);
    return !input;
  }

  bool run_epoch(std::size_t epoch) {
    EpochEvent& event = epoch_ = {epoch, 0, {}, {}, 0, {}};
    for (std::size_t iteration = 0; iteration < objective_.schedule().batches(); ++iteration) {
      if (!run_step()) return false;
    }
    event.train_loss /= static_cast<double>(objective_.schedule().batches());

    evaluate_epoch(objective_, *solver_, event);
    const bool sound = stayed_finite("in the evaluation before") && stayed_bounded();
    if (sound) monitor_.after_epoch(summary_.steps);
    if (sound) offer_state(event);
    summary_.last_epoch = event;
    if (objective_.options().tolerance) certify(event.full_grad_norm.value());
    observers_.notify(&Observer::on_epoch, event);
    return sound;
  }

  void offer_state(const EpochEvent& event) {
    std::optional<SolverState> state;
    for (Observer* observer : observers_.all()) {
      if (!observer->wants_state(event.epoch + 1)) continue;
      if (!state) state = save_state(*solver_, objective_, event.epoch + 1);
      observer->on_state(event, *state);
    }
  }

  bool run_step() {
    observers_.stop_if_asked();
    const SolverOptions& options = objective_.options();
    const Backend& backend = objective_.engine().backend();
    const std::size_t step = summary_.steps + queued_.size();
    const bool suspect =
        blow_up_.wants(step, epoch_.train_loss, summary_.steps % objective_.schedule().batches());
    objective_.begin_step(step);
    monitor_.before_prepare(step);
    const auto recentering = [&] {
      const Stopwatch stopwatch(epoch_.train_seconds);
      return solver_->prepare(step);
    }();
    monitor_.after_prepare(step, recentering);
    if (recentering) observers_.notify(&Observer::on_recentering, *recentering);
    if ((recentering || backend.steps_ahead() == 1) && !stayed_finite("before")) return false;
    if (suspect) blow_up_.start(monitor_.store_watcher());
    {
      const Stopwatch stopwatch(epoch_.train_seconds);
      const Engine::Check check(objective_.engine(),
                                options.check_representable ? &options.precision : nullptr);
      queued_.push_back({solver_->step(step), backend.stores()});
    }
    if (suspect) blow_up_.stop();
    monitor_.after_step(queued_.back().step);
    // Observers hear of every step before they hear of the epoch or the recentering that follows.
    const bool due = queued_.size() == backend.steps_ahead() ||
                     (step + 1) % objective_.schedule().batches() == 0 ||
                     (step + 1) % objective_.schedule().period() == 0;
    if (due && !report_steps()) return false;
    monitor_.after_report();
    return true;
  }

  /// Waits for the steps that are queued, and reports those that came before any overflow.
  bool report_steps() {
    if (queued_.empty()) return true;
    Backend& backend = objective_.engine().backend();
    const auto overflow = [&] {
      const Stopwatch stopwatch(epoch_.train_seconds);
      objective_.pending().fetch();
      return backend.take_overflow();
    }();
    for (const Queued& queued : queued_) {
      const bool last = &queued == &queued_.back();
      if (overflow && (last || queued.stores > backend.stores_before_overflow())) break;
      report(queued.step);
    }
    queued_.clear();
    objective_.pending().clear();
    if (overflow) overflowed("at", *overflow);
    return !overflow;
  }

  void report(const Solver::Step& step) {
    PendingScalars& pending = objective_.pending();
    const Score score = step.score.read(pending);
    const double regularizer = objective_.regularizer(step.squared_weights);
    const StepEvent event{epoch_.epoch,
                          summary_.steps % objective_.schedule().batches(),
                          objective_.schedule().learning_rate(summary_.steps),
                          score.loss + regularizer,
                          regularizer,
                          std::sqrt(pending.read(step.squared_estimate)) / step.estimate_factor,
                          score.accuracy,
                          summary_.steps};
    epoch_.train_loss += event.loss;
    ++summary_.steps;
    observers_.notify(&Observer::on_step, event);
  }

  bool stayed_finite(std::string_view when) {
    const auto tensor = objective_.engine().backend().take_overflow();
    if (tensor) overflowed(when, *tensor);
    return !tensor;
  }

  bool stayed_bounded() {
    const auto growth = blow_up_.end_epoch(epoch_.train_loss, *solver_);
    if (growth) diverge("before", *growth, Divergence::clamping);
    return !growth;
  }

  void overflowed(std::string_view when, const std::string& tensor,
                  Divergence cause = Divergence::overflow) {
    diverge(when, "the first tensor to overflow was " + tensor, cause);
  }

  void diverge(std::string_view when, const std::string& how, Divergence cause) {
    summary_.outcome = Outcome::diverged;
    summary_.cause = cause;
    summary_.divergence = fmt::format("diverged {} step {} (epoch {}): {}", when, summary_.steps,
                                      epoch_.epoch + 1, how);
  }

  /// A step that the device may not have reached yet.
  struct Queued {
    Solver::Step step;
    std::uint64_t stores;  // The back end's count after it.
  };

  ObserverList observers_;
  Objective objective_;
  std::unique_ptr<Solver> solver_;
  Monitor monitor_;
  BlowUpDetector blow_up_;
  std::vector<Queued> queued_;
  EpochEvent epoch_{};
  Summary summary_;
};

}  // namespace

void require_valid(const SolverOptions& options, const FiniteSum& sum) {
  require_valid(options);
  if (sum.batches().empty()) throw InputError("there are no training batches");
  for (const Batch& batch : sum.batches()) {
    if (!(batch.count > 0)) throw InputError("a batch's count must be positive");
  }
  const std::vector<std::string> names = sum.layer_names();
  for (const LayerPrecision& row : options.precision.layers) require_layer(row.layers, names);
}

Summary train(Engine& engine, const FiniteSum& sum, const SolverOptions& options,
              std::span<Observer* const> observers, Start start) {
  const DefaultFloatEnvironment environment;
  if (options.automatic) {
    if (std::holds_alternative<SolverState>(start)) {
      throw InputError("a run with an automatic step or period cannot be resumed");
    }
    return minimize(engine, sum, options, observers, std::get_if<WarmStart>(&start)).summary;
  }
  require_valid(options, sum);
  engine.backend().take_overflow();  // What went before is no fault of this run.
  Run run(engine, sum, options, ObserverList(observers), start);
  start = {};  // The cache may need its memory.
  return run.run();
}

}  // namespace halp
