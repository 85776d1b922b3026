/// \file
/// The base of all solvers: how the gradient is estimated, and when to recenter.
#pragma once

#include <map>
#include <memory>

#include "halp/solvers/objective.hpp"

namespace halp {

class Updater;

/// The symbols from which a solver forms its Estimate, for one element of one parameter.
struct EstimateTerms {
  Expr w;                       ///< The weight, or its delta.
  std::array<Expr, 3> tensors;  ///< What Solver::update() is given, divided by any loss scale.
  Expr alpha;                   ///< α where it belongs inside the estimate, and else 1.
  Expr lambda;                  ///< SolverOptions::penalty().
  Expr factor;                  ///< What Solver::update() is given.
  /// Marks the end of one of the original simulator's tensor operations. SolverOptions::paper
  /// rounds there; any other run rounds only what it stores.
  Expr (*op)(const Expr&);
};

/// A method of estimating the gradient. The run's UpdateRule turns each estimate into a step. Most
/// new solvers derive from PlainSolver.
class Solver {
 public:
  /// What a step reports. Its numbers wait in Objective::pending().
  struct Step {
    PendingScore score;                      ///< Before the step, without the regulariser.
    PendingScalars::Entry squared_estimate;  ///< What update() returned.
    PendingScalars::Entry squared_weights;   ///< After the step.
    double estimate_factor = 1;              ///< The α inside the estimate, if there is one.
  };
  /// Tensors by the name of their group in SolverState.
  using Groups = std::map<std::string, Tensors&>;
  /// Tensors of one element, by their names in Summary::numbers.
  using Numbers = std::map<std::string, Tensor>;
  /// Where α enters.
  enum class Rate : std::uint8_t {
    in_step,      ///< In the rule's step.
    in_estimate,  ///< In the estimate, if the rule takes it there.
    per_factor,   ///< In the step, where the weights count multiples of update()'s factor.
  };

  virtual ~Solver();

  /// The wide work, if any is due, that comes before a step.
  virtual std::optional<RecenteringEvent> prepare(std::size_t /*step*/) { return std::nullopt; }
  /// One step of the inner loop. It should read nothing back from the device.
  virtual Step step(std::size_t step) = 0;
  /// The parameters and then the buffers as they stand, in the precision of evaluation_policy().
  virtual Tensors weights() const = 0;
  /// The precision in which those are evaluated.
  virtual PrecisionPolicy evaluation_policy() const = 0;
  /// Every tensor of its own that outlasts a step and cannot be computed again: "weights", and any
  /// others. Checkpoints save and restore them. A group has one tensor for each parameter, so a
  /// table such as SAGA's takes a group for each batch.
  virtual Groups held() = 0;
  /// The same for single numbers.
  virtual Numbers numbers();

  /// The rule and its state, for train().
  Updater& updater() { return *updater_; }

 protected:
  /// A solver whose estimate is `formula`.
  Solver(Objective& objective, Estimate (*formula)(const EstimateTerms&),
         Rate rate = Rate::in_step);

  /// Moves the parameters in `w`, which messages call `what`, and posts the estimate's squared
  /// norm. The first of `tensors` is the batch's gradient, and one that is left out is zero. If `w`
  /// holds deltas, `centers` are what they are added to, in a working format.
  PendingScalars::Entry update(const Tensors& w, std::string_view what,
                               const std::array<std::span<const Tensor>, 3>& tensors,
                               std::size_t step, double factor = 1,
                               std::span<const Tensor> centers = {});
  /// EstimateTerms::alpha at a step.
  double alpha_in_estimate(std::size_t step) const;

  Objective& objective_;                                    ///< What it minimises.
  const Schedule& schedule_ = objective_.schedule();        ///< The objective's.
  const ParameterTensors& tensors_ = objective_.tensors();  ///< The objective's.

 private:
  std::unique_ptr<Updater> updater_;
};

/// A solver without a centre. It holds the weights, and sees to master weights and loss scaling.
/// All of SGD is:
///
///     struct Sgd final : PlainSolver {
///       static Estimate formula(const EstimateTerms& t) {
///         return {t.tensors[0] + t.lambda * t.w};
///       }
///       explicit Sgd(Objective& objective) : PlainSolver(objective, formula) {}
///       Step step(std::size_t step) override { return descend(step); }
///     };
///
/// Give it as `options.solver = NamedSolver{"my-sgd", make_solver<Sgd>}`.
/// examples/custom_solver.cpp is a whole program.
class PlainSolver : public Solver {
 public:
  Tensors weights() const override { return w_; }
  PrecisionPolicy evaluation_policy() const override;
  Groups held() override { return {{"weights", w_}}; }

 protected:
  /// Starts at the initial values.
  PlainSolver(Objective& objective, Estimate (*formula)(const EstimateTerms&));

  /// The weights as the passes of a step see them: with master weights, rounded copies.
  const Tensors& working_weights(std::size_t step);
  /// Runs a batch at `w` in the working formats. Objective::gradients() then holds its gradient,
  /// times any loss scale.
  PendingScore run(std::size_t batch, const Tensors& w, RandomStream random,
                   Purpose purpose = Purpose::gradient);
  /// Finds the full gradient at `w`, for prepare() to return. `mean` gets it, times
  /// any loss scale, and in the format in which it was summed.
  RecenteringEvent full_gradient(std::size_t step, const Tensors& w, Tensors& mean);
  /// Runs the step's batch, and updates the weights. The formula's tensors are the batch's
  /// gradient, `second` and `third`.
  Step descend(std::size_t step, std::span<const Tensor> second = {},
               std::span<const Tensor> third = {});

 private:
  Tensors w_;
  Tensors copies_;
};

/// The NamedSolver::make of a solver that is constructed from the objective and `arguments`.
template <class S, auto... arguments>
std::unique_ptr<Solver> make_solver(Objective& objective) {
  return std::make_unique<S>(objective, arguments...);
}

}  // namespace halp
