// Each rule measures a share: how much of what a store should have done, by norm, it failed to do.
// docs/diagnosis.md lists them. No rule blames a cause because the others found nothing: what a
// trace does not show is left to the experiments of `halp blame`.
#include "causes.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/accumulate.hpp"
#include "halp/emu/names.hpp"

namespace halp {
namespace {

using Verdict = std::optional<Finding>;
using Remedy = std::vector<Advice>;

/// Half of the squares. Less counts only at a floor that sampling cannot have set.
constexpr double large_share = 0.7;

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

/// Whether a name in a layer override stands for the layer of this store.
bool covers(const Case& run, const std::string& name, const StoreTotals& store) {
  const std::string layer = store.layer();
  if (name != "first" && name != "last") return name_covers(name, layer);
  std::vector<std::string> trained;  // In the model's order.
  for (const StoreTotals& each : run.evidence.stores) {
    if (each.moves_weights()) trained.push_back(each.layer());
  }
  if (layer == (name == "first" ? "input" : "loss")) return true;
  return !trained.empty() && name_covers(name == "first" ? trained.front() : trained.back(), layer);
}

/// A store's format or rounding mode, and the option that chose it.
struct Setting {
  std::string value;
  std::string option{};
  std::string target{};  // For "layer", what comes before the value.

