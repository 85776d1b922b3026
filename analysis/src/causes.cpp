// Each rule measures a share: how much of what a store should have done, by norm, it failed to do.
// docs/diagnosis.md lists them.
#include "causes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace halp {
namespace {

using Verdict = std::optional<Finding>;

/// Half of the squares. Less is blamed only for a floor that nothing else would explain.
constexpr double most = 0.7;

double share(double squares, double of) { return of > 0 ? std::sqrt(squares / of) : 0; }

double relative_error(const StoreTotals& store) {
  return share(store.error_squares, store.squares);
}

std::string percent(double part, double whole = 1) {
  return fmt::format("{:.0f}%", whole > 0 ? 100 * part / whole : 0);
}

/// Whether the run is at a floor that sampling cannot have set.
bool needs_a_cause(const Case& run) { return run.stalled && run.settings.reduces_variance(); }

/// The store with the greatest score, if that is at least `least`.
template <class Score>
const StoreTotals* worst(const Case& run, double least, const Score& score) {
  const std::vector<StoreTotals>& stores = run.evidence.stores;
  const auto found = std::ranges::max_element(stores, {}, score);
  return found != stores.end() && score(*found) >= least ? &*found : nullptr;
}

std::string role_of(const StoreTotals& store) {
  if (store.name.ends_with(" momentum")) return "momentum";
  if (store.is_gradient()) return "gradient";
  const bool of_weights = store.moves_weights() || store.name.ends_with(" weight");
  return of_weights ? "weight" : "activation";
}

bool of_layer(const StoreTotals& store) {
  return store.name.ends_with(" gradient") || store.name.ends_with(" activation");
}

bool subtracts(const RunSettings& settings) {
  return settings.bit_centered() && settings.text("delta_rule") == "subtract";
}

/// Whether the run's other flags would go with `--solver halp`.
bool takes_halp(const RunSettings& settings) {
  return settings.number("master_weights") == 0 && settings.number("loss_scale") == 0 &&
         settings.text("loss_scale").empty() && settings.number("fixed_step") == 0;
}

bool has_blocks(const std::string& format) {
  return format.starts_with("mx") || format.starts_with("nv") ||
         format.find("block") != std::string::npos;
}

/// What gives a store more range.
std::string more_range(const Case& run, const StoreTotals& store) {
  const RunSettings& settings = run.settings;
  const bool can_scale =
      !settings.scaled() && !has_blocks(store.format) && settings.text("loss_scale") != "dynamic";
  return can_scale ? "--scaling tensor" : fmt::format("--{}-format bf16", role_of(store));
}

std::string less_clipping(const Case& run, const StoreTotals& store) {
  const RunSettings& settings = run.settings;
  if (const double step = settings.number("fixed_step"); step > 0) {
    return fmt::format("--fixed-step {:g}", 4 * step);
  }
  if (settings.fixed_point()) return fmt::format("--mu {:g}", settings.number("mu") / 4);
  const std::string format = settings.text(role_of(store) + "_format");
  if (format.starts_with("mx") && format.find("scale=") == std::string::npos) {
    return fmt::format("--{}-format {}:scale=up", role_of(store), format);
  }
  return more_range(run, store);
}

Verdict saturation(const Case& run) {
  const StoreTotals* store = worst(run, needs_a_cause(run) ? 0.3 : most, [&](const StoreTotals& s) {
    if (s.moves_weights()) return share(s.saturated_squares, run.evidence.updates.update_squares);
    // A block's greatest elements are clipped by design. Elsewhere a tenth of the norm is plenty.
    return share(s.saturated_squares, s.squares) * (has_blocks(s.format) ? 1 : 7);
  });
  // Under a scale of its own a tensor cannot saturate, however its last bits differ from fp64's.
  if (store == nullptr || (run.settings.scaled() && !has_blocks(store->format))) return {};
  const bool update = store->moves_weights();
  return Finding{
      Cause::saturation, "a tensor saturates",
      fmt::format(
          "{} ({}): {:.0f} of {:.0f} elements were clamped to the largest value, which cut "
          "off {} of the norm of its {}.",
          store->name, store->format, store->saturated, store->elements,
          percent(share(store->saturated_squares, update ? store->update_squares : store->squares)),
          update ? "update" : "result"),
      less_clipping(run, *store)};
}

Verdict underflow(const Case& run) {
  const RunSettings& settings = run.settings;
  const StoreTotals* store = worst(run, most, [&](const StoreTotals& s) {
    const bool is_delta = settings.bit_centered() && s.moves_weights();
    if (!s.is_gradient() && !is_delta) return 0.0;
    const bool unscaled = !settings.scaled() && !has_blocks(s.format) && !settings.fixed_point();
    // Stochastic rounding makes up for what underflows, unless the whole tensor is that small.
    const bool biased = !settings.text("rounding").starts_with("stoc");
    const double zeroed = biased ? share(s.underflow_squares, s.squares) : 0;
    if (!needs_a_cause(run) || !unscaled || s.underflow + s.subnormal < s.elements / 4)
      return zeroed;
    // Among subnormal numbers precision fades: an error of a tenth sets a floor, as do lost
    // updates.
    return std::max({zeroed, 7 * (subtracts(settings) && of_layer(s) ? 0 : relative_error(s)),
                     is_delta ? share(s.lost_squares, s.update_squares) : 0});
  });
  if (store == nullptr) return {};
  return Finding{
      Cause::underflow, settings.bit_centered() ? "deltas underflow" : "gradients underflow",
      fmt::format("{} ({}): {} of its elements underflowed to zero and {} were subnormal, for an "
                  "error of {} of its norm.",
                  store->name, store->format, percent(store->underflow, store->elements),
                  percent(store->subnormal, store->elements), percent(relative_error(*store))),
      more_range(run, *store)};
}

Verdict cancellation(const Case& run) {
  const RunSettings& settings = run.settings;
  if (!needs_a_cause(run) || !subtracts(settings)) {
    return {};
  }
  const StoreTotals* store = worst(run, 0.25, [&](const StoreTotals& s) {
    return of_layer(s) && s.underflow_squares < s.error_squares / 4 ? relative_error(s) : 0;
  });
  if (store == nullptr) return {};
  return Finding{
      Cause::cancellation, "deltas are lost in subtracting rounded values",
      fmt::format("{} ({}): its delta is off by {} of its norm, which one rounding "
                  "cannot explain.",
                  store->name, store->format, percent(relative_error(*store))),
      settings.scaled() ? "--delta-rule stable" : "--delta-rule stable --scaling tensor"};
}

Verdict center_precision(const Case& run) {
  const Evidence& evidence = run.evidence;
  const double delta = evidence.delta_norm.value_or(0);
  const double fold = evidence.fold_error.value_or(0);
  if (!needs_a_cause(run) || !run.settings.bit_centered() ||
      run.settings.text("center_format") != "fp32" || delta == 0) {
    return {};
  }
  // The full gradient's own error in fp32 keeps the centre wandering by a few of its spacings.
  const double spacing = 0x1p-23 * evidence.center_norm.value_or(0);
  if (fold < delta / 10 && delta > 16 * spacing) return {};
  return Finding{
      Cause::center_precision, "the centre's precision is reached",
      fmt::format(
          "The delta's norm is {:.2g}, and the spacing of the fp32 centre {:.2g}.{}", delta,
          spacing,
          fold > 0 ? fmt::format(" Folding loses {} of the delta.", percent(fold, delta)) : ""),
      "--center-format fp64"};
}

/// What frees the weights from the spacing of their own format.
std::string finer_weights(const RunSettings& settings) {
  if (settings.number("master_weights") != 0) return "--center-format fp64";
  if (!takes_halp(settings) || settings.bit_centered()) {
    return settings.fixed_point() ? "--weight-format int16" : "--weight-format fp32";
  }
  return "--solver halp --center-format fp64";
}

Verdict lost_updates(const Case& run) {
  const RunSettings& settings = run.settings;
  const StoreTotals& updates = run.evidence.updates;
  const bool wide = updates.format == "fp32";
  const std::string mode =
      wide && settings.number("master_weights") != 0 ? "near" : settings.weight_rounding();
  const double lost = share(updates.lost_squares, updates.update_squares);
  if (mode.starts_with("stoc") || lost < (needs_a_cause(run) ? 0.5 : most)) return {};
  const char* flag = settings.text("weight_rounding").empty() ? "--rounding" : "--weight-rounding";
  return Finding{
      Cause::lost_updates,
      mode == "near" || mode == "away" || mode == "void"
          ? "updates vanish under nearest rounding"
          : fmt::format("updates vanish under the rounding '{}'", mode),
      fmt::format("{:.0f} of {:.0f} updates, with {} of their norm, left their weight as it was. "
                  "The most was lost in {} ({}).",
                  updates.lost, updates.updates, percent(lost), updates.name, updates.format),
      wide ? finer_weights(settings) : fmt::format("{} stoc", flag)};
}

Verdict noisy_updates(const Case& run) {
  const RunSettings& settings = run.settings;
  const StoreTotals& updates = run.evidence.updates;
  const double ratio = share(updates.error_squares, updates.update_squares);
  if (!run.stalled || ratio < (needs_a_cause(run) ? 0.5 : 1)) return {};
  const bool narrow_delta = settings.bit_centered() && !settings.fixed_point();
  // A delta's errors shrink with it, so they matter only if a period's add up to rival it.
  if (narrow_delta && relative_error(updates) * std::sqrt(settings.number("T")) < 0.5) return {};
  return Finding{Cause::rounding_noise, "rounding noise rules",
                 fmt::format("Storing the weights' update errs by {:.2g} times the update itself, "
                             "as in {} ({}).",
                             ratio, updates.name, updates.format),
                 narrow_delta ? "--format bf16 --weight-format bf16" : finer_weights(settings)};
}

/// Without a centre, a pass errs in proportion to the batch's gradient, however small the full one.
Verdict noisy_passes(const Case& run) {
  const RunSettings& settings = run.settings;
  if (!needs_a_cause(run) || settings.bit_centered() || !run.gradient_norm) return {};
  const StoreTotals* store = worst(run, *run.gradient_norm / (10 * run.first_norm), relative_error);
  if (store == nullptr) return {};
  const std::string role = role_of(*store);
  const bool own_format = settings.text(role + "_format") != settings.text("format");
  return Finding{Cause::rounding_noise, "rounding noise rules",
                 fmt::format("{} ({}) is stored with a relative error of {:.2g}, and the floor is "
                             "{:.2g} of the first gradient.",
                             store->name, store->format, relative_error(*store),
                             *run.gradient_norm / run.first_norm),
                 takes_halp(settings)
                     ? "--solver halp --center-format fp64"
                     : fmt::format("--{}format fp32", own_format ? role + '-' : "")};
}

std::string less_noise(const Case& run) {
  const RunSettings& settings = run.settings;
  if (!takes_halp(settings)) {
    return fmt::format("--lr-milestones {:.0f}", std::max(std::ceil(run.epochs), 1.0));
  }
  return settings.text("solver") == "sgd" ? "--solver svrg" : "--solver halp";
}

Verdict sampling_noise(const Case& run) {
  const RunSettings& settings = run.settings;
  const Evidence& evidence = run.evidence;
  if (!run.stalled || settings.reduces_variance() || !evidence.step_norm) return {};
  std::optional<double> signal = run.gradient_norm;
  // Without the full gradient, the weights' net movement gives the mean of an epoch's estimates.
  if (!signal && evidence.delta_norm) {
    signal = *evidence.delta_norm * (1 - settings.number("momentum")) /
             (settings.number("alpha", 1) * run.steps_per_epoch);
  }
  if (!signal || *evidence.step_norm <= 2 * *signal) return {};
  return Finding{
      Cause::sampling_noise, "sampling noise rules",
      fmt::format("A batch's gradient has a norm of {:.2g}, but {} only {:.2g}.",
                  *evidence.step_norm,
                  run.gradient_norm ? "the full gradient" : "an epoch's mean gradient", *signal),
      less_noise(run)};
}

}  // namespace

