#include "blame/blame.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "method.hpp"
#include "precision.hpp"
#include "run/objective_run.hpp"
#include "run/record.hpp"

namespace halp {
namespace blaming {
namespace {

/// The trials that beat the run to the horizon, the best first.
class Ranking {
 public:
  explicit Ranking(Trials& trials) : trials_(trials) {}

  /// A lead must clearly beat an earlier one to pass it. So if a shorter step does as well as
  /// standardised features, it is the features that are blamed first.
  void offer(Lead lead) {
    if (lead.trial == nullptr || !beats_run(lead.trial->history)) return;
    const auto beaten = [&](const Lead& other) {
      return Gain(other.trial->history, lead.trial->history, trials_.horizon()).clear;
    };
    leads_.insert(std::ranges::find_if(leads_, beaten), lead);
  }

  const std::vector<Lead>& leads() const { return leads_; }
  const History& best() const { return leads_.empty() ? trials_.run() : leads_[0].trial->history; }

 private:
  /// A network's training is chaotic: any change at all moves its loss. So a slight gain must also
  /// beat a control, whose change is too small to matter.
  bool beats_run(const History& history) {
    const Gain gain(trials_.run(), history, trials_.horizon());
    const ResolvedRun& run = trials_.config();
    if (!gain.slight || run.model == "logreg" || run.model == "linreg") return gain.clear;
    const Trial* control = trials_.attempt(
        {{"alpha", fmt::format("{:.4g}", 0.99 * run.solver.learning_rate)}}, trials_.horizon());
    return control != nullptr && Gain(control->history, history, trials_.horizon()).clear;
  }

