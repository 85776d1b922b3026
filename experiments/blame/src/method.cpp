#include "method.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "run/feature_sizes.hpp"

namespace halp::blaming {
namespace {

Advice step_of(double alpha) { return {"alpha", fmt::format("{:.2g}", alpha)}; }

std::size_t probe_steps(const Trials& trials) { return (trials.horizon() + 3) / 4; }

/// Whether a tenth of the first loss is gone.
bool learns(const History& history, std::size_t steps) { return history.fall(steps) > 0.1; }

/// The same for the run or a trial to the horizon. From trained weights there is little to learn,
/// so it is enough to have half of the loss at which the run began.
bool ends_well(const Trials& trials, const History& history) {
  return learns(history, trials.horizon()) ||
         history.loss(trials.horizon()) < trials.run().first_loss() / 2;
}

bool does_better(const History& one, const History& other, std::size_t steps) {
  if (Gain(other, one, steps).clear) return true;
  return !Gain(one, other, steps).clear && one.loss(steps) < other.loss(steps);
}

/// Probes the steps `alpha`, `alpha`·`factor` and so on, and returns the best. It
/// leaves the budget for following that to the horizon. `rival` is the one to beat at first.
const Trial* best_step(Trials& trials, double alpha, double factor, const History& rival) {
  constexpr int most_probes = 40;  // One that diverges costs next to nothing.
  const std::size_t steps = probe_steps(trials);
  const bool rival_learns = ends_well(trials, rival);
  const Trial* best = nullptr;
  int misses = 0;  // Probes in a row that were stable, but no better.
  for (int i = 0; i < most_probes && std::isnormal(alpha); ++i, alpha *= factor) {
    const Trial* probe = trials.attempt({step_of(alpha)}, steps, trials.cost(trials.horizon()));
    if (probe == nullptr) break;
    const History& history = probe->history;
    const bool better = does_better(history, best != nullptr ? best->history : rival, steps);
    if (better || best == nullptr) best = probe;
    // Networks that were killed by two steps that are too long look alike, so one miss is not
    // enough unless something is known to learn.
    const bool blew_up = history.fall(steps) < -0.25;
    misses = better || (blew_up && factor < 1) ? 0 : misses + 1;
    const bool known = rival_learns || learns(best->history, steps);
    if ((!better && (known || factor > 1)) || misses == 3) break;
  }
  return best;
}

const Trial* to_horizon(Trials& trials, const Trial* probe) {
  return probe != nullptr ? trials.attempt(probe->changes, trials.horizon()) : nullptr;
}

/// Most runs would gain something from a longer step or more epochs. That is a fault only if the
/// run got less than a quarter as far.
const Trial* longer_step(Trials& trials, const History& best) {
  const std::size_t horizon = trials.horizon();
  const bool calm = !best.diverged && !best.losses.empty() &&
                    std::ranges::max(best.losses) < 2 * best.first_loss();
  if (!calm || best.fall(horizon) > 0.25) return nullptr;
  const Trial* probe = best_step(trials, 4 * trials.config().solver.learning_rate, 4, best);
  if (probe == nullptr || !Gain(best, probe->history, probe->steps).clear) return nullptr;
  const Trial* whole = to_horizon(trials, probe);
  const double gained = whole != nullptr ? whole->history.fall(horizon) : 0;
  return gained > std::max(4 * best.fall(horizon), 0.0) ? whole : nullptr;
}

}  // namespace

bool is_of_the_method(Cause cause) {
  constexpr std::array causes{Cause::conditioning, Cause::period, Cause::learning_rate,
                              Cause::rate_decay, Cause::sampling_noise};
  return std::ranges::count(causes, cause) > 0;
}

Lead test_features(Trials& trials) {
  Experiment& experiment = trials.experiment();
  const std::vector<double> sizes =
      unusual_feature_sizes(experiment.problem().engine, trials.config(), experiment.data());
  if (sizes.empty()) return {};
  const SolverOptions& options = trials.config().solver;
  const std::size_t steps = probe_steps(trials);
  const double reserve = trials.cost(trials.horizon());
  const Trial* best = trials.attempt({{"standardize"}}, steps, reserve);
  // The rate may have been made to suit the greatest feature, as the curvature goes with its
  // square. AdamW's steps do not depend on the gradient's size.
  const double usual = 0.1 * (1 - std::min(options.momentum, 0.99));
  const double suited = std::min(options.learning_rate * sizes[1] * sizes[1], usual);
  const double ratio = suited / options.learning_rate;
  if (best != nullptr && options.optimizer != Optimizer::adamw && std::isnormal(suited) &&
      (ratio > 2 || (ratio < 0.5 && !learns(best->history, steps)))) {
    const Trial* other = trials.attempt({{"standardize"}, step_of(suited)}, steps, reserve);
    if (other != nullptr && does_better(other->history, best->history, steps)) best = other;
  }
  return {Cause::conditioning,
          fmt::format("the features are not standardised: their sizes go from about {:g} to {:g}",
                      sizes[0], sizes[1]),
          to_horizon(trials, best)};
}

// Up to two epochs is the usual period, and a shorter one buys its gain with more wide passes.
Lead test_period(Trials& trials) {
  const SolverOptions& options = trials.config().solver;
  const std::size_t epoch = trials.experiment().data().train.size();
  if (!options.solver.recenters || options.period <= 2 * epoch) return {};
  return {Cause::period, "the period is too long",
          trials.attempt({{"T", std::to_string(epoch)}}, trials.horizon())};
}

Lead test_step(Trials& trials, const History& best) {
  if (const Trial* longer = longer_step(trials, best)) {
    return {Cause::learning_rate, "the steps are too short", longer};
  }
  const Trial* probe = best_step(trials, trials.config().solver.learning_rate / 4, 0.25, best);
  // The noise of too long a step may show only late.
  const bool worth_it = probe != nullptr && (&best == &trials.run() || !ends_well(trials, best) ||
                                             does_better(probe->history, best, probe->steps));
  return {Cause::learning_rate, "the steps are too long",
          worth_it ? to_horizon(trials, probe) : nullptr};
}

Lead test_hint(Trials& trials, const Finding& hint) {
  if (!is_of_the_method(hint.cause)) return {};
  return {hint.cause, hint.title, trials.attempt(hint.advice, trials.horizon())};
}

}  // namespace halp::blaming
