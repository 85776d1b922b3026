#include "sweep/layer_search.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace halp::sweep {
namespace {

/// Positions in the list of parts.
using Group = std::vector<std::size_t>;

class Search {
 public:
  Search(const FormatSpace& space, std::span<const Part> parts, Seeds seeds, std::size_t fresh,
         const RecipeTrial& trial)
      : space_(space),
        parts_(parts),
        fresh_(fresh),
        trial_(trial),
        seeds_(std::move(seeds)),
        seen_(seeds_.begin(), seeds_.end()),
        next_seed_(std::ranges::max(seeds_)) {}

  LayerSearch run() {
    if (find_single()) {
      descend();
      confirm_or_go_back();
    }
    return result_;
  }

 private:
  double bits(const Recipe& recipe) const { return mean_bits(recipe, space_, parts_); }
  bool reaches(const Recipe& recipe) const { return trial_({recipe}, seeds_).at(0); }

  /// Seeds that refute a recipe steer the search from then on. They go first, being the likeliest
  /// to refute the next one. Each costs a run in every later trial, so they come a few at a time.
  bool confirm(const Recipe& recipe) {
    constexpr std::size_t few = 5;
    Confirmation test{recipe, {}, true};
    while (test.passed && test.seeds.size() < fresh_) {
      Seeds next;
      while (next.size() < std::min(few, fresh_ - test.seeds.size())) {
        if (seen_.insert(++next_seed_).second) next.push_back(next_seed_);
      }
      test.seeds.insert(test.seeds.end(), next.begin(), next.end());
      test.passed = trial_({recipe}, next).at(0);
      if (!test.passed) seeds_.insert(seeds_.begin(), next.begin(), next.end());
    }
    result_.confirmations.push_back(test);
    return test.passed;
  }

  bool find_single() {
    for (int attempt = 0; attempt < most_confirmations; ++attempt) {
      result_.single = search_single(space_, seeds_, trial_);
      const std::vector<FormatIndex>& best = result_.single.best;
      if (best.empty()) return false;
      // Of e2m4, e3m3 and e4m2, the middle one leaves a part room to lose bits of either kind.
      path_ = {{best[best.size() / 2]}};
      if (confirm(path_[0])) return true;
    }
    return false;
  }

  /// Every part takes one step before any takes a second. Otherwise the first would use up all the
  /// margin that the target leaves.
  void descend() {
    Group all(parts_.size());
    std::iota(all.begin(), all.end(), 0);
    std::ranges::stable_sort(all, std::greater(), [&](std::size_t i) { return parts_[i].values; });
    const std::vector<Narrowing> narrowings = space_.narrowings();
    std::vector<Group> open(narrowings.size(), all);
    while (!std::ranges::all_of(open, &Group::empty)) {
      for (std::size_t way = 0; way < narrowings.size(); ++way) {
        const Recipe before = path_.back();
        std::erase_if(open[way], [&](std::size_t i) {
          return narrowings[way][before.format_of(i)] == before.format_of(i);
        });
        narrow(open[way], narrowings[way]);
        std::erase_if(open[way], [&](std::size_t i) {
          return path_.back().format_of(i) == before.format_of(i);
        });
      }
    }
  }

  /// Narrows all of a group if that reaches the target, and else as much of it as does.
  void narrow(const Group& group, const Narrowing& narrowing) {
    Recipe recipe = path_.back();
    if (recipe.parts.empty()) recipe.parts.assign(parts_.size(), recipe.common);
    for (const std::size_t i : group) recipe.parts[i] = narrowing[recipe.parts[i]];
    if (bits(path_.back()) - bits(recipe) < least_saving) return;
    if (reaches(recipe)) {
      path_.push_back(std::move(recipe));
    } else if (group.size() > 1) {
      for (const Group& piece : split(group)) narrow(piece, narrowing);
    }
  }

  /// By role, as the parts of a role tend to need the same; or else in halves. The largest part
  /// stays first.
  std::vector<Group> split(const Group& group) const {
    std::vector<Group> pieces;
    for (const std::size_t i : group) {
      const auto role_of = [this](const Group& piece) { return parts_[piece[0]].role; };
      const auto piece = std::ranges::find(pieces, parts_[i].role, role_of);
      (piece == pieces.end() ? pieces.emplace_back() : *piece).push_back(i);
    }
    if (pieces.size() > 1) return pieces;
    const auto middle = group.begin() + std::ssize(group) / 2;
    return {Group(group.begin(), middle), Group(middle, group.end())};
  }

  /// The descent ends where the search's seeds only just pass, so others often do not. Each failure
  /// then gives back more of the saving: at least 1/16, 1/8, 1/4 and 1/2.
  void confirm_or_go_back() {
    const auto saving = [this] { return bits(path_[0]) - bits(path_.back()); };
    for (int failures = 1; path_.size() > 1 && !confirm(path_.back()); ++failures) {
      if (failures == most_confirmations) return;
      const double refuted = saving();
      const double most = refuted - std::ldexp(refuted, failures - most_confirmations);
      while (path_.size() > 1 && (saving() > most || !reaches(path_.back()))) path_.pop_back();
      // An early step was at fault. With the seeds that it now has, a descent takes another way.
      if (saving() < refuted / 4) descend();
    }
  }

  const FormatSpace& space_;
  std::span<const Part> parts_;
  std::size_t fresh_;
  const RecipeTrial& trial_;
  Seeds seeds_;  // Those that steer the search.
  std::set<std::uint32_t> seen_;
  std::uint32_t next_seed_;
  std::vector<Recipe> path_;  // Each reached the target, with fewer bits than the one before.
  LayerSearch result_;
};

}  // namespace

double mean_bits(const Recipe& recipe, const FormatSpace& space, std::span<const Part> parts) {
  if (recipe.parts.empty()) return space.formats()[recipe.common].bits;
  double bits = 0;
  double values = 0;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    bits += double(parts[i].values) * space.formats()[recipe.parts[i]].bits;
    values += double(parts[i].values);
  }
  return bits / values;
}

FormatSearch search_single(const FormatSpace& space, const Seeds& seeds, const RecipeTrial& trial) {
  return space.search([&](const std::vector<FormatIndex>& formats) {
    std::vector<Recipe> recipes;
    recipes.reserve(formats.size());
    for (const FormatIndex format : formats) recipes.push_back({format});
    return trial(recipes, seeds);
  });
}

const Confirmation* LayerSearch::answer() const {
  const auto last = std::find_if(confirmations.rbegin(), confirmations.rend(),
                                 std::mem_fn(&Confirmation::passed));
  return last == confirmations.rend() ? nullptr : &*last;
}

LayerSearch search_layers(const FormatSpace& space, std::span<const Part> parts, Seeds seeds,
                          std::size_t fresh, const RecipeTrial& trial) {
  return Search(space, parts, std::move(seeds), fresh, trial).run();
}

}  // namespace halp::sweep
