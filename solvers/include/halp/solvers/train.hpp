/// \file
/// Training: options in, events to observers, a summary out.
#pragma once

#include <span>

#include "halp/solvers/events.hpp"
#include "halp/solvers/finite_sum.hpp"
#include "halp/solvers/options.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

/// \throws InputError for an option that is out of range or does not fit the sum, or a bad batch.
void require_valid(const SolverOptions& options, const FiniteSum& sum);

/// Minimises a sum whose batches `engine` holds. Divergence is an Outcome, not an exception. The
/// run, and its observers, have the default floating-point environment, whatever the caller's is.
///
/// From a SolverState the run goes on to the bits of an unbroken one, provided that the problem and
/// the options that bear on results are those with which the state was saved.
/// \throws InputError, before any work, for a bad option or a start that does not fit.
Summary train(Engine& engine, const FiniteSum& sum, const SolverOptions& options,
              std::span<Observer* const> observers = {}, Start start = {});

/// The same for a model and its data.
inline Summary train(const Problem& problem, const SolverOptions& options,
                     std::span<Observer* const> observers = {}, Start start = {}) {
  return train(problem.engine, problem, options, observers, std::move(start));
}

}  // namespace halp
