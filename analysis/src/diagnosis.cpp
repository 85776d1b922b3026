#include "halp/analysis/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "causes.hpp"
#include "curve.hpp"

namespace halp {
namespace {

std::string describe(const RunSettings& settings) {
  const auto text = [&](const char* key) { return settings.text(key, "?"); };
  std::string line =
      fmt::format("{} on {}: {} in {}, rounding {}, scaling {}", text("model"), text("dataset"),
                  text("solver"), text("format"), text("rounding"), text("scaling"));
  return settings.bit_centered() ? line + ", centre " + text("center_format") : line;
}

/// Without a full pass, that of the first 32 examples or more, since fewer say little of the mean.
double first_loss(const Trace& trace, const RunSettings& settings) {
  if (trace.recenterings.rows() > 0) return trace.recenterings["loss"].front();
  const auto losses = trace.steps["loss"];
  const double batches = std::ceil(32 / std::max(settings.number("batch_size"), 1.0));
  const auto first = losses.first(std::min(losses.size(), static_cast<std::size_t>(batches)));
  return std::reduce(first.begin(), first.end()) / batches;
}

/// The curves by which a run is judged.
struct Progress {
  Progress(const Trace& trace, const RunSettings& settings)
      : steps_per_epoch(std::max(
            std::ceil(settings.number("train_size") / std::max(settings.number("batch_size"), 1.0)),
            1.0)) {
    const auto by_epoch = [&](const char* column) {
      return Curve(trace.epochs["epoch"], trace.epochs[column], steps_per_epoch);
    };
    const auto by_period = [&](const char* column) {
      return Curve(trace.recenterings["step"], trace.recenterings[column]);
    };
    // Without a centre, a solver finds its own gradient and loss in its working formats.
    const Curve own = by_period("full_grad_norm");
    const Curve exact = by_epoch("full_grad_norm");
    const bool trusts_own = settings.bit_centered() && own.size() >= Curve::enough;
    gradient = trusts_own || exact.size() < std::min(own.size(), Curve::enough) ? own : exact;
    loss = own.size() >= Curve::enough ? by_period("loss") : by_epoch("train_loss");
    const auto steps = static_cast<double>(trace.steps.rows());
    learning_rate = settings.learning_rate((steps - 1) / steps_per_epoch);
    if (own.size() > 0) start = own.value(0);
    if (!start && trace.steps.rows() > 0) start = trace.steps["grad_norm"].front();
  }

  bool has_gradient() const {
    return gradient.size() >= std::min(loss.size(), Curve::enough) && gradient.size() > 0;
  }
  const Curve& measure() const { return has_gradient() ? gradient : loss; }

  /// A gradient norm may stay level while the loss falls, as it does in deep networks.
  bool improving() const {
    const bool gradient_falls =
        gradient.size() >= Curve::enough && gradient.fall() > gradient.total_fall() / 100;
    // A loss nears its least value long before its gradient nears zero, so alone it must be
    // flatter.
    const double share = has_gradient() ? 1e-2 : 1e-4;
    const bool loss_falls =
        loss.size() >= Curve::enough && loss.fall() > std::min(0.02, share * loss.total_fall());
    return gradient_falls || loss_falls;
  }

  /// Whether the gradient is down to what the spacing of fp64 weights leaves of it.
  bool exact(const Evidence& evidence) const {
    if (!has_gradient()) return false;
    const double last = gradient.value(gradient.size() - 1);
    const double lost_updates = 0x1p-52 * evidence.center_norm.value_or(0) / learning_rate;
    return last <= std::max(1e-13 * start.value_or(0),
                            std::min(4 * lost_updates, 1e-9 * start.value_or(0)));
  }