  Advice changed_to(const std::string& other) const { return {option, target + other}; }
};

/// `what` is "format" or "rounding".
Setting setting_of(const Case& run, const StoreTotals& store, const std::string& what) {
  const std::string role(role_names.name(store.role()));
  Setting setting{run.settings.text(role + '_' + what), role + '_' + what};
  if (setting.value.empty()) setting = {run.settings.text(what), what};
  for (const auto& [names, only, format, rounding] : run.settings.layer_overrides()) {
    const auto applies = [&](const std::string& name) { return covers(run, name, store); };
    if ((only && only != store.role()) || std::ranges::none_of(names, applies)) continue;
    const std::string target = fmt::format("{}:{}=", fmt::join(names, ","), role);
    if (what == "format" && format) setting = {format->spec(), "layer", target};
    if (what == "rounding" && rounding) setting = {rounding_name(*rounding), "layer", target};
  }
  return setting;
}

Advice set_number(const char* option, double value) { return {option, fmt::format("{:g}", value)}; }

Remedy use_halp() { return {{"solver", "halp"}, {"center_format", "fp64"}}; }

bool of_layer(const StoreTotals& store) {
  return store.name.ends_with(" gradient") || store.name.ends_with(" activation");
}

bool subtracts(const RunSettings& settings) {
  return settings.bit_centered() && settings.text("delta_rule") == "subtract";
}

/// Whether the run's other options would go with HALP.
bool takes_halp(const RunSettings& settings) {
  return settings.number("master_weights") == 0 && settings.number("loss_scale") == 0 &&
         settings.text("loss_scale").empty() && settings.number("fixed_step") == 0;
}

bool has_blocks(const std::string& format) {
  return format.starts_with("mx") || format.starts_with("nv") ||
         format.find("block") != std::string::npos;
}

/// What gives a store more range.
Advice more_range(const Case& run, const StoreTotals& store) {
  const RunSettings& settings = run.settings;
  const bool can_scale =
      !settings.scaled() && !has_blocks(store.format) && settings.text("loss_scale") != "dynamic";
  return can_scale ? Advice{"scaling", "tensor"}
                   : setting_of(run, store, "format").changed_to("bf16");
}

Advice less_clipping(const Case& run, const StoreTotals& store) {
  const RunSettings& settings = run.settings;
  if (const double step = settings.number("fixed_step"); step > 0) {
    return set_number("fixed_step", 4 * step);
  }
  if (settings.fixed_point()) return set_number("mu", settings.number("mu") / 4);
  const Setting format = setting_of(run, store, "format");
  const std::string name = format.value.substr(0, format.value.find(":scale=floor"));
  if (name.starts_with("mx") && name.find("scale=") == std::string::npos) {
    return format.changed_to(name + ":scale=up");
  }
  return more_range(run, store);
}

Verdict saturation(const Case& run) {
  const StoreTotals* store =
      worst(run, needs_a_cause(run) ? 0.3 : large_share, [&](const StoreTotals& s) {
        if (s.moves_weights())
          return share(s.saturated_squares, run.evidence.updates.update_squares);
        // A block's greatest elements are clipped by design. Elsewhere a tenth of the norm is
        // plenty.
        return share(s.saturated_squares, s.squares) * (has_blocks(s.format) ? 1 : 7);
      });
  // Under a scale of its own a tensor cannot saturate, however its last bits differ from fp64's.
  if (store == nullptr || (run.settings.scaled() && !has_blocks(store->format))) return {};
  const bool update = store->moves_weights();
  return Finding{
      Cause::saturation,
      "a tensor saturates",
      fmt::format(
          "{} ({}): {:.0f} of {:.0f} elements were clamped to the largest value, which cut "
          "off {} of the norm of its {}.",
          store->name, store->format, store->saturated, store->elements,
          percent(share(store->saturated_squares, update ? store->update_squares : store->squares)),
          update ? "update" : "result"),
      {less_clipping(run, *store)}};
}

Verdict underflow(const Case& run) {
  const RunSettings& settings = run.settings;
  const StoreTotals* store = worst(run, large_share, [&](const StoreTotals& s) {
    const bool is_delta = settings.bit_centered() && s.moves_weights();
    if (!s.is_gradient() && !is_delta) return 0.0;
    const bool unscaled = !settings.scaled() && !has_blocks(s.format) && !settings.fixed_point();
    // Stochastic rounding makes up for what underflows, unless the whole tensor is that small.
    const bool biased = !setting_of(run, s, "rounding").value.starts_with("stoc");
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
      Cause::underflow,
      settings.bit_centered() ? "deltas underflow" : "gradients underflow",
      fmt::format("{} ({}): {} of its elements underflowed to zero and {} were subnormal, for an "
                  "error of {} of its norm.",
                  store->name, store->format, percent(store->underflow, store->elements),
                  percent(store->subnormal, store->elements), percent(relative_error(*store))),
      {more_range(run, *store)}};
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
  Remedy remedy{{"delta_rule", "stable"}};
  if (!settings.scaled()) remedy.push_back({"scaling", "tensor"});
  return Finding{Cause::cancellation, "deltas are lost in subtracting rounded values",
                 fmt::format("{} ({}): its delta is off by {} of its norm, which one rounding "
                             "cannot explain.",
                             store->name, store->format, percent(relative_error(*store))),
                 remedy};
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
      Cause::center_precision,
      "the centre's precision is reached",
      fmt::format(
          "The delta's norm is {:.2g}, and the spacing of the fp32 centre {:.2g}.{}", delta,
          spacing,
          fold > 0 ? fmt::format(" Folding loses {} of the delta.", percent(fold, delta)) : ""),
      {{"center_format", "fp64"}}};
}

/// What frees the weights from the spacing of their own format.
Remedy finer_weights(const Case& run) {
  const RunSettings& settings = run.settings;
  if (settings.number("master_weights") != 0) return {{"center_format", "fp64"}};
  if (const double step = settings.number("fixed_step"); step > 0) {
    return {{"weight_format", "int24"}, set_number("fixed_step", step / 16)};
  }
  if (takes_halp(settings) && !settings.bit_centered()) return use_halp();
  return {setting_of(run, run.evidence.updates, "format")
              .changed_to(settings.fixed_point() ? "int16" : "fp32")};
}

/// The random bits of a mode such as "stoc-b4", if they are few enough to matter; else 0.
int few_random_bits(const std::string& mode) {
  const bool few =
      mode.starts_with("stoc-") && mode.size() == 7 && mode[6] >= '1' && mode[6] <= '8';
  return few ? mode[6] - '0' : 0;
}

Setting update_rounding(const Case& run, const StoreTotals& store) {
  const bool master = store.format == "fp32" && run.settings.number("master_weights") != 0;
  return master ? Setting{"near"} : setting_of(run, store, "rounding");
}

/// The squares of the updates that were lost for good. Stochastic rounding drops all but p of the
/// updates that are p of a spacing, and makes up for them, unless p is less than its bits resolve.
double lost_for_good(const Case& run, const StoreTotals& store) {
  if (!store.moves_weights()) return 0;
  const std::string mode = update_rounding(run, store).value;
  if (!mode.starts_with("stoc")) return store.lost_squares;
  const int bits = few_random_bits(mode);
  const bool unresolved = store.lost_squares > (1 - std::ldexp(1, -bits)) * store.update_squares;
  return bits > 0 && unresolved ? store.lost_squares : 0;
}

Verdict lost_updates(const Case& run) {
  const StoreTotals& updates = run.evidence.updates;
  const auto score = [&](const StoreTotals& s) { return lost_for_good(run, s); };
  StoreTotals gone;
  for (const StoreTotals& each : run.evidence.stores) {
    if (score(each) > 0) gone.add(each);
  }
  const double lost = share(gone.lost_squares, updates.update_squares);
  const StoreTotals* store = worst(run, 0, score);
  if (store == nullptr || lost < (needs_a_cause(run) ? 0.5 : large_share)) return {};
  const Setting rounding = update_rounding(run, *store);
  const std::string& mode = rounding.value;
  Remedy remedy{rounding.changed_to("stoc")};
  // The mode's name may be the work of random_bits, which would change a plain stoc again.
  if (few_random_bits(mode) > 0) remedy.push_back({"random_bits", "16"});
  return Finding{
      Cause::lost_updates,
      mode == "near" || mode == "away" || mode == "void"
          ? "updates vanish under nearest rounding"
          : fmt::format("updates vanish under the rounding '{}'", mode),
      fmt::format("{:.0f} of {:.0f} updates, with {} of their norm, left their weight as it was. "
                  "The most was lost in {} ({}).",
                  gone.lost, updates.updates, percent(lost), store->name, store->format),
      store->format == "fp32" ? finer_weights(run) : remedy};
}

Verdict noisy_updates(const Case& run) {
  const RunSettings& settings = run.settings;
  const StoreTotals& updates = run.evidence.updates;
  // What was lost for good, clamped or flushed is a bias, which the rules above report.
  double noise = updates.error_squares - updates.saturated_squares - updates.underflow_squares;
  for (const StoreTotals& store : run.evidence.stores) noise -= lost_for_good(run, store);
  const double ratio = share(std::max(noise, 0.0), updates.update_squares);
  if (!run.stalled || ratio < (needs_a_cause(run) ? 0.5 : 1)) return {};
  const bool narrow_delta = settings.bit_centered() && !settings.fixed_point();
  // A delta's errors shrink with it, so they matter only if a period's add up to rival it.
  if (narrow_delta && relative_error(updates) * std::sqrt(settings.number("T")) < 0.5) return {};
  const Remedy wider{{"format", "bf16"}, setting_of(run, updates, "format").changed_to("bf16")};
  return Finding{Cause::rounding_noise, "rounding noise rules",
                 fmt::format("Storing the weights' update errs by {:.2g} times the update itself, "
                             "as in {} ({}).",
                             ratio, updates.name, updates.format),
                 narrow_delta ? wider : finer_weights(run)};
}

/// In a narrower format, a loss can rise at a rate that is sound.
bool is_wide(const RunSettings& settings) {
  const auto wide = [&](const char* key) {
    const std::string format = settings.text(key);
    return format == "fp32" || format == "fp64";
  };
  const bool has_momenta = settings.number("momentum") != 0 || settings.adamw();
  return settings.formats_among({"fp32", "fp64"}) && wide("accumulate") &&
         (!has_momenta || wide("momentum_format"));
}

Verdict long_steps(const Case& run) {
  if (!run.rise || run.rise->to < 1.1 * run.rise->from || !is_wide(run.settings)) return {};
  return Finding{Cause::learning_rate,
                 "the steps are too long",
                 fmt::format("The loss has risen from {:.3g} to {:.3g}, in fp32 or wider.",
                             run.rise->from, run.rise->to),
                 {set_number("alpha", run.settings.number("alpha") / 10)}};
}

/// The greatest feature limits the rate, and at that rate the other weights hardly move.
Verdict unlike_features(const Case& run) {
  if (!run.lopsided || !run.settings.raw_features()) return {};
  return Finding{Cause::conditioning,
                 "the features' scales differ too much",
                 fmt::format("The first gradient's norm was {:.2g}. What is left is tiny beside "
                             "that, but not for the weights of the smaller features.",
                             run.first_norm),
                 {{"standardize"}, {"alpha", "0.01"}}};
}

/// With reduced variance, a constant rate converges.
Verdict short_steps(const Case& run) {
  const double first = run.settings.number("alpha");
  const SolverOptions& schedule = run.settings.schedule();
  const bool cosine = schedule.lr_schedule == LrSchedule::cosine;
  if (!cosine && schedule.lr_milestones.empty()) return {};  // It is still warming up.
  if (!needs_a_cause(run) || run.learning_rate > first / 50) return {};
  return Finding{
      Cause::rate_decay,
      "the learning rate has decayed",
      fmt::format("{} cut it from {:g} to {:g}.", cosine ? "The cosine has" : "Milestones have",
                  first, run.learning_rate),
      {cosine ? Advice{"lr_schedule", "constant"} : Advice{"lr_gamma", "1"}}};
}

/// Such as "h100" and "b200,inputs=fp16", whose sums have fp32's range.
bool has_tensor_cores(const RunSettings& settings) {
  const std::string sums = settings.text("accumulate");
  return names_tensor_cores(sums) && sums.find("output=fp16") == std::string::npos;
}

Advice wider_sums(const RunSettings& settings) {
  return {"accumulate", settings.text("format") == "fp64" ? "fp64" : "fp32"};
}

Advice less_noise(const Case& run) {
  const RunSettings& settings = run.settings;
  if (!takes_halp(settings)) {
    std::vector<std::size_t> epochs = settings.schedule().lr_milestones;
    epochs.push_back(std::max(static_cast<std::size_t>(std::ceil(run.epochs)),
                              epochs.empty() ? 1 : epochs.back() + 1));
    return {"lr_milestones", fmt::format("{}", fmt::join(epochs, ","))};
  }
  return {"solver", settings.text("solver") == "sgd" ? "svrg" : "halp"};
}

Verdict sampling_noise(const Case& run) {
  const RunSettings& settings = run.settings;
  const Evidence& evidence = run.evidence;
  // Sampling sets a floor. It does not explain a loss that has risen.
  if (!run.stalled || run.rise || settings.reduces_variance() || !evidence.step_norm) return {};
  std::optional<double> signal = run.gradient_norm;
  // Without the full gradient, the weights' net movement gives the mean of an epoch's estimates.
  // That needs steps in proportion to the estimates, by one factor throughout the epoch.
  const bool proportional = !settings.adamw() && settings.number("clip_grad_norm") == 0 &&
                            settings.schedule().lr_schedule == LrSchedule::constant;
  if (!signal && evidence.delta_norm && proportional) {
    signal = *evidence.delta_norm * (1 - settings.number("momentum")) /
             (run.learning_rate * run.steps_per_epoch);
  }
  if (!signal || *evidence.step_norm <= 2 * *signal) return {};
  return Finding{
      Cause::sampling_noise,
      "sampling noise rules",
      fmt::format("A batch's gradient has a norm of {:.2g}, but {} only {:.2g}.",
                  *evidence.step_norm,
                  run.gradient_norm ? "the full gradient" : "an epoch's mean gradient", *signal),
      {less_noise(run)}};
}

}  // namespace

std::vector<Finding> find_causes(const Case& run) {
  std::vector<Finding> findings;
  for (const auto rule : {unlike_features, saturation, cancellation, underflow, center_precision,
                          lost_updates, noisy_updates, long_steps, short_steps, sampling_noise}) {
    if (Verdict verdict = rule(run)) findings.push_back(std::move(*verdict));
  }
  for (Finding& finding : findings) {  // A tensor core takes only its own formats.
    const std::string& last = finding.advice.back().value;
    const bool widens = last.ends_with("bf16") || last.ends_with("fp32");
    if (widens && has_tensor_cores(run.settings)) {
      finding.advice.push_back(wider_sums(run.settings));
    }
  }
  return findings;
}

Finding explain_overflow(const Trace& trace, const RunSettings& settings) {
  std::string evidence = fmt::format("The run {}.", trace.divergence);
  if (trace.divergence_cause == divergence_names.name(Divergence::input)) {
    return {
        Cause::overflow, "the input does not fit its format", evidence, {{"scaling", "tensor"}}};
  }
  if (trace.divergence_cause == divergence_names.name(Divergence::clamping)) {
    return {Cause::overflow, "the loss blew up while a tensor was clamped", evidence, {}};
  }
  const auto losses = trace.steps["loss"];
  const bool grew = !losses.empty() && losses.back() > 10 * losses.front();
  const bool has_range = settings.scaled() || settings.formats_among({"fp32", "fp64", "bf16"});
  Remedy remedy;
  if (grew) {
    evidence +=
        fmt::format(" Its loss had grown from {:.3g} to {:.3g}.", losses.front(), losses.back());
    if (is_wide(settings)) remedy = {set_number("alpha", settings.number("alpha", 0.01) / 10)};
  } else if (const double scale = settings.number("loss_scale"); scale > 1) {
    remedy = {set_number("loss_scale", std::max(scale / 256, 1.0))};
  } else if (!has_range && settings.text("loss_scale") != "dynamic") {
    remedy = {{"scaling", "tensor"}};
  }
  return {Cause::overflow, "a tensor overflowed", evidence, remedy};
}

}  // namespace halp
