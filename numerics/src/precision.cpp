#include "halp/numerics/precision.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp {
namespace {

void require_trainable(const Format& format) {
  require_valid(format);
  if (!format.is_signed() || format.max() == 0) {
    throw InputError(fmt::format("cannot train in {}: it has no {}", format_name(format),
                                 format.is_signed() ? "finite value but zero" : "sign or zero"));
  }
}

/// The forward product, and the two of the backward pass.
void require_summable(const PrecisionPolicy& policy) {
  require_valid(policy.accumulation);
  std::vector<Format> factors;
  for (const Role role : {Role::activation, Role::weight, Role::gradient}) {
    for (const Precision& precision : policy.all(role)) factors.push_back(precision.format);
  }
  for (const auto& [left, right] : {std::pair{Role::activation, Role::weight},
                                    {Role::gradient, Role::activation},
                                    {Role::gradient, Role::weight}}) {
    for (const Precision& a : policy.all(left)) {
      for (const Precision& b : policy.all(right)) {
        plan_accumulation(policy.accumulation, a.format, b.format, factors);
      }
    }
  }
}

}  // namespace

bool name_covers(std::string_view prefix, std::string_view name) {
  // --layer ignores case, and a user's modules may have capitals.
  const auto lower = [](unsigned char c) { return std::tolower(c); };
  if (prefix.empty() ||
      !std::ranges::equal(prefix, name.substr(0, prefix.size()), {}, lower, lower))
    return false;
  if (name.size() == prefix.size()) return true;
  const auto last = static_cast<unsigned char>(prefix.back());
  const auto next = static_cast<unsigned char>(name[prefix.size()]);
  return last == '.' || next == '.' || (std::isalpha(last) != 0 && std::isdigit(next) != 0);
}

Precision PrecisionPolicy::at(std::string_view name, Role role) const {
  for (auto row = layers.rbegin(); row != layers.rend(); ++row) {
    if (row->role == role && name_covers(row->layers, name)) {
      return {row->format, row->rounding, scaling};
    }
  }
  return (*this)[role];
}

std::vector<Precision> PrecisionPolicy::all(Role role) const {
  std::vector<Precision> result{(*this)[role]};
  for (const LayerPrecision& row : layers) {
    if (row.role == role) result.push_back({row.format, row.rounding, scaling});
  }
  return result;
}

bool PrecisionPolicy::works_in(const Format& format) const {
  const auto uses = [&](Role role, const Format& own) {
    return own == format && !(role == Role::momentum && is_master({own}));
  };
  return std::ranges::any_of(all_roles,
                             [&](Role role) { return uses(role, (*this)[role].format); }) ||
         std::ranges::any_of(layers, [&](const auto& row) { return uses(row.role, row.format); });
}

Accumulation PrecisionPolicy::native_accumulation() const {
  const auto is_wide = [](const Format& format) { return !format.fits_in<float>(); };
  const bool wide = accumulation == Accumulation{halp::formats::fp64} ||
                    std::ranges::any_of(formats, is_wide) ||
                    std::ranges::any_of(layers, is_wide, &LayerPrecision::format);
  return {wide ? halp::formats::fp64 : halp::formats::fp32};
}

PrecisionPolicy PrecisionPolicy::at_center() const {
  PrecisionPolicy result = uniform({center}, center);
  result.accumulation = native_accumulation();
  return result;
}

void require_valid(const PrecisionPolicy& policy) {
  for (const Role role : all_roles) {
    for (const Precision& precision : policy.all(role)) require_trainable(precision.format);
  }
  if (policy.emulates_sums()) require_summable(policy);
  if (policy.center != formats::fp32 && policy.center != formats::fp64) {
    throw InputError(fmt::format("the centre's format must be fp32 or fp64, not {}",
                                 format_name(policy.center)));
  }
}

}  // namespace halp
