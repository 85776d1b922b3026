/// \file
/// A FiniteSum during a run: the ways of evaluating it that all solvers share.
#pragma once

#include <functional>

#include "halp/solvers/observer_list.hpp"
#include "halp/solvers/parameter_tensors.hpp"
#include "halp/solvers/schedule.hpp"

namespace halp {

/// f(w) + ½λ‖w‖², where f is a FiniteSum. train() makes it, and hands it to the Solver.
class Objective {
 public:
  /// All the arguments must outlive it.
  Objective(Engine& engine, const FiniteSum& sum, const SolverOptions& options,
            ObserverList observers)
      : sum_(sum),
        options_(options),
        observers_(observers),
        schedule_(options, sum.batches().size()),
        tensors_(engine, sum, options.precision, schedule_.random(Use::initial, 0)),
        pass_(engine),
        pending_(engine.backend()) {}

  ///@{
  /// A part of the run.
  const FiniteSum& sum() const { return sum_; }
  Engine& engine() const { return pass_.engine(); }
  const SolverOptions& options() const { return options_; }
  const PrecisionPolicy& policy() const { return options_.precision; }
  const Schedule& schedule() const { return schedule_; }
  const ParameterTensors& tensors() const { return tensors_; }
  const ObserverList& observers() const { return observers_; }
  ///@}
  /// Where losses and norms wait to be read back. train() clears it between steps.
  PendingScalars& pending() { return pending_; }

  /// Says which step the passes from now on belong to. train() calls it.
  void begin_step(std::size_t step) { masks_ = schedule_.masks(step); }
  /// Weights, or their deltas and the copies of their centres, as a pass takes them.
  PassState state(Purpose purpose, const Tensors& w, const Tensors& centers = {}) const;
  /// Runs a training batch forward and back.
  PendingScore run(std::size_t batch, Pass::Kind kind, const PrecisionPolicy& policy,
                   const PassState& state, RandomStream random, CenterRecord* record = nullptr,
                   bool accuracy = false);
  /// What the last run() found. A copy of these handles outlasts the next one.
  std::span<const Tensor> gradients() const { return pass_.gradients(); }

  /// f and its gradient, without the regulariser.
  struct Mean {
    double loss;       ///< f.
    Tensors gradient;  ///< ∇f.
  };
  /// The mean over the training batches of what `run_batch` finds by calling run(), summed as
  /// `rule` says. Batches weigh as much as their targets, or else all the same.
  Mean mean(const std::function<PendingScore(std::size_t batch)>& run_batch,
            const StorageRule& rule, bool by_targets, RandomStream random = RandomStream());
  /// The same for a recentering, weighted as the options say. Observers follow it.
  Mean full_pass(const std::function<PendingScore(std::size_t batch)>& run_batch,
                 const StorageRule& rule, RandomStream random = RandomStream());

  /// ‖a + factor·b‖², or ‖a‖² without b, over the parameters alone.
  double squared_norm(const Tensors& a, double factor = 0, const Tensors& b = {}) {
    return pending_.read(post_squared_norm(a, factor, b));
  }
  /// ‖w + delta‖², to be read later, if the regulariser needs it.
  PendingScalars::Entry post_squared_weights(const Tensors& w, const Tensors& delta = {}) {
    return options_.penalty() == 0 ? PendingScalars::Entry() : post_squared_norm(w, 1, delta);
  }
  /// ½λ‖w‖², from that.
  double regularizer(PendingScalars::Entry squared_weights) {
    return options_.penalty() / 2 * pending_.read(squared_weights);
  }
  /// ½λ‖w‖².
  double regularizer(const Tensors& w) { return regularizer(post_squared_weights(w)); }

 private:
  friend class Monitor;

  PendingScalars::Entry post_squared_norm(const Tensors& a, double sign, const Tensors& b);

  const FiniteSum& sum_;
  const SolverOptions& options_;
  ObserverList observers_;
  Schedule schedule_;
  ParameterTensors tensors_;
  RandomStream masks_ = schedule_.masks(0);
  Pass pass_;
  PendingScalars pending_;
  std::function<void()> before_mean_;  // A Monitor sets these two.
  std::function<void(const Tensors& gradient)> after_mean_;
};

}  // namespace halp