  double steps_per_epoch;
  Curve gradient;
  Curve loss;
  std::optional<double> start;  // The gradient's first norm.
  double learning_rate = 1;     // Of the last step.
};

void measure(Diagnosis& diagnosis, const Progress& progress, bool level) {
  const Curve& curve = progress.measure();
  const std::size_t last = curve.size() - 1;
  diagnosis.first = curve.value(0);
  diagnosis.last = curve.value(last);
  if (level) {
    diagnosis.floor = curve.level();
    diagnosis.floor_epoch = curve.step(curve.onset()) / progress.steps_per_epoch;
  }
  auto slope = level ? curve.slope(0, curve.onset()) : curve.slope(last / 2, last);
  // fp64's floor may have been reached too lately to show.
  if (!level && diagnosis.state == RunState::converged) {
    slope = curve.slope(0, curve.first_at_most(2 * curve.value(last)));
  }
  if (slope) diagnosis.rate = std::exp(*slope * progress.steps_per_epoch);
}

/// Rounding may stop each period short and yet do no harm, if the period has done its work by then.
bool is_slow(const Progress& progress, const RunSettings& settings) {
  const Curve& curve = progress.measure();
  const std::size_t last = curve.size() - 1;
  const std::optional<double> slope = curve.slope(last / 2, last);
  const double period =
      settings.reduces_variance() ? settings.number("T", 1) : progress.steps_per_epoch;
  return slope && std::exp(*slope * period) > 0.5;
}

std::string headline(const Diagnosis& d) {
  switch (d.state) {
    case RunState::diverged: return "Diverged.";
    case RunState::converged: return "Converged to the accuracy of fp64.";
    case RunState::stalled:
      if (!d.findings.empty() && d.findings[0].cause == Cause::learning_rate) {
        return "Not converging: the loss is higher than at the start.";
      }
      return fmt::format("Stalled: the {} has a floor of {:.3g}, reached after {:.3g} epochs.",
                         d.measure, d.floor.value_or(0), d.floor_epoch.value_or(0));
    case RunState::converging:
      return d.findings.empty() ? "Still converging, with no floor in sight."
                                : "Still converging, but held back.";
    default:
      return fmt::format("Too short to tell: a floor needs {} recenterings or epochs to show.",
                         Curve::enough);
  }
}

void note_error_budget(Diagnosis& diagnosis, const Table& budget) {
  if (budget.rows() == 0) return;
  const double step = budget["step"].back();
  const auto norm = [&](const char* column) {
    return root_mean_square(budget, column, step).value_or(std::nan(""));
  };
  diagnosis.notes.push_back(fmt::format(
      "At step {:.0f} the gradient's norm was {:.2g}. Its estimate was off by {:.2g} through "
      "sampling, and by {:.2g} through rounding.",
      step, norm("gradient_norm"), norm("sampling_error"), norm("rounding_error")));
}

void add_notes(Diagnosis& diagnosis, const Trace& trace, const Progress& progress) {
  const auto note_if = [&](bool condition, const char* note) {
    if (condition) diagnosis.notes.emplace_back(note);
  };
  const bool unexplained = diagnosis.state == RunState::stalled && diagnosis.findings.empty();
  const bool has_statistics = trace.stores.rows() > 0 || trace.tensors.rows() > 0;
  note_if(diagnosis.outcome == "unfinished",
          "The run was killed or failed. This is what it had completed.");
  note_if(!has_statistics && diagnosis.epochs > 0,
          "This trace has no statistics of tensors, so underflow, saturation and lost updates "
          "cannot be seen in it. Run it again to get them.");
  note_if(unexplained && has_statistics,
          "Nothing in the statistics explains the floor. Try another learning rate, with -a.");
  note_if(!progress.has_gradient() && diagnosis.epochs > 0,
          "The loss is a blunt measure. Train with --full-grad-norm to follow the gradient.");
  note_error_budget(diagnosis, trace.error_budget);
}

void judge(Diagnosis& diagnosis, const Trace& trace, const RunSettings& settings,
           const Progress& progress) {
  const Curve& curve = progress.measure();
  const Evidence evidence(trace, curve.step(std::max(curve.tail(), curve.size() / 2)),
                          settings.number("reg"));
  const bool enough = curve.size() >= Curve::enough;
  const bool level = enough && !progress.improving();
  if (enough) diagnosis.state = level ? RunState::stalled : RunState::converging;
  if (progress.exact(evidence)) diagnosis.state = RunState::converged;
  measure(diagnosis, progress, level && trace.outcome != "diverged");
  if (diagnosis.state == RunState::converged || (!level && !is_slow(progress, settings))) return;
  diagnosis.findings = find_causes(
      {settings, evidence, level, progress.has_gradient() ? diagnosis.floor : std::nullopt,
       progress.start.value_or(0), progress.steps_per_epoch, diagnosis.floor_epoch.value_or(0),
       progress.learning_rate, first_loss(trace, settings),
       progress.loss.size() > 0 ? progress.loss.level() : 0});
}

}  // namespace

Diagnosis diagnose(const Trace& trace) {
  const RunSettings settings(trace.config);
  const Progress progress(trace, settings);
  Diagnosis diagnosis{describe(settings), trace.live ? "running" : trace.outcome,
                      trace.steps.rows(), trace.epochs.rows(), trace.recenterings.rows()};
  diagnosis.measure = progress.has_gradient() ? "gradient norm" : "training loss";
  if (progress.measure().size() > 0) judge(diagnosis, trace, settings, progress);
  if (trace.outcome == "diverged") {
    diagnosis.state = RunState::diverged;
    diagnosis.findings = {explain_overflow(trace, settings)};
  }
  diagnosis.headline = headline(diagnosis);
  add_notes(diagnosis, trace, progress);
  return diagnosis;
}

}  // namespace halp
