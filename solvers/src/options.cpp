#include "halp/solvers/options.hpp"

#include <fmt/core.h>

#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/solvers/train.hpp"
#include "solver.hpp"

namespace halp {
namespace {

constexpr std::array table{
    NamedSolver{"sgd", Family::plain, false, make_sgd},
    NamedSolver{"svrg", Family::plain, true, make_svrg},
    NamedSolver{"lp-sgd", Family::low_precision, false, make_sgd},
    NamedSolver{"lp-svrg", Family::low_precision, true, make_svrg},
    NamedSolver{"bc-sgd", Family::bit_centered, true, make_bc_sgd},
    NamedSolver{"bc-svrg", Family::bit_centered, true, make_bc_svrg},
    NamedSolver{"halp", Family::bit_centered, true, make_bc_svrg},
};

void require(bool holds, std::string_view name, double value, std::string_view rule) {
  if (!holds || !std::isfinite(value)) {
    throw InputError(fmt::format("{} is {}, but must be finite and {}", name, value, rule));
  }
}

}  // namespace

const NamedSolver& find_solver(std::string_view name) { return find_row("solver", name, table); }

double learning_rate_at(const SolverOptions& options, std::size_t epoch) {
  double rate = options.learning_rate;
  for (const std::size_t milestone : options.lr_milestones) {
    if (milestone <= epoch) rate *= options.lr_gamma;
  }
  return rate;
}

Precision snapshot_sum_precision(const SolverOptions& options) {
  const Precision gradient = options.precision[Role::gradient];
  if (options.paper) return gradient;
  return {gradient.wide() ? formats::fp64 : options.precision.center};
}

void require_valid(const SolverOptions& options) {
  find_solver(options.solver);
  require_valid(options.precision);
  require(options.epochs > 0, "epochs", static_cast<double>(options.epochs), "positive");
  require(options.learning_rate > 0, "learning_rate", options.learning_rate, "positive");
  require(options.momentum >= 0, "momentum", options.momentum, "not negative");
  require(options.weight_decay >= 0, "weight_decay", options.weight_decay, "not negative");
  require(options.lr_gamma > 0, "lr_gamma", options.lr_gamma, "positive");
  std::size_t previous = 0;
  for (const std::size_t milestone : options.lr_milestones) {
    if (milestone <= previous) {
      throw InputError(fmt::format(
          "lr_milestones must be positive and increasing, but {} follows {}", milestone, previous));
    }
    previous = milestone;
  }
  const double last = learning_rate_at(options, previous);
  require(last > 0, "the learning rate after the last milestone", last, "positive");
}

}  // namespace halp
