/// \file
/// Training: options in, events to observers, a summary out.
#pragma once

#include <span>
#include <string_view>

#include "halp/solvers/events.hpp"
#include "halp/solvers/options.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

class Objective;
class Solver;

/// What a solver's name says about its precision.
enum class Family : std::uint8_t {
  plain,          ///< Meant for fp32.
  low_precision,  ///< The same method, meant for a narrow format.
  bit_centered,   ///< A wide centre and a narrow delta.
};

/// A row of the table of solvers.
struct NamedSolver {
  std::string_view name;                        ///< As given to `--solver`.
  Family family;                                ///< What precision it is meant for.
  bool recenters;                               ///< Whether T matters to it.
  std::unique_ptr<Solver> (*make)(Objective&);  ///< For train().
};

/// The solver with this name. \throws InputError with the nearest name if there is none.
const NamedSolver& find_solver(std::string_view name);

/// Whether a solver can run with SolverOptions::fixed_point.
bool has_fixed_point_form(const NamedSolver& solver);

/// Trains a model. Divergence is an Outcome, not an exception. The run, and its observers, have
/// the default floating-point environment, whatever the caller's is.
///
/// From a SolverState the run goes on to the bits of an unbroken one, provided that the problem and
/// the options that bear on results are those with which the state was saved.
/// \throws InputError, before any work, for a bad option or a start that does not fit.
Summary train(const Problem& problem, const SolverOptions& options,
              std::span<Observer* const> observers = {}, Start start = {});

}  // namespace halp
