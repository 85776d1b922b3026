#include "monitor.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "built_in.hpp"
#include "halp/emu/error.hpp"
#include "updater.hpp"

namespace halp {
namespace {

/// Watching a step's layers can cost as much as ten batches, and so 2.5% of this many.
constexpr std::size_t batches_between_layers = 400;

void measure_fold(TensorStatistics& row, std::span<const double> old_center,
                  std::span<const double> delta, std::span<const double> center) {
  double squares = 0;
  std::size_t lost = 0;
  for (std::size_t k = 0; k < delta.size(); ++k) {
    const double moved = center[k] - old_center[k];  // Exact where the delta is small.
    squares += (moved - delta[k]) * (moved - delta[k]);
    lost += moved == 0 && delta[k] != 0 ? 1 : 0;
  }
  row.fold_error = std::sqrt(squares);
  row.fold_lost = static_cast<double>(lost);
}

std::vector<double> end_to_end(const HostTensors& tensors) {
  std::vector<double> all;
  for (const HostTensor& part : tensors)
    all.insert(all.end(), part.values.begin(), part.values.end());
  return all;
}

}  // namespace

Watch combined_watch(std::span<Observer* const> observers) {
  Watch all;
  std::size_t every = 0;
  for (const Observer* observer : observers) {
    const Watch watch = observer->watch();
    if (watch.every == 0) throw InputError("snapshots and budgets cannot be 0 periods apart");
    all.snapshots |= watch.snapshots;
    all.error_budget |= watch.error_budget;
    all.statistics |= watch.statistics || watch.snapshots || watch.error_budget;
    if (watch.snapshots || watch.error_budget) every = std::gcd(every, watch.every);
  }
  all.every = std::max<std::size_t>(every, 1);
  return all;
}

Monitor::Monitor(Objective& objective, Solver& solver)
    : objective_(objective),
      solver_(solver),
      watch_(combined_watch(objective.observers().all())),
      recenters_(objective.options().solver.recenters),
      period_(recenters_ ? objective.schedule().period() : objective.schedule().batches()),
      stores_(objective.engine()) {
  if (!watch_.statistics) return;
  const NamedSolver& kind = objective.options().solver;
  if (watch_.error_budget && kind.reduces_variance && kind.make != make_svrg &&
      kind.make != make_bc_svrg) {
    throw InputError("the error budget knows SVRG's way of reducing variance, but not " +
                     kind.name + "'s");
  }
  objective.before_mean_ = [this] { stores_.stop(); };
  objective.after_mean_ = [this](const Tensors& mean) {
    if (in_recentering_ || !recenters_) mean_ = mean;
    if (in_recentering_) stores_.resume();
  };
}

Tensors Monitor::held(const std::string& group) const {
  const auto groups = solver_.held();
  const auto found = groups.find(group);
  return found == groups.end() ? Tensors() : found->second;
}

Tensors Monitor::center() const {
  if (!recenters_) return solver_.weights();
  const Tensors snapshot = held("snapshot");
  return snapshot.empty() ? held("weights") : snapshot;
}

// Solver::weights rounds centre plus delta to the centre's format, which no step does.
HostTensors Monitor::exact_weights() const {
  Engine& engine = objective_.engine();
  const HostTensors delta = to_host(engine, held("delta"));
  HostTensors sum = to_host(engine, delta.empty() ? solver_.weights() : center());
  for (std::size_t i = 0; i < delta.size(); ++i) add_multiple(sum[i].values, 1, delta[i].values);
  return sum;
}

void Monitor::read_gradient(const Tensors& mean, double factor) {
  read_all(objective_.engine(), mean, gradient_);
  const double lambda = objective_.options().penalty();
  for (std::size_t i = 0; i < gradient_.size(); ++i) {
    if (factor != 1) {
      for (double& g : gradient_[i].values) g /= factor;
    }
    gradient_[i].unit = 1 / factor;
    add_multiple(gradient_[i].values, lambda, center_[i].values);
  }
}

bool Monitor::is_weight(std::string_view name) const {
  const FiniteSum& sum = objective_.sum();
  const auto named = [name](const Parameter& parameter) { return parameter.name == name; };
  return std::ranges::any_of(sum.parameters(), named) || std::ranges::any_of(sum.buffers(), named);
}

bool Monitor::is_layers_turn(std::size_t period) const {
  const std::size_t work = period_ + (recenters_ ? objective_.schedule().batches() : 0);
  return period % ((batches_between_layers + work - 1) / work) == 0;
}

void Monitor::before_prepare(std::size_t step) {
  if (!watch_.statistics || !recenters_ || step % period_ != 0) return;
  const Tensors delta = held("delta");
  folds_ = !delta.empty();
  if (!folds_ && held("snapshot").empty()) {
    old_center_ = center_;  // The solver itself keeps no trace of it.
  } else if (step > 0) {
    read_all(objective_.engine(), center(), old_center_);
  }
  if (folds_) read_all(objective_.engine(), delta, delta_);
  in_recentering_ = true;
  const Precision wide{objective_.policy().center};
  stores_.start(
      [this, wide](const Site& site, const Tensor& result) {
        return result.precision() != wide && is_weight(site.owner);
      },
      step);
}

void Monitor::after_prepare(std::size_t step, const std::optional<RecenteringEvent>& recentering) {
  if (!watch_.statistics) return;
  if (std::exchange(in_recentering_, false)) stores_.stop();
  if (recentering) {
    const std::optional<LossScaling>& scaling = objective_.options().loss_scaling;
    read_all(objective_.engine(), center(), center_);
    read_gradient(std::exchange(mean_, {}), scaling ? scaling->scale : 1);
    StatisticsEvent event = close_period(step);
    if (watch_.snapshots && step / period_ % watch_.every == 0) {
      event.snapshot = flatten(recentering->loss);
    }
    objective_.observers().notify(&Observer::on_statistics, event);
  } else if (!recenters_ && old_center_.empty()) {
    read_all(objective_.engine(), center(), old_center_);
    mean_ = {};
  }
  if ((step + 1) % period_ == 0) begin_step(step);
}

void Monitor::begin_step(std::size_t step) {
  const std::size_t period = step / period_;
  if (watch_.error_budget && (period + 1) % watch_.every == 0) {
    sampled_ = {objective_.schedule().batch_at(step), exact_weights(),
                to_host(objective_.engine(),
                        objective_.options().solver.reduces_variance ? center() : Tensors())};
    solver_.updater().estimates = &estimates_;
  }
  watched_step_ = step;
  stores_.start(
      [this, layers = is_layers_turn(period)](const Site& site, const Tensor& /*result*/) {
        return layers || is_weight(site.owner);
      },
      step);
}

void Monitor::after_step(const Solver::Step& result) {
  if (!watched_step_) return;
  stores_.stop();
  if (!sampled_) return;
  solver_.updater().estimates = nullptr;
  sampled_->estimate = to_host(objective_.engine(), std::exchange(estimates_, {}));
  for (HostTensor& tensor : sampled_->estimate) {
    for (double& x : tensor.values) x /= result.estimate_factor;
  }
}

void Monitor::after_report() {
  if (!watched_step_) return;
  StatisticsEvent event{*std::exchange(watched_step_, {})};
  stores_.report(event);
  if (const std::optional<SampledStep> sampled = std::exchange(sampled_, {})) {
    event.error_budget = split_error(objective_, *sampled);
    forget_own_passes();
  }
  objective_.observers().notify(&Observer::on_statistics, event);
}

void Monitor::after_epoch(std::size_t steps) {
  if (!watch_.statistics || recenters_) return;
  read_all(objective_.engine(), center(), center_);
  read_gradient(mean_, 1);
  StatisticsEvent event = close_period(steps);
  if (watch_.snapshots && steps / period_ % watch_.every == 0) {
    const Tensors w = solver_.weights();
    const PrecisionPolicy policy = solver_.evaluation_policy();
    const auto run_batch = [&](std::size_t batch) {
      return objective_.run(batch, Pass::Kind::plain, policy,
                            objective_.state(Purpose::gradient, w),
                            objective_.schedule().random(Use::full_gradient, steps).fork(batch));
    };
    const auto [loss, mean] = objective_.mean(run_batch, StorageRule(formats::fp64), true);
    read_gradient(mean, 1);
    event.snapshot = flatten(loss + objective_.regularizer(w));
  }
  forget_own_passes();
  std::swap(old_center_, center_);
  mean_ = {};
  objective_.observers().notify(&Observer::on_statistics, event);
}

void Monitor::after_divergence(std::size_t step) {
  if (!watch_.statistics) return;
  StatisticsEvent event{watched_step_.value_or(step)};
  stores_.report(event);
  // A device that runs ahead may have sampled a later step, which is no part of the run.
  if (event.step > step) event = {step};
  for (const auto& [group, tensors] : solver_.updater().with_state(solver_.held())) {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const HostTensor tensor(objective_.engine(), tensors[i]);
      const std::size_t count = tensor.histogram("").non_finite;
      if (count == 0) continue;
      event.stores.push_back({objective_.tensors().describe(i).name + " held " + group,
                              tensor.format, tensor.scale, 0, tensor.values.size(), count});
    }
  }
  objective_.observers().notify(&Observer::on_statistics, event);
}

