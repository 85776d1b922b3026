#include "precision.hpp"

#include <algorithm>

#include "method.hpp"
#include "remedies.hpp"

namespace halp::blaming {
namespace {

/// The share of the twin's gain that counts as a cure.
constexpr double cure = 0.6;

/// The fewest steps, in sixteenths of the horizon, from which on the twin is clearly ahead and has
/// begun to learn. A large budget makes the stretch longer, and so surer.
std::size_t choose_stretch(const Trials& trials, const History& twin) {
  const std::size_t horizon = trials.horizon();
  const bool by_gradient = Gain(trials.run(), twin, horizon).by_gradient;
  std::size_t stretch = horizon;
  for (std::size_t sixteenths = 15; sixteenths >= 2; --sixteenths) {
    const std::size_t steps = (horizon * sixteenths + 15) / 16;
    const Gain gain(trials.run(), twin, steps);
    if (!gain.clear || (gain.by_gradient && !by_gradient) ||
        twin.fall(steps) < twin.fall(horizon) / 8 || trials.cost(steps) < trials.left() / 24) {
      break;
    }
    stretch = steps;
  }
  return stretch;
}

/// fp32, unless nothing is narrower.
Format wide_format(const Experiment& experiment) {
  const Suspects narrow(experiment, {}, {}, formats::fp32);
  const auto is_center = [&](std::size_t i) { return narrow[i].kind == Suspect::Kind::center; };
  return std::ranges::all_of(narrow.all(), is_center) ? formats::fp64 : formats::fp32;
}

class Search {
 public:
  Search(Trials& trials, const Trial& twin, const Trace& trace, std::span<const Finding> hints)
      : trials_(trials),
        twin_(twin),
        hints_(hints),
        suspects_(trials.experiment(), damage_in(trace), hints, wide_format(trials.experiment())),
        stretch_(choose_stretch(trials, twin.history)) {}

  Located run() {
    std::optional<Located> partial;
    for (const Finding& shortcut : shortcuts()) {
      const Trial* trial = trials_.attempt(shortcut.advice, stretch_);
      const bool cures = share_cured(trial) >= cure;
      if (cures) trial = prolong(trial);
      if (!helps(trial)) continue;
      if (cures) return {{shortcut}, trial};
      if (!partial) partial = {{shortcut}, trial};
    }
    return bisect().value_or(partial.value_or(unlocated()));
  }

 private:
  std::optional<Located> bisect() {
    const Subset guilty = find_guilty();
    if (guilty.empty()) return std::nullopt;
    const Trial* wide = trials_.attempt(suspects_.widen(guilty), stretch_);
    for (const auto& [cause, changes] : cheaper_remedies(trials_, suspects_, guilty, hints_)) {
      const Trial* trial = trials_.attempt(changes, stretch_);
      if (share_cured(trial) < std::clamp(share_cured(wide) - 0.2, cure, 0.8)) continue;
      trial = prolong(trial);
      if (share_cured(trial) >= cure) return located(cause, guilty, trial);
    }
    return located(cause_of(suspects_, guilty), guilty, prolong(wide));
  }

  /// A floor that is four times lower is a help, however far below it the twin has gone.
  bool helps(const Trial* trial) const {
    if (trial == nullptr) return false;
    const Gain gain(trials_.run(), trial->history, trial->steps);
    const bool lower_floor = gain.gradient_before > 4 * gain.gradient_after &&
                             Gain(trials_.run(), twin_.history, trial->steps).by_gradient;
    return gain.clear || share_cured(trial) >= cure || (lower_floor && share_cured(trial) > 0);
  }

  /// Over all of the trial's steps.
  double share_cured(const Trial* trial) const {
    if (trial == nullptr) return 0;
    return Gain(trials_.run(), trial->history, trial->steps)
        .share_of(Gain(trials_.run(), twin_.history, trial->steps));
  }

  /// The same trial for as long as the budget allows, if that is much longer or all the way.
  const Trial* prolong(const Trial* trial) {
    const std::size_t steps = trials_.affordable_steps(trial->changes);
    if (steps < std::min(trials_.horizon(), trial->steps * 3 / 2)) return trial;
    return trials_.attempt(trial->changes, steps);
  }

