// Takes the measurements that observers ask for, around the work of any solver. It only reads what
// the solver holds, and does nothing at all at most steps.
#pragma once

#include "error_budget.hpp"
#include "halp/solvers/solver.hpp"
#include "store_watch.hpp"

namespace halp {

/// All that any of the observers wants measured.
Watch combined_watch(std::span<Observer* const> observers);

class Monitor {
 public:
  Monitor(Objective& objective, Solver& solver);

  // Around Solver::prepare and Solver::step.
  void before_prepare(std::size_t step);
  void after_prepare(std::size_t step, const std::optional<RecenteringEvent>& recentering);
  void after_step(const Solver::Step& result);
  /// What is watching the engine's stores during this step, or null.
  StoreWatcher* store_watcher() { return watched_step_ ? &stores_ : nullptr; }

  // These two may make passes of their own, so no step may be waiting to be reported.
  void after_report();
  void after_epoch(std::size_t steps);

  void after_divergence(std::size_t step);

 private:
  void begin_step(std::size_t step);
  bool is_layers_turn(std::size_t period) const;
  bool is_weight(std::string_view name) const;

  Tensors held(const std::string& group) const;
  Tensors center() const;
  HostTensors exact_weights() const;
  /// Finds the objective's gradient at center_, from the mean loss's times `factor`.
  void read_gradient(const Tensors& mean, double factor);

  StatisticsEvent close_period(std::size_t step);
  FlatSnapshot flatten(double loss) const;
  void forget_own_passes();

  Objective& objective_;
  Solver& solver_;
  Watch watch_;
  bool recenters_;
  std::size_t period_;  // T, or an epoch.
  StoreWatch stores_;
  bool in_recentering_ = false;
  bool folds_ = false;  // Whether the solver holds a delta.
  Tensors mean_;        // The gradient of the last pass over the data.

  // These keep their memory, as fresh pages would cost more than all the measuring.
  HostTensors old_center_;
  HostTensors center_;
  HostTensors delta_;
  HostTensors gradient_;

  std::optional<std::size_t> watched_step_;
  std::optional<SampledStep> sampled_;
  Tensors estimates_;
};

}  // namespace halp