std::vector<Finding> find_causes(const Case& run) {
  std::vector<Finding> findings;
  for (const auto rule : {saturation, cancellation, underflow, center_precision, lost_updates}) {
    if (Verdict verdict = rule(run)) findings.push_back(std::move(*verdict));
  }
  // Noise is always there, so it is blamed only where nothing else is.
  for (const auto rule : {noisy_updates, noisy_passes, sampling_noise}) {
    Verdict verdict = findings.empty() ? rule(run) : Verdict();
    if (verdict) findings.push_back(std::move(*verdict));
  }
  return findings;
}

Finding explain_overflow(const Trace& trace, const RunSettings& settings) {
  const auto mentions = [&](const char* text) {
    return trace.divergence.find(text) != std::string::npos;
  };
  std::string evidence = fmt::format("The run {}.", trace.divergence);
  const auto losses = trace.steps["loss"];
  const bool grew = !losses.empty() && losses.back() > 10 * losses.front();
  if (grew)
    evidence +=
        fmt::format(" Its loss had grown from {:.3g} to {:.3g}.", losses.front(), losses.back());
  const bool has_range = settings.scaled() || mentions("(fp32") || mentions("(fp64") ||
                         mentions("(bf16") || mentions("reported sum");
  std::string flags = "--scaling tensor";
  if (const double scale = settings.number("loss_scale");
      !grew && scale > 1 && mentions("gradient")) {
    flags = fmt::format("--loss-scale {:g}", std::max(scale / 256, 1.0));
  } else if (grew || has_range || settings.text("loss_scale") == "dynamic") {
    flags = fmt::format("-a {:g}", settings.number("alpha", 0.01) / 10);
  }
  return {Cause::overflow, "a tensor overflowed", evidence, flags};
}

}  // namespace halp