  /// Whole changes to try before any bisection. A floor in the gradient shows late, which leaves
  /// room for few trials; and the fixed-point solvers have no parts to widen.
  std::vector<Finding> shortcuts() const {
    const SolverOptions& options = trials_.config().solver;
    const PrecisionPolicy& policy = options.precision;
    std::vector<Finding> all;
    if (!options.fixed_point && !Gain(trials_.run(), twin_.history, stretch_).by_gradient)
      return all;
    std::ranges::copy_if(hints_, std::back_inserter(all), [](const Finding& hint) {
      return !hint.advice.empty() && !is_of_the_method(hint.cause);
    });
    if (options.fixed_point) {
      const char* wider = policy[Role::weight].format.bits() < 16 ? "int16" : "int24";
      all.push_back(
          {Cause::precision, "too few bits in the weights", "", {{"weight_format", wider}}});
    } else if (options.solver.reduces_variance && options.solver.family != Family::bit_centered &&
               !policy.master_weights && !options.loss_scaling && !policy.emulates_sums()) {
      // More bits would only lower this floor.
      all.push_back({Cause::rounding_noise,
                     "without a centre, rounding sets a floor",
                     "",
                     {{"solver", "halp"}, {"scaling", "tensor"}, {"center_format", "fp64"}}});
    }
    return all;
  }

  /// First among the roles, the accumulator and the centre; then among those roles' layers.
  Subset find_guilty() {
    const auto cures_leaving = [this](double reserve) {
      return [this, reserve](const Subset& subset) -> std::optional<bool> {
        const Trial* trial = trials_.attempt(suspects_.widen(subset), stretch_, reserve);
        return trial != nullptr ? std::optional(share_cured(trial) >= cure) : std::nullopt;
      };
    };
    // If few trials are left, one must be kept for all the suspects together.
    const double affordable = trials_.left() / trials_.cost(stretch_);
    const auto alone = static_cast<std::size_t>(std::clamp(affordable - 1, 1.0, 3.0));
    Subset roles = least_sufficient(suspects_.by_role(), alone, false, cures_leaving(0));
    if (roles.size() < 2) return roles;
    const double for_remedies = trials_.cost(trials_.horizon()) + 2 * trials_.cost(stretch_);
    return least_sufficient(suspects_.one_by_one(roles), 2, true,
                            cures_leaving(std::min(for_remedies, trials_.left() / 2)));
  }

  std::optional<Located> located(Cause cause, const Subset& guilty, const Trial* trial) const {
    // What cured the stretch may fail later, and is then no advice.
    if (!helps(trial)) return std::nullopt;
    Culprit culprit{{cause, title_of(cause, suspects_, guilty), "", trial->changes}};
    const auto add_once = [](auto& list, const auto& item) {
      if (std::ranges::count(list, item) == 0) list.push_back(item);
    };
    for (const std::size_t i : guilty) {
      if (suspects_[i].kind != Suspect::Kind::tensors) continue;
      add_once(culprit.roles, suspects_[i].damage.role);
      add_once(culprit.layers, suspects_[i].damage.layer);
    }
    return Located{culprit, trial};
  }

  /// All that was seen to work is the twin.
  Located unlocated() const {
    const Suspects everything(trials_.experiment(), {}, {}, formats::fp64);
    const bool expressible = !trials_.config().solver.fixed_point;
    return {{{Cause::precision, "too few bits, in a part that was not found", "",
              expressible ? everything.widen(everything.all()) : Changes()}},
            &twin_};
  }

  Trials& trials_;
  const Trial& twin_;
  std::span<const Finding> hints_;
  Suspects suspects_;
  std::size_t stretch_;
};

}  // namespace

bool differs_from_twin(Trials& trials) {
  return trials.config().solver.fixed_point ||
         !Suspects(trials.experiment(), {}, {}, formats::fp64).all().empty();
}

Located locate_precision(Trials& trials, const Trial& twin, const Trace& trace,
                         std::span<const Finding> hints) {
  return Search(trials, twin, trace, hints).run();
}

}  // namespace halp::blaming
