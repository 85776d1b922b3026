// The periods of minimize(), as observers hear of them.
#include <chrono>

#include "automatic/certificate.hpp"
#include "evaluation.hpp"
#include "halp/emu/float_environment.hpp"
#include "monitor.hpp"

namespace halp {
namespace automatic {
namespace {

using Clock = std::chrono::steady_clock;

class Run {
 public:
  Run(Engine& engine, const FiniteSum& sum, const SolverOptions& options, ObserverList observers,
      const WarmStart* start)
      : context_(engine, sum, options, observers),
        observers_(observers),
        weights_(context_.objective.tensors().initial_weights(StorageRule(formats::fp64))) {
    if (combined_watch(observers.all()).error_budget) {
      throw InputError("an automatic step or period has no error budget");
    }
    if (start == nullptr) return;
    require_fitting(*start, sum);
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      const SavedTensor& saved = start->weights.at(context_.objective.tensors().describe(i).name);
      engine.backend().upload(saved.values(), 0, weights_[i]);
    }
  }

  Minimum run() {
    Engine& engine = context_.engine();
    const std::size_t checks_before = engine.checks_passed();
    const auto trained = static_cast<std::ptrdiff_t>(context_.objective.tensors().trained());
    Summary& summary = result_.summary;
    result_.weights = context_.download(weights_);
    try {
      summary.certificate = descend({weights_.begin() + trained, weights_.end()});
    } catch (const ObserverList::Stop&) {
      summary.outcome = Outcome::stopped;
      summary.certificate = {
          .limit = Limit::stopped,
          .message = "the run was stopped",
          .gradient_norm = result_.gradient.empty() ? NAN : length(result_.gradient),
          .work = context_.work};
    }
    engine.backend().take_overflow();  // A trial that overflows is only backed off from.
    summary.checks_passed = engine.checks_passed() - checks_before;
    summary.parameters.assign(weights_.begin(), weights_.begin() + trained);
    summary.buffers.assign(weights_.begin() + trained, weights_.end());
    observers_.notify(&Observer::on_end, summary);
    return std::move(result_);
  }

 private:
  Certificate descend(Tensors buffers) {
    const SolverOptions& options = context_.options();
    Clock::time_point start = Clock::now();
    Method method(context_, result_.weights, std::move(buffers));
    const Point& center = method.center();
    report_center(method,
                  {.loss = center.loss, .gradient_norm = center.norm, .work = context_.work});
    const auto most_passes = static_cast<double>(context_.choices().wide_passes.value_or(SIZE_MAX));
    const double start_length = length(center.w);
    for (std::size_t epoch = 0; !meets_tolerance(context_, method, start_length); ++epoch) {
      if (epoch == options.epochs || method.has_stalled()) break;
      if (context_.work.wide_passes >= most_passes || length(center.w) > 1e100) break;
      const Period period = method.period();
      // Readers of a trace turn steps into epochs by the number of batches.
      result_.summary.steps += context_.sum().batches().size();
      report_center(method, period);
      report_epoch(epoch, start);
      start = Clock::now();
    }
    if (!result_.summary.last_epoch) report_epoch(0, start);  // The start met the tolerance.
    return certify(context_, method);
  }

  void report_epoch(std::size_t epoch, Clock::time_point start) {
    EpochEvent event{.epoch = epoch,
                     .train_loss = result_.loss,
                     .train_seconds = std::chrono::duration<double>(Clock::now() - start).count(),
                     .full_grad_norm = result_.periods.back().gradient_norm};
    evaluate_scores(context_.objective, weights_, context_.options().precision.at_center(), event);
    context_.objective.pending().clear();
    result_.summary.last_epoch = event;
    observers_.notify(&Observer::on_epoch, event);
  }

  void report_center(Method& method, const Period& period) {
    const Point& center = method.center();
    weights_ = method.passes().tensors_at(center.w);
    result_.weights = center.w;
    result_.gradient = center.gradient;
    result_.loss = center.loss;
    report_statistics(method);
    result_.periods.push_back(period);
    observers_.notify(&Observer::on_recentering, {result_.summary.steps, center.loss, center.norm,
                                                  length(method.last_move())});
  }

  void report_statistics(const Method& method) {
    const Watch watch = combined_watch(observers_.all());
    if (!watch.statistics) return;
    const Point& center = method.center();
    StatisticsEvent event{result_.summary.steps};
    const auto parameters = context_.sum().parameters();
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      event.tensors.push_back({parameters[i].name, parameters[i].shape.size(),
                               length(context_.part(center.w, i)),
                               length(context_.part(method.last_move(), i)),
                               length(context_.part(center.gradient, i))});
    }
    if (watch.snapshots && result_.periods.size() % watch.every == 0) {
      FlatSnapshot& snapshot =
          event.snapshot.emplace(center.loss, center.w, method.last_move(), center.gradient);
      for (const Tensor& buffer : std::span(weights_).subspan(parameters.size())) {
        std::ranges::copy(context_.engine().values(buffer), std::back_inserter(snapshot.center));
      }
      snapshot.delta.resize(snapshot.center.size());
    }
    observers_.notify(&Observer::on_statistics, event);
  }

  Context context_;
  ObserverList observers_;
  Tensors weights_;  // The last centre that was reported, and the buffers.
  Minimum result_;
};

}  // namespace
}  // namespace automatic

Minimum minimize(Engine& engine, const FiniteSum& sum, const SolverOptions& options,
                 std::span<Observer* const> observers, const WarmStart* start) {
  const DefaultFloatEnvironment environment;
  SolverOptions own = options;
  if (!own.automatic) own.automatic.emplace();
  require_valid(own, sum);
  return automatic::Run(engine, sum, own, ObserverList(observers), start).run();
}

}  // namespace halp
