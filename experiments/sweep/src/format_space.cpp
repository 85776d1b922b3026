#include "sweep/format_space.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/numerics/layer_override.hpp"
#include "support/text.hpp"
#include "sweep/range_text.hpp"

namespace halp::sweep {
namespace {

std::string_view without_spaces(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

/// The formats that a name stands for: mxfp6 is both mxfp6_e3m2 and mxfp6_e2m3.
std::vector<FormatChoice> formats_named(const std::string& name) {
  const std::size_t modifiers = std::min(name.find(':'), name.size());
  const std::string family = lower_case(name.substr(0, modifiers)) + '_';
  std::vector<FormatChoice> found;
  for (const NamedFormat& row : named_block_formats()) {
    if (!row.name.starts_with(family)) continue;
    found.push_back(FormatChoice::parse(std::string(row.name) + name.substr(modifiers)));
  }
  if (found.empty()) found.push_back(FormatChoice::parse(name));
  return found;
}

}  // namespace

FormatSpace::FormatSpace(Widths least, Widths most) : is_named_(false) {
  for (int exponent = least.exponent; exponent <= most.exponent; ++exponent) {
    for (int mantissa = least.mantissa; mantissa <= most.mantissa; ++mantissa) {
      const Widths widths{exponent, mantissa};
      formats_.push_back({widths.name(), double(widths.bits()), widths});
    }
  }
}

FormatSpace::FormatSpace(std::string_view names) : is_named_(true) {
  double count = 0;
  for (const std::string& part : split(names, ',')) {
    if (without_spaces(part).empty()) {
      throw InputError(
          fmt::format("'{}' has an empty name. Write a list such as mxfp4,e4m3", names));
    }
    const RangeText range(without_spaces(part));
    count += range.size();
    if (count > most_names) throw InputError(fmt::format("that is over {} formats", most_names));
    for (std::uint64_t i = 0; double(i) < range.size(); ++i) {
      for (const FormatChoice& format : formats_named(range.at(i))) {
        if (std::ranges::count(formats_, format.spec(), &Candidate::name) > 0) continue;
        formats_.push_back(
            {format.spec(), format.bits_per_value(), {format.exponent_bits, format.mantissa_bits}});
      }
    }
  }
  std::ranges::stable_sort(formats_, {}, &Candidate::bits);
}

FormatIndex FormatSpace::index_of(Widths widths) const {
  return std::ranges::find(formats_, widths, &Candidate::widths) - formats_.begin();
}

FormatSearch FormatSpace::search(const FormatTrial& trial) const {
  if (is_named_) return search_names(trial);
  const auto indices = [this](const std::vector<Widths>& formats) {
    std::vector<FormatIndex> found;
    found.reserve(formats.size());
    for (const Widths widths : formats) found.push_back(index_of(widths));
    return found;
  };
  const BitSearch found =
      search_bits(formats_.front().widths, formats_.back().widths,
                  [&](const std::vector<Widths>& formats) { return trial(indices(formats)); });
  FormatSearch result{indices(found.best), {}};
  for (const auto& [wide, small] : found.contradictions) {
    result.contradictions.emplace_back(index_of(wide), index_of(small));
  }
  return result;
}

FormatSearch FormatSpace::search_names(const FormatTrial& trial) const {
  FormatSearch found;
  for (FormatIndex next = 0; next < formats_.size() && found.best.empty();) {
    std::vector<FormatIndex> equals{next++};
    while (next < formats_.size() && formats_[next].bits == formats_[equals[0]].bits) {
      equals.push_back(next++);
    }
    const std::vector<bool> reached = trial(equals);
    for (std::size_t i = 0; i < equals.size(); ++i) {
      if (reached.at(i)) found.best.push_back(equals[i]);
    }
  }
  return found;
}

std::vector<Narrowing> FormatSpace::narrowings() const {
  std::vector<Narrowing> all;
  const auto add = [&](const auto& narrower) {
    Narrowing& narrowing = all.emplace_back();
    for (FormatIndex from = 0; from < formats_.size(); ++from) narrowing.push_back(narrower(from));
  };
  if (is_named_) {
    std::vector<FormatIndex> targets(formats_.size());
    for (FormatIndex i = 0; i < targets.size(); ++i) targets[i] = i;
    std::ranges::stable_sort(targets, {}, [this](FormatIndex i) { return -formats_[i].bits; });
    for (const FormatIndex to : targets) {
      add([&](FormatIndex from) { return formats_[to].bits < formats_[from].bits ? to : from; });
    }
    return all;
  }
  for (int Widths::*field : {&Widths::mantissa, &Widths::exponent}) {
    add([&](FormatIndex from) {
      Widths widths = formats_[from].widths;
      --(widths.*field);
      return widths.covers(formats_.front().widths) ? index_of(widths) : from;
    });
  }
  return all;
}

}  // namespace halp::sweep
