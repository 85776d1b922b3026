/// \file
/// HALP with nothing to tune: it runs until the gradient, computed in fp64, meets a tolerance.
///
/// The centre o is in fp64. Each period solves (H + μI)δ = -q roughly, where H is the Hessian at o,
/// by conjugate gradients in the working format: a delta pass gives ∇f(o + p) - ∇f(o) ≈ H·p. That
/// solution preconditions L-BFGS, which supplies q and makes up for what rounding hides. The
/// damping μ rises when a period does harm, and else falls. docs/minimize.md has the rest.
#pragma once

#include "halp/solvers/automatic.hpp"
#include "halp/solvers/train.hpp"

namespace halp {

/// One recentering of minimize(), and what it had chosen for the period before.
struct Period {
  double loss = 0;           ///< The objective at the new centre.
  double gradient_norm = 0;  ///< Of the objective there.
  std::size_t steps = 0;     ///< Of the narrow loop.
  double examples = 0;       ///< That each of those steps took.
  double damping = 0;        ///< μ.
  double kept = 1;           ///< The fraction of the move that was kept: below 1 if it backed off.
  bool stochastic = false;   ///< Whether its steps were SVRG's, or else conjugate gradients.
  bool whitened = false;     ///< Whether the narrow loop had whitened examples.
  Work work;                 ///< All of it so far.
};

/// The end of minimize(). Its vectors hold the parameters end to end.
struct Minimum {
  Summary summary;               ///< As train() gives it, and always with a certificate.
  std::vector<double> weights;   ///< The last centre.
  std::vector<double> gradient;  ///< Of the objective there.
  double loss = 0;               ///< The objective there.
  std::vector<Period> periods;   ///< The start, and then each period.
};

/// Minimises a sum whose batches `engine` holds. To observers, each period is an epoch. Of
/// `options` it takes the precision, λ, the seed, the tolerance, the cache's limit and what to
/// check and to evaluate; `epochs` bounds the periods, and a `period` fixes their steps. \throws
/// InputError for a bad option, or if the objective is not finite at the start.
Minimum minimize(Engine& engine, const FiniteSum& sum, const SolverOptions& options,
                 std::span<Observer* const> observers = {}, const WarmStart* start = nullptr);

}  // namespace halp
