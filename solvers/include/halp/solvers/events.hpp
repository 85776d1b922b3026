/// \file
/// What a run reports while it goes, and at its end.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "halp/emu/choice.hpp"
#include "halp/numerics/tensor.hpp"
#include "halp/solvers/automatic.hpp"
#include "halp/solvers/metrics.hpp"
#include "halp/solvers/statistics.hpp"

namespace halp {

struct SolverState;

/// The size of a bit-centred solver's centre cache, worked out before it is filled.
struct CacheEvent {
  std::size_t bytes;                                                  ///< What it would take.
  std::size_t limit_bytes = std::numeric_limits<std::size_t>::max();  ///< What it may take.

  /// If not, the solver computes centres on site.
  bool fits() const { return bytes <= limit_bytes; }
};

/// Progress through the pass over all training batches that a recentering makes.
struct FullPassEvent {
  std::size_t batches_done;  ///< From 1.
  std::size_t batches;       ///< In all.
};

/// A new centre, or SVRG's new snapshot.
struct RecenteringEvent {
  std::size_t step;       ///< The steps taken before it.
  double loss;            ///< The objective there, regulariser included.
  double full_grad_norm;  ///< The norm of the objective's gradient there, as the solver found it.
  double delta_norm;      ///< How far the weights had moved from the centre before.
};

/// One step.
struct StepEvent {
  std::size_t epoch;               ///< From 0.
  std::size_t iteration;           ///< From 0 in each epoch.
  double learning_rate;            ///< α.
  double loss;                     ///< The batch's loss before the step, plus `regularizer`.
  double regularizer;              ///< ½λ‖w‖² after the step.
  double grad_norm;                ///< Of the gradient estimate, before clipping and momentum.
  std::optional<double> accuracy;  ///< On the batch, before the step, if asked for.
  std::size_t step;                ///< The steps taken before it, in all epochs.
};

/// Why a run ended.
enum class Outcome : std::uint8_t { finished, diverged, stopped };
/// The names of the Outcome values.
inline constexpr Choices<Outcome, 3> outcome_names{"outcome", {"finished", "diverged", "stopped"}};

/// Why a run diverged.
enum class Divergence : std::uint8_t {
  overflow,  ///< A tensor was given an infinity or a NaN.
  input,     ///< An example or a target lies beyond the range of its unscaled format.
  clamping,  ///< The loss blew up while a tensor was clamped, or most weights were clamped.
};
/// The names of the Divergence values.
inline constexpr Choices<Divergence, 3> divergence_names{"cause",
                                                         {"overflow", "input", "clamping"}};

/// The end of a run.
struct Summary {
  Outcome outcome = Outcome::finished;   ///< Why it ended.
  std::size_t steps = 0;                 ///< The steps completed, with any before a resumption.
  std::optional<EpochEvent> last_epoch;  ///< The last epoch that was completed.
  std::string divergence;                ///< If it diverged: when, and in which tensor first.
  std::size_t checks_passed = 0;         ///< The tensors that passed the representability check.
  /// The parameters at the end, in the model's order; under a bit-centred solver, centre plus
  /// delta. Engine::values reads them.
  std::vector<Tensor> parameters;
  std::vector<Tensor> buffers;  ///< The same for the model's buffers.
  /// Under dynamic loss scaling "loss_scale", "clean_steps" and "skipped_steps"; in fixed point
  /// "fixed_step".
  std::map<std::string, double> numbers{};
  std::optional<Divergence> cause{};         ///< If it diverged: why.
  std::optional<Certificate> certificate{};  ///< If it had a tolerance: whether it met that.
};

/// A subscriber to a run's events. Solvers print and store nothing themselves.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Called at most once, before the centre cache is first filled.
  virtual void on_cache(const CacheEvent& /*event*/) {}
  /// Called after each batch of a recentering.
  virtual void on_full_pass(const FullPassEvent& /*event*/) {}
  /// Called after each recentering.
  virtual void on_recentering(const RecenteringEvent& /*event*/) {}
  /// Called after each step.
  virtual void on_step(const StepEvent& /*event*/) {}
  /// Whether on_state is to be called once this many epochs are complete.
  virtual bool wants_state(std::size_t /*epochs*/) { return false; }
  /// Called before on_epoch, so that an epoch can be saved before it is reported; but not if the
  /// run has diverged.
  virtual void on_state(const EpochEvent& /*event*/, const SolverState& /*state*/) {}
  /// Called after each epoch's evaluation.
  virtual void on_epoch(const EpochEvent& /*event*/) {}
  /// Called once, however the run ends, unless by an exception.
  virtual void on_end(const Summary& /*summary*/) {}
  /// Asked before each step, and before each batch of any pass over the data. True ends the run.
  virtual bool should_stop() { return false; }
  /// What it wants measured. Asked once, before the run.
  virtual Watch watch() const { return {}; }
  /// Called with whatever any observer wants measured: after a watched step, and before
  /// on_recentering or, for a solver that does not recentre, on_state.
  virtual void on_statistics(const StatisticsEvent& /*event*/) {}
};

}  // namespace halp
