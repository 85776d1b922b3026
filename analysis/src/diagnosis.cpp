#include "halp/analysis/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "causes.hpp"
#include "convergence.hpp"
#include "curve.hpp"
#include "halp/solvers/schedule.hpp"
#include "run_title.hpp"

namespace halp {
namespace {

double mean(std::span<const double> values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

/// The loss at the initial weights.
struct FirstLoss {
  /// Without a full pass, it is that of the first 32 examples or more.
  FirstLoss(const Trace& trace, const RunSettings& settings, double steps_per_epoch) {
    const auto losses = trace.steps["loss"];
    if (trace.recenterings.rows() > 0) value = trace.recenterings["loss"].front();
    if (trace.recenterings.rows() > 0 || losses.empty()) return;
    const auto at_most = [&](double count) {
      return static_cast<std::size_t>(std::min(count, static_cast<double>(losses.size())));
    };
    const double batches = std::ceil(32 / std::max(settings.number("batch_size"), 1.0));
    value = mean(losses.first(at_most(batches)));
    // Three standard errors, from how the last epoch's batches differ.
    const auto last = losses.last(at_most(steps_per_epoch));
    const double usual = mean(last);
    double squares = 0;
    for (const double loss : last) squares += std::pow(loss / usual - 1, 2);
    doubt = std::fmin(3 * std::sqrt(squares / static_cast<double>(last.size()) / batches), 1);
  }

  double value = 0;
  double doubt = 0;  // The share by which it may be too low.
};

/// The curves by which a run is judged.
struct Progress {
  Progress(const Trace& trace, const RunSettings& settings)
      : steps_per_epoch(std::max(
            std::ceil(settings.number("train_size") / std::max(settings.number("batch_size"), 1.0)),
            1.0)),
        first_loss(trace, settings, steps_per_epoch) {
    const auto by_epoch = [&](const char* column) {
      return Curve(trace.epochs["epoch"], trace.epochs[column], steps_per_epoch);
    };
    const auto by_period = [&](const char* column) {
      return Curve(trace.recenterings["step"], trace.recenterings[column]);
    };
    // Without a centre, a solver finds its own gradient and loss in its working formats.
    const Curve own = by_period("full_grad_norm");
    const Curve exact = by_epoch("full_grad_norm");
    const bool own_in_fp64 = settings.full_gradient_in_fp64();
    const bool rounded_away = !own_in_fp64 && own.size() > 0 && own.last() == 0;
    const bool trusts_own = settings.bit_centered() && own.size() >= Curve::enough && !rounded_away;
    const bool uses_own = trusts_own || exact.size() < std::min(own.size(), Curve::enough);
    gradient = uses_own ? own : exact;
    gradient_in_fp64 = !uses_own || own_in_fp64;
    epoch_loss = by_epoch("train_loss");
    loss = own.size() >= Curve::enough ? by_period("loss") : epoch_loss;
    const Schedule schedule(settings.schedule(),
                            static_cast<std::size_t>(std::min(steps_per_epoch, 0x1p32)));
    learning_rate = schedule.learning_rate(std::max<std::size_t>(trace.steps.rows(), 1) - 1);
    if (own.size() > 0) start = own.value(0);
    if (!start && trace.steps.rows() > 0) start = trace.steps["grad_norm"].front();
  }

  bool has_gradient() const {
    return gradient.size() >= std::min(loss.size(), Curve::enough) && gradient.size() > 0;
  }
  const Curve& measure() const { return has_gradient() ? gradient : loss; }

  /// A gradient norm may stay level while the loss falls, as it does in deep networks.
  bool improving() const {
    if (measure().last() == 0) return false;  // What has rounded to zero shows no more.
    const bool gradient_falls =
        gradient.size() >= Curve::enough && gradient.fall() > gradient.total_fall() / 100;
    // A loss nears its least value long before its gradient nears zero, so alone it must be
    // flatter.
    const double share = has_gradient() ? 1e-2 : 1e-4;
    const bool loss_falls =
        loss.size() >= Curve::enough && loss.fall() > std::min(0.02, share * loss.total_fall());
    const auto creeps = [](const Curve& c) { return c.size() >= Curve::enough && c.creeps(); };
    return gradient_falls || loss_falls || creeps(loss) || creeps(gradient);
  }

  /// By how much the loss has ended above where it began, if it has.
  std::optional<Rise> growth() const {
    if (loss.size() == 0) return {};
    const double first = first_loss.value;
    if (loss.last() > first * (1 + first_loss.doubt)) return Rise{first, loss.last()};
    if (loss.last() > loss.value(0)) return Rise{loss.value(0), loss.last()};
    // The last recentering comes a period before the end.
    if (epoch_loss.size() > 0 && epoch_loss.last() > 2 * first)
      return Rise{first, epoch_loss.last()};
    return {};
  }

  /// The same above its least value.
  std::optional<Rise> rebound() const {
    for (const Curve* curve : {&loss, &epoch_loss}) {
      if (curve->has_rebounded()) return Rise{curve->least(), curve->last()};
    }
    return {};
  }

  /// Whether the gradient is down to what the spacing of fp64 weights leaves of it.
  bool vanished(const EndPoint& end) const {
    const double lost_updates = 0x1p-52 * end.weight_norm / learning_rate;
    return end.gradient_norm <= std::max(1e-13 * start.value_or(0),
                                         std::min(4 * lost_updates, 1e-9 * start.value_or(0)));
  }

  double steps_per_epoch;
  FirstLoss first_loss;
  bool gradient_in_fp64 = false;
  Curve epoch_loss;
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
  const bool zero = curve.last() == 0;
  const std::size_t onset = zero ? curve.first_at_most(0) : curve.onset();
  if (level) {
    diagnosis.floor = zero ? 0 : curve.level();
    diagnosis.floor_epoch = curve.step(onset) / progress.steps_per_epoch;
  }
  auto slope = level ? curve.slope(0, onset) : curve.slope(last / 2, last);
  // fp64's floor may have been reached too lately to show.
  if (!level && diagnosis.state == RunState::converged) {
    slope = curve.slope(0, curve.first_at_most(2 * curve.value(last)));
  }
  // Zero has no logarithm, so the rate ends before it.
  if (zero) slope = curve.slope(0, std::max<std::size_t>(onset, 1) - 1);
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

/// What a diagnosis has found, beyond its public fields.
struct Grounds {
  std::optional<Rise> rise;  // Of the loss.
  bool proved = false;       // Whether the curvature is known in every direction.
};

std::string headline(const Diagnosis& d, const Grounds& grounds) {
  switch (d.state) {
    case RunState::diverged: return "Diverged.";
    case RunState::converged:
      return grounds.proved ? "Converged to the accuracy of fp64."
                            : "Converged: the gradient has vanished, as far as fp64 can tell.";
    case RunState::stalled:
      if (const auto [from, to] = grounds.rise.value_or(Rise());
          grounds.rise && (!d.floor || to > 1.01 * from)) {
        return fmt::format("Not converging: the loss has risen from {:.3g} to {:.3g}.", from, to);
      }
      if (d.last == 0) {
        return fmt::format("Stalled: the {} has rounded to zero, which shows no optimum.",
                           d.measure);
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

void note_feature_sizes(Diagnosis& diagnosis, const std::vector<double>& sizes) {
  if (sizes.size() != 2 || diagnosis.state == RunState::converged) return;
  diagnosis.notes.push_back(fmt::format(
      "The features are not standardised: their sizes go from about {:g} to {:g}. The greatest "
      "limits the rate, at which the least may hardly be learnt. See --standardize.",
      sizes[0], sizes[1]));
}

void add_notes(Diagnosis& diagnosis, const Trace& trace, const Progress& progress,
               const Grounds& grounds) {
  const auto note_if = [&](bool condition, const char* note) {
    if (condition) diagnosis.notes.emplace_back(note);
  };
  const bool has_statistics = trace.stores.rows() > 0 || trace.tensors.rows() > 0;
  note_if(diagnosis.outcome == "unfinished",
          "The run was killed or failed. This is what it had completed.");
  note_if(!has_statistics && diagnosis.epochs > 0,
          "This trace has no statistics of tensors, so underflow, saturation and lost updates "
          "cannot be seen in it. Run it again to get them.");
  note_if(diagnosis.state == RunState::converged && !grounds.proved,
          "Only for linreg or logreg with --reg does a trace prove that the optimum is near. For "
          "those models halp audit finds it.");
  note_if(!progress.has_gradient() && diagnosis.epochs > 0,
          "The loss is a blunt measure. Train with --full-grad-norm to follow the gradient.");
  note_error_budget(diagnosis, trace.error_budget);
}

Grounds judge(Diagnosis& diagnosis, const Trace& trace, const RunSettings& settings,
              const Progress& progress) {
  const Curve& curve = progress.measure();
  const Evidence evidence(trace, curve.step(std::max(curve.tail(), curve.size() / 2)),
                          settings.penalty());
  const bool enough = curve.size() >= Curve::enough;
  const bool level = enough && !progress.improving();
  Grounds grounds{progress.growth(), settings.convex() && settings.penalty() > 0};
  bool converged = false;
  bool lopsided = false;
  if (progress.has_gradient() && progress.loss.size() > 0 && !grounds.rise) {
    const EndPoint end{curve.last(), progress.loss.last(), evidence.center_norm.value_or(0)};
    const double curvature = least_curvature(trace, settings, progress.first_loss.value);
    converged = progress.gradient_in_fp64 && progress.vanished(end) &&
                is_at_optimum(end, curvature) && !gradient_misleads(trace, settings, end);
    const double start = progress.start.value_or(0);
    const double steepest = start / (2 * progress.first_loss.value) * start;  // A curvature too.
    lopsided = settings.convex() && steepest > 1e10 * curvature &&
               end.gradient_norm < 1e-9 * start &&
               end.gradient_norm > 1e-3 * std::sqrt(curvature * end.loss);
  }
  // At a floor the loss wanders, so a rebound counts only against a claim of progress, or if
  // it goes on.
  if (!grounds.rise && (!level || progress.loss.keeps_rising())) grounds.rise = progress.rebound();
  const bool stalled = level || (enough && grounds.rise);
  if (enough) diagnosis.state = stalled ? RunState::stalled : RunState::converging;
  if (converged) diagnosis.state = RunState::converged;

  const bool climbing =
      grounds.rise && (curve.last() > 1.1 * curve.level() || progress.loss.keeps_rising());
  measure(diagnosis, progress, level && !climbing && trace.outcome != "diverged");
  if (converged || (!stalled && !is_slow(progress, settings))) return grounds;
  diagnosis.findings = find_causes(
      {settings, evidence, stalled, progress.has_gradient() ? diagnosis.floor : std::nullopt,
       progress.start.value_or(0), progress.steps_per_epoch, diagnosis.floor_epoch.value_or(0),
       progress.learning_rate, stalled ? grounds.rise : std::nullopt, lopsided});
  return grounds;
}

std::string sentence(std::string text) {
  if (!text.empty() && text[0] >= 'a' && text[0] <= 'z') text[0] += 'A' - 'a';
  return text + ".";
}

/// A run that chose its own steps has found out for itself what limits it.
void take_certificate(Diagnosis& diagnosis, const Trace& trace, const Progress& progress) {
  const bool cut_short = trace.limit == "budget" || trace.limit == "stopped";
  diagnosis.state = cut_short ? RunState::converging : RunState::stalled;
  if (trace.limit == "none") diagnosis.state = RunState::converged;
  if (trace.limit.empty()) diagnosis.state = RunState::undecided;
  if (progress.measure().size() > 0) measure(diagnosis, progress, false);
  diagnosis.headline = sentence(trace.limit.empty() ? "the run has not ended" : trace.certificate);
  if (!trace.work.empty()) diagnosis.notes.push_back(sentence("it took " + trace.work));
}

}  // namespace

Diagnosis diagnose(const Trace& trace) {
  const RunSettings settings(trace.config);
  const Progress progress(trace, settings);
  Diagnosis diagnosis{run_title(settings), trace.live ? "running" : trace.outcome,
                      trace.steps.rows(), trace.epochs.rows(), trace.recenterings.rows()};
  diagnosis.measure = progress.has_gradient() ? "gradient norm" : "training loss";
  if (settings.text("alpha") == "auto" || settings.text("T") == "auto") {
    take_certificate(diagnosis, trace, progress);
    return diagnosis;
  }
  Grounds grounds;
  if (progress.measure().size() > 0) grounds = judge(diagnosis, trace, settings, progress);
  if (trace.outcome == "diverged") {
    diagnosis.state = RunState::diverged;
    diagnosis.findings = {explain_overflow(trace, settings)};
  }
  diagnosis.headline = headline(diagnosis, grounds);
  add_notes(diagnosis, trace, progress, grounds);
  if (!trace.certificate.empty()) diagnosis.notes.push_back(sentence(trace.certificate));
  note_feature_sizes(diagnosis, settings.feature_sizes());
  if (diagnosis.state != RunState::converged && settings.text("dataset") != "own") {
    diagnosis.notes.emplace_back(
        "A trace does not show every cause. halp blame tests them by experiment.");
  }
  return diagnosis;
}

}  // namespace halp
