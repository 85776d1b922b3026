// What train() needs of a solver.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "descent.hpp"
#include "halp/solvers/events.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

class Solver {
 public:
  /// What a step reports. Its numbers wait in the objective's ledger.
  struct Step {
    PendingScore score;               // Before the step, without the regulariser.
    Ledger::Entry squared_direction;  // Before momentum.
    Ledger::Entry squared_weights;    // After the step.
    double direction_factor = 1;      // The ratio of the direction to the gradient estimate.
  };

  virtual ~Solver() = default;

  /// The wide work, if any is due, that comes before a step.
  virtual std::optional<RecenteringEvent> prepare(std::size_t /*step*/) { return std::nullopt; }
  /// One step of the inner loop. It reads nothing back from the device.
  virtual Step step(std::size_t step) = 0;

  /// The parameters and then the buffers as they stand, in the precision of evaluation_policy().
  virtual Tensors weights() const = 0;
  virtual PrecisionPolicy evaluation_policy() const = 0;

  /// Every tensor that outlasts a step and cannot be computed again, in the groups of SolverState.
  virtual std::map<std::string, Tensors&> held() = 0;
  /// The same for single numbers.
  virtual Numbers numbers() { return descent().scaler().numbers(); }
  virtual Descent& descent() = 0;
  /// Whether a step corrects its batch's gradient by a full one.
  virtual bool reduces_variance() const { return false; }
};

/// The state of a solver that has just completed this many epochs.
SolverState save_state(Solver& solver, const Objective& objective, std::size_t epochs);
// These two are for a solver that has taken no step.
void restore_state(Solver& solver, const Objective& objective, const SolverState& state);
void warm_start(Solver& solver, const Objective& objective, const WarmStart& start);

std::unique_ptr<Solver> make_sgd(Objective& objective);
std::unique_ptr<Solver> make_svrg(Objective& objective);
std::unique_ptr<Solver> make_bc_sgd(Objective& objective);
std::unique_ptr<Solver> make_bc_svrg(Objective& objective);
std::unique_ptr<Solver> make_fixed_point(Objective& objective);

}  // namespace halp
