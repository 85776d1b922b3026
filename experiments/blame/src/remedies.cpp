#include "remedies.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "halp/emu/names.hpp"

namespace halp::blaming {
namespace {

using Kind = Suspect::Kind;

/// What the guilty parts have in common, and the worst that befell any.
struct Profile {
  Profile(const Suspects& suspects, const Subset& guilty) {
    for (const std::size_t i : guilty) {
      const auto& [kind, suspicion, damage, precision] = suspects[i];
      tensors &= kind == Kind::tensors;
      weights &= kind == Kind::tensors && damage.role == Role::weight;
      if (kind != Kind::tensors) continue;
      unbiased &= precision.rounding == Rounding::stoc;
      scaled &= precision.scaling != Scaling::none || precision.format.blocks;
      // Within its range, a format errs by less than its epsilon. No error means no statistics.
      out_of_range |= damage.clamped > 0 || damage.zeroed > 0.1 || damage.error == 0 ||
                      (damage.role != Role::weight && damage.error > precision.format.epsilon());
      bits = std::max(bits, precision.format.bits());
      error = std::max(error, damage.error);
      clamped = std::max(clamped, damage.clamped);
      zeroed = std::max(zeroed, damage.zeroed);
    }
  }

  bool tensors = true;
  bool weights = true;
  bool unbiased = true;
  bool scaled = true;
  bool out_of_range = false;
  int bits = 0;
  double error = 0;
  double clamped = 0;
  double zeroed = 0;
};

/// What a scale for each tensor cures.
Cause range_cause(const Profile& profile, bool diverged) {
  if (profile.clamped > profile.zeroed) return Cause::saturation;
  return diverged && profile.zeroed < 0.5 ? Cause::overflow : Cause::underflow;
}

/// Such as "the gradients of fc2 (e2m1fn)".
std::string tensors_text(const Suspects& suspects, const Subset& guilty, Role role) {
  std::vector<std::string> layers;
  std::set<std::string> names;
  for (const std::size_t i : guilty) {
    const Suspect& suspect = suspects[i];
    if (suspect.kind != Kind::tensors || suspect.damage.role != role) continue;
    layers.push_back(suspect.damage.layer);
    names.insert(format_spec(suspect.precision.format));
  }
  if (layers.empty()) return "";
  const bool everywhere = layers.size() > 2 && suspects.spans(guilty, role);
  return fmt::format("the {}{} ({})",
                     role == Role::momentum ? "momenta" : std::string(role_names.name(role)) + 's',
                     everywhere ? "" : fmt::format(" of {}", fmt::join(layers, ", ")),
                     fmt::join(names, ", "));
}

}  // namespace

std::vector<Remedy> cheaper_remedies(const Trials& trials, const Suspects& suspects,
                                     const Subset& guilty, std::span<const Finding> hints) {
  const SolverOptions& options = trials.config().solver;
  const PrecisionPolicy& policy = options.precision;
  const Profile profile(suspects, guilty);
  const Cause cause = cause_of(suspects, guilty);
  std::vector<Remedy> remedies;
  const auto add_if = [&remedies](bool condition, Cause shown, Changes changes) {
    if (condition) remedies.push_back({shown, std::move(changes)});
  };
  add_if(cause == Cause::accumulator && policy.accumulation.format.bits() < 16, cause,
         suspects.sum_in(formats::fp16));
  if (!profile.tensors) return remedies;

  const bool diverged = trials.run().diverged;
  const bool updates = profile.weights && !policy.master_weights;
  add_if(!profile.scaled && (profile.out_of_range || diverged), range_cause(profile, diverged),
         {{"scaling", "tensor"}});
  add_if(!profile.unbiased && cause != Cause::saturation, updates ? Cause::lost_updates : cause,
         suspects.round_stochastically(guilty));
  for (const Finding& hint : hints) {  // Such as a block scale that does not clip.
    add_if(hint.cause == cause && !hint.advice.empty(), cause, hint.advice);
  }
  add_if(updates && options.solver.family != Family::bit_centered && cause != Cause::saturation,
         profile.unbiased ? Cause::rounding_noise : Cause::lost_updates, {{"master_weights"}});
  const bool lacks_range = cause == Cause::saturation || cause == Cause::underflow || diverged;
  add_if(profile.bits < 16 || lacks_range, cause,
         suspects.widen(guilty, lacks_range && !profile.scaled ? formats::bf16 : formats::fp16));
  return remedies;
}

Cause cause_of(const Suspects& suspects, const Subset& guilty) {
  const Kind kind = guilty.size() == 1 ? suspects[guilty[0]].kind : Kind::tensors;
  if (kind == Kind::accumulator) return Cause::accumulator;
  if (kind == Kind::center) return Cause::center_precision;
  if (kind == Kind::delta_rule) return Cause::cancellation;
  const Profile profile(suspects, guilty);
  if (!profile.tensors) return Cause::precision;
  if (profile.clamped > std::max(profile.error / 2, 0.05)) return Cause::saturation;
  if (profile.zeroed > 0.5) return Cause::underflow;
  if (!profile.weights || profile.error < 0.5) return Cause::precision;
  return profile.unbiased ? Cause::rounding_noise : Cause::lost_updates;
}

std::string title_of(Cause cause, const Suspects& suspects, const Subset& guilty) {
  std::vector<std::string> parts;
  parts.reserve(all_roles.size());
  for (const Role role : all_roles) parts.push_back(tensors_text(suspects, guilty, role));
  for (const std::size_t i : guilty) {
    if (suspects[i].kind == Kind::accumulator) parts.emplace_back("the accumulator");
    if (suspects[i].kind == Kind::center) parts.emplace_back("the centre");
    if (suspects[i].kind == Kind::delta_rule) parts.emplace_back("the subtracted deltas");
  }
  std::erase(parts, "");
  const char* trouble = "too few bits in";
  if (cause == Cause::saturation) trouble = "clamping in";
  if (cause == Cause::underflow) trouble = "underflow in";
  if (cause == Cause::overflow) trouble = "overflow in";
  if (cause == Cause::lost_updates) trouble = "updates vanish in";
  if (cause == Cause::rounding_noise) trouble = "rounding noise in";
  if (cause == Cause::cancellation) trouble = "cancellation in";
  return fmt::format("{} {}", trouble, fmt::join(parts, " and "));
}

}  // namespace halp::blaming
