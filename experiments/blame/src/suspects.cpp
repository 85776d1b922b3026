#include "suspects.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "halp/emu/names.hpp"
#include "run/layer_roles.hpp"

namespace halp::blaming {
namespace {

using Kind = Suspect::Kind;

}  // namespace

bool is_narrower(const Format& format, const Format& than) {
  return format.mantissa_bits < than.mantissa_bits || format.max() < than.max() ||
         format.min_normal() > than.min_normal();
}

Suspects::Suspects(const Experiment& experiment, std::span<const Damage> damage,
                   std::span<const Finding> hints, const Format& wide)
    : run_(experiment.config()), wide_(wide) {
  const SolverOptions& options = run_.solver;
  const PrecisionPolicy& policy = options.precision;
  const bool centered = options.solver.family == Family::bit_centered;
  const auto hinted = [&](Cause cause) {
    return std::ranges::count(hints, cause, &Finding::cause) > 0 ? 2.0 : 0.0;
  };
  if (!options.fixed_point) add_tensors(experiment.model(), damage);
  if (policy.emulates_sums()) {  // The errors of a hundred terms add up to ten times one's.
    all_.push_back({Kind::accumulator, 10 * policy.accumulation.format.epsilon()});
  }
  if (centered && !options.fixed_point && policy.delta_rule == DeltaRule::subtract) {
    all_.push_back({Kind::delta_rule, 0.1 + hinted(Cause::cancellation)});
  }
  if ((centered || policy.master_weights || options.fixed_point) &&
      policy.center != formats::fp64) {
    all_.push_back({Kind::center, hinted(Cause::center_precision)});
  }
}

void Suspects::add_tensors(const Model& model, std::span<const Damage> damage) {
  const bool has_momenta = run_.solver.momentum != 0 || run_.solver.optimizer == Optimizer::adamw;
  for (const std::string& layer : model.layer_names()) {
    for (const Role role : all_roles) {
      const Precision precision = run_.solver.precision.at(layer, role);
      const bool stored = stores(model, layer, role) && (role != Role::momentum || has_momenta);
      if (!stored || !is_narrower(precision.format, wide_)) continue;
      Damage worst{layer, role};
      for (const Damage& row : damage) {
        if (row.layer != layer || row.role != role) continue;
        worst = {layer, role, std::max(worst.error, row.error),
                 std::max(worst.clamped, row.clamped), std::max(worst.zeroed, row.zeroed)};
      }
      // Healthy runs lose much of some small updates, so a weight's error counts for less.
      const double error = std::min(worst.error, 1.0) / (role == Role::weight ? 2 : 1);
      all_.push_back({Kind::tensors, precision.format.epsilon() / 2 + error, worst, precision});
    }
  }
}

Subset Suspects::all() const {
  Subset indices(all_.size());
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::vector<Subset> Suspects::likeliest_first(std::vector<Subset> parts) const {
  std::erase(parts, Subset());
  std::ranges::sort(parts, {}, [this](const Subset& part) {
    double most = 0;
    for (const std::size_t i : part) most = std::max(most, all_[i].suspicion);
    return std::pair(-most, part[0]);  // Ties keep the model's order.
  });
  return parts;
}

std::vector<Subset> Suspects::by_role() const {
  std::vector<Subset> parts(all_roles.size());
  for (const std::size_t i : all()) {
    const bool tensors = all_[i].kind == Kind::tensors;
    (tensors ? parts.at(static_cast<std::size_t>(all_[i].damage.role)) : parts.emplace_back())
        .push_back(i);
  }
  return likeliest_first(std::move(parts));
}

std::vector<Subset> Suspects::one_by_one(const Subset& subset) const {
  std::vector<Subset> parts;
  for (const std::size_t i : subset) parts.push_back({i});
  return likeliest_first(std::move(parts));
}

bool Suspects::spans(const Subset& subset, Role role) const {
  const auto in_role = [&](std::size_t i) {
    return all_[i].kind == Kind::tensors && all_[i].damage.role == role;
  };
  return std::ranges::count_if(subset, in_role) == std::ranges::count_if(all(), in_role);
}

// Without a format, it is the rounding that is set.
Changes Suspects::set_tensors(const Subset& subset, const std::optional<Format>& format) const {
  const std::string value = format ? format_name(*format) : "stoc";
  Changes changes;
  std::vector<std::string> overrides;
  for (const Role role : all_roles) {
    std::vector<std::string> layers;
    for (const std::size_t i : subset) {
      const Suspect& suspect = all_[i];
      if (suspect.kind == Kind::tensors && suspect.damage.role == role)
        layers.push_back(suspect.damage.layer);
    }
    if (layers.empty()) continue;
    const std::string_view name = role_names.name(role);
    // The role's own option is shorter than a list of its layers, but overrides prevail over it.
    std::vector<std::string> overridden;
    for (const LayerOverride& entry : run_.precision.layers) {
      const bool in_the_way =
          format ? entry.format && is_narrower(*entry.format, *format) : bool(entry.rounding);
      if (in_the_way && entry.role.value_or(role) == role)
        overridden.insert(overridden.end(), entry.names.begin(), entry.names.end());
    }
    if (spans(subset, role) && is_narrower(run_.solver.precision[role].format, wide_) &&
        overridden.size() < layers.size()) {
      changes.push_back({fmt::format("{}_{}", name, format ? "format" : "rounding"), value});
      layers = overridden;
    }
    if (!layers.empty())
      overrides.push_back(fmt::format("{}:{}={}", fmt::join(layers, ","), name, value));
  }
  if (!overrides.empty()) changes.push_back({"layer", fmt::to_string(fmt::join(overrides, ","))});
  return changes;
}

Changes Suspects::widen(const Subset& subset, const Format& format) const {
  const auto has = [&](Kind kind) {
    return std::ranges::any_of(subset, [&](std::size_t i) { return all_[i].kind == kind; });
  };
  const PrecisionPolicy& policy = run_.solver.precision;
  const bool in_fp64 = format == formats::fp64 && has(Kind::tensors);
  Changes changes = set_tensors(subset, format);
  // A tensor core takes only its own formats, and sums in fp32 cannot hold fp64.
  if (has(Kind::accumulator) || in_fp64 || (policy.accumulation.cores && has(Kind::tensors))) {
    const bool needs_fp64 =
        in_fp64 || has(Kind::center) || policy.native_accumulation().format == formats::fp64;
    std::ranges::move(sum_in(needs_fp64 ? formats::fp64 : formats::fp32),
                      std::back_inserter(changes));
  }
  if (has(Kind::delta_rule)) changes.push_back({"delta_rule", "stable"});
  if (has(Kind::center) || (in_fp64 && policy.center != formats::fp64)) {
    changes.push_back({"center_format", "fp64"});
  }
  return changes;
}

// The user's command may have --accumulate-rounding, --accumulate-chunk or --accumulate-unfused,
// which outlast a new --accumulate. A trace does not tell, so the advice spells out all three. Only
// the first can be undone, and not if --random-bits would then be idle.
Changes Suspects::sum_in(const Format& format) const {
  const Accumulation& old = run_.solver.precision.accumulation;
  const Rounding mode = is_few_bit(old.rounding) ? old.rounding : Rounding::near;
  Changes changes{{"accumulate", accumulation_name({format, mode, old.fused, old.chunk})}};
  if (mode != old.rounding) changes.push_back({"accumulate_rounding", "near"});
  return changes;
}

// Likewise a mode such as stoc-b4 may be the work of --random-bits, which would change a new stoc
// too. That flag cannot be undone, but it can be raised, for all the tensors that it governs.
Changes Suspects::round_stochastically(const Subset& subset) const {
  Subset changed;
  std::optional<Rounding> few;
  for (const std::size_t i : all()) {
    const Rounding mode = all_[i].precision.rounding;
    if (is_few_bit(mode)) few = mode;
    if (is_few_bit(mode) || std::ranges::count(subset, i) > 0) changed.push_back(i);
  }
  Changes changes = set_tensors(changed, std::nullopt);
  if (!few) return changes;
  changes.push_back({"random_bits", "16"});
  if (stochastic_variant(*few) != StochasticVariant::c) changes.push_back({"stoc_variant", "c"});
  return changes;
}

}  // namespace halp::blaming
