/// \file
/// What a run reports while it goes, and at its end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "halp/emu/choice.hpp"
#include "halp/numerics/tensor.hpp"

namespace halp {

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
  double grad_norm;                ///< The norm of the gradient estimate, before momentum.
  std::optional<double> accuracy;  ///< On the batch, before the step, if asked for.
};

/// One epoch.
struct EpochEvent {
  std::size_t epoch;                     ///< From 0.
  double train_loss;                     ///< The mean of the steps' losses.
  std::optional<double> test_loss;       ///< With the regulariser, if there are test batches.
  std::optional<double> test_accuracy;   ///< From 0 to 1, if the loss has one.
  double train_seconds;                  ///< Recentering included; evaluation and observers not.
  std::optional<double> full_grad_norm;  ///< In fp64, if asked for.
  std::optional<double> train_accuracy;  ///< On the training batches, if asked for.
};

/// Why a run ended.
enum class Outcome : std::uint8_t { finished, diverged, stopped };
/// The names of the Outcome values.
inline constexpr Choices<Outcome, 3> outcome_names{"outcome", {"finished", "diverged", "stopped"}};

/// The end of a run.
struct Summary {
  Outcome outcome = Outcome::finished;   ///< Why it ended.
  std::size_t steps = 0;                 ///< The steps that were completed.
  std::optional<EpochEvent> last_epoch;  ///< The last epoch that was completed.
  std::string divergence;                ///< If it diverged: when, and in which tensor first.
  std::size_t checks_passed = 0;         ///< The tensors that passed the representability check.
  /// The parameters at the end, in the model's order; under a bit-centred solver, centre plus
  /// delta. Engine::values reads them.
  std::vector<Tensor> parameters;
  std::vector<Tensor> buffers;  ///< The same for the model's buffers.
};

/// A subscriber to a run's events. Solvers print and store nothing themselves.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Called after each recentering.
  virtual void on_recentering(const RecenteringEvent& /*event*/) {}
  /// Called after each step.
  virtual void on_step(const StepEvent& /*event*/) {}
  /// Called after each epoch's evaluation.
  virtual void on_epoch(const EpochEvent& /*event*/) {}
  /// Called once, however the run ends, unless by an exception.
  virtual void on_end(const Summary& /*summary*/) {}
  /// Asked before each step. True ends the run.
  virtual bool should_stop() { return false; }
};

}  // namespace halp