  Trials& trials_;
  std::vector<Lead> leads_;
};

std::string outcome_text(const Trials& trials, const Trial& trial) {
  const Gain gain(trials.run(), trial.history, trial.steps);
  return fmt::format(
      "the {} after {} {} steps is {:.4g}, where the run {}",
      gain.by_gradient ? "gradient norm" : "loss",
      trial.steps == trials.length() ? "all" : "the first", trial.steps, gain.to(),
      std::isfinite(gain.from()) ? fmt::format("has {:.4g}", gain.from()) : "has diverged");
}

Culprit explain(Trials& trials, const Lead& lead, const Trace& trace,
                std::span<const Finding> hints) {
  Located found{{{lead.cause, lead.title, "", lead.trial->changes}}, lead.trial};
  std::string evidence;
  if (lead.cause == Cause::precision) {
    found = locate_precision(trials, *lead.trial, trace, hints);
    evidence = fmt::format("All in fp64, {}.", outcome_text(trials, *lead.trial));
  }
  if (!found.trial->changes.empty()) {
    evidence += fmt::format("{}With this change, {}.", evidence.empty() ? "" : " ",
                            outcome_text(trials, *found.trial));
  }
  const Gain gain(trials.run(), lead.trial->history, trials.horizon());
  found.culprit.finding.evidence = evidence;
  found.culprit.effect = gain.from() / gain.to();
  found.culprit.steps = found.trial->steps;
  return found.culprit;
}

std::vector<Culprit> find_culprits(Trials& trials, const Trace& trace,
                                   std::span<const Finding> hints) {
  Ranking ranking(trials);
  if (differs_from_twin(trials)) ranking.offer({Cause::precision, "", trials.twin()});
  ranking.offer(test_features(trials));
  ranking.offer(test_period(trials));
  ranking.offer(test_step(trials, ranking.best()));
  for (const Finding& hint : hints) {
    if (ranking.leads().empty()) ranking.offer(test_hint(trials, hint));
  }
  std::vector<Culprit> culprits;
  for (const Lead& lead : ranking.leads()) {
    // A twin that only fails more gently than the run shows nothing beside a change that cures it.
    const bool gentler = lead.cause == Cause::precision && !culprits.empty() &&
                         lead.trial->history.fall(trials.horizon()) < 0.1;
    if (!gentler) culprits.push_back(explain(trials, lead, trace, hints));
  }
  return culprits;
}

/// A trial that did far better than the run, though not by enough to show a fault; or null.
const Trial* tuned_step(const Trials& trials) {
  const auto found = std::ranges::find_if(trials.all(), [&](const Trial& trial) {
    const Gain gain(trials.run(), trial.history, trial.steps);
    return trial.steps == trials.horizon() && gain.clear && !gain.slight;
  });
  return found != trials.all().end() ? &*found : nullptr;
}

void conclude(Blame& blame, const Trials& trials) {
  Diagnosis& diagnosis = blame.diagnosis;
  diagnosis.notes.clear();
  if (!blame.culprits.empty()) {
    diagnosis.headline = fmt::format("First cause: {}.", blame.culprits[0].finding.title);
  } else if (blame.trials.empty()) {
    diagnosis.headline = "Nothing was tested: the budget allows no trial.";
  } else if (const Trial* tuned = tuned_step(trials)) {
    diagnosis.headline = "Nothing found that counts as a fault, but another step does better.";
    diagnosis.notes.push_back(
        fmt::format("With {}, {}.", tuned->label, outcome_text(trials, *tuned)));
  } else {
    diagnosis.headline =
        "Nothing found: no change that was tried does clearly better than the run.";
    if (trials.run().gradient_norms.empty() && diagnosis.state == RunState::stalled) {
      diagnosis.notes.emplace_back(
          "Only the loss was compared. Train with --full-grad-norm to compare the gradient too.");
    }
    if (diagnosis.state == RunState::converging) {
      diagnosis.notes.emplace_back(
          "The run was still improving, so more epochs may take it further.");
    }
  }
  if (trials.horizon() < trials.length()) {
    diagnosis.notes.push_back(fmt::format("This budget covers only the first {} of its {} steps.",
                                          trials.horizon(), trials.length()));
  }
  if (trials.ran_short()) {
    diagnosis.notes.emplace_back(
        "Some trials were left out to keep to the budget. A larger one may find another cause, or "
        "a cheaper change.");
  }
}

void require_blamable(const Trace& trace, double budget) {
  if (!(budget > 0 && std::isfinite(budget))) {
    throw InputError(fmt::format("the budget is {}, but must be finite and positive", budget));
  }
  const auto config = nlohmann::json::parse(trace.config, nullptr, false);
  if (!config.is_object()) throw InputError("the trace's config is not a JSON object");
  const auto is = [&](const char* key, const char* value) {
    return config.contains(key) && config[key] == value;
  };
  if (is_objective_run(trace.config) || is("alpha", "auto") || is("T", "auto")) {
    throw InputError(
        "blame is for fixed steps and periods. This run chose its own, and its diagnosis says what "
        "limited it");
  }
  if (is("dataset", "own")) {
    throw InputError(
        "the run cannot be repeated: its objective is in the program that wrote the trace");
  }
}

}  // namespace
}  // namespace blaming

Blame blame(RunSpec spec, const Trace& trace, double budget, BlameObserver& observer) {
  const DefaultFloatEnvironment environment;
  blaming::require_blamable(trace, budget);
  spec.output = {};
  spec.data.poll = [&observer] { observer.poll(); };
  blaming::Trials trials(std::move(spec), trace, budget, observer);
  Blame found{.diagnosis = diagnose(trace), .budget = budget};
  const std::vector<Finding> hints = std::exchange(found.diagnosis.findings, {});
  found.culprits = blaming::find_culprits(trials, trace, hints);
  found.trials = trials.results();
  found.cost = trials.spent();
  blaming::conclude(found, trials);
  return found;
}

Blame blame(const TraceToBlame& file, double budget, BlameObserver& observer) {
  const Trace trace = read_trace(file.path);
  blaming::require_blamable(trace, budget);
  if (nlohmann::json::parse(trace.config)["dataset"] == "arrays" && trace.snapshots.rows() == 0) {
    throw InputError(
        "the run took its data from memory, and its trace does not hold them. Call blame() on the "
        "Run that halp.train returned, or train with trace_snapshots=True, which saves them");
  }
  RestoredRun run = restore_run(trace.config, file.data_directory, file.path);
  run.spec.threads = file.threads;
  run.spec.device = file.device.value_or(run.spec.device);
  return blame(run.spec, trace, budget, observer);
}

}  // namespace halp
