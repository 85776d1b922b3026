// What train() needs of a solver.
#pragma once

#include <memory>
#include <optional>

#include "halp/solvers/events.hpp"
#include "objective.hpp"

namespace halp {

class Solver {
 public:
  struct Step {
    Score score;         // Before the step, without the regulariser.
    double grad_norm;    // Of the gradient estimate, before momentum.
    double regularizer;  // After the step.
  };

  virtual ~Solver() = default;

  /// The wide work, if any is due, that comes before a step.
  virtual std::optional<RecenteringEvent> prepare(std::size_t /*step*/) { return std::nullopt; }
  /// One step of the inner loop.
  virtual Step step(std::size_t step) = 0;

  /// The parameters and then the buffers as they stand, in the precision of evaluation_policy().
  virtual Tensors weights() const = 0;
  virtual PrecisionPolicy evaluation_policy() const = 0;
};

std::unique_ptr<Solver> make_sgd(Objective& objective);
std::unique_ptr<Solver> make_svrg(Objective& objective);
std::unique_ptr<Solver> make_bc_sgd(Objective& objective);
std::unique_ptr<Solver> make_bc_svrg(Objective& objective);

}  // namespace halp