StatisticsEvent Monitor::close_period(std::size_t step) {
  StatisticsEvent event{step};
  const HostTensors& before = old_center_.empty() ? center_ : old_center_;
  delta_.resize(center_.size());
  for (std::size_t i = 0; i < center_.size(); ++i) {
    const HostTensor& center = center_[i];
    HostTensor& delta = delta_[i];
    if (!folds_) {
      delta = center;
      add_multiple(delta.values, -1, before[i].values);
    }
    const std::string& name = objective_.tensors().describe(i).name;
    TensorStatistics row{name, center.values.size(), norm(center.values), norm(delta.values)};
    row.scale = delta.scale;
    if (folds_) measure_fold(row, before[i].values, delta.values, center.values);
    event.histograms.push_back(center.histogram(name + " centre"));
    event.histograms.push_back(delta.histogram(name + " delta"));
    if (i < gradient_.size()) {
      row.full_grad_norm = norm(gradient_[i].values);
      event.histograms.push_back(gradient_[i].histogram(name + " full gradient"));
    }
    event.tensors.push_back(std::move(row));
  }
  stores_.report(event);
  return event;
}

FlatSnapshot Monitor::flatten(double loss) const {
  return {loss, end_to_end(center_), end_to_end(delta_), end_to_end(gradient_)};
}

// An overflow in a measurement is no divergence of the run.
void Monitor::forget_own_passes() {
  objective_.engine().backend().take_overflow();
  objective_.pending().clear();
}

}  // namespace halp
