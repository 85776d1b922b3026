// The search of halp minbits against trying every format, on made-up landscapes.
#include "sweep/bit_search.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace halp::sweep {
namespace {

/// Which formats of a range reach the target.
struct Landscape {
  Widths least;
  Widths most;
  std::map<Widths, bool> reaches{};

  void fill(const std::function<bool(int, int)>& rule) {
    for (int e = least.exponent; e <= most.exponent; ++e) {
      for (int m = least.mantissa; m <= most.mantissa; ++m) reaches[{e, m}] = rule(e, m);
    }
  }

  std::vector<Widths> best_of_all() const {
    std::map<int, std::vector<Widths>> by_bits;
    for (const auto& [widths, reached] : reaches) {
      if (reached) by_bits[widths.exponent + widths.mantissa].push_back(widths);
    }
    return by_bits.empty() ? std::vector<Widths>{} : by_bits.begin()->second;
  }

  /// Also checks what holds on any landscape.
  BitSearch search() const {
    std::map<Widths, bool> asked;
    BitSearch found = search_bits(least, most, [&](const std::vector<Widths>& formats) {
      std::vector<bool> answers;
      for (const Widths widths : formats) {
        answers.push_back(reaches.at(widths));
        EXPECT_TRUE(asked.emplace(widths, answers.back()).second) << "tried twice";
      }
      return answers;
    });
    EXPECT_TRUE(found.tried == asked);
    EXPECT_TRUE((found.best == Landscape{least, most, asked}.best_of_all()));
    for (const auto& cell : reaches) {
      const int fewer = found.best.empty() ? -1 : found.best[0].bits() - cell.first.bits();
      const bool is_evidence = found.best.empty() ? cell.first == most : fewer == 0 || fewer == 1;
      EXPECT_TRUE(!is_evidence || asked.contains(cell.first));
    }
    return found;
  }
};

/// A format succeeds if it is no narrower than one of a few corners, which may be out of range.
Landscape staircase(Widths least, Widths most, std::mt19937& random) {
  std::vector<Widths> corners(1 + random() % 5);
  for (Widths& corner : corners) {
    corner = {static_cast<int>(random() % static_cast<unsigned>(most.exponent + 2)),
              static_cast<int>(random() % static_cast<unsigned>(most.mantissa + 2))};
  }
  Landscape landscape{least, most};
  landscape.fill([&](int e, int m) {
    return std::any_of(corners.begin(), corners.end(),
                       [&](Widths corner) { return e >= corner.exponent && m >= corner.mantissa; });
  });
  return landscape;
}

TEST(BitSearch, EqualsTheWholeGridOnStaircasesOfAnyRange) {
  std::mt19937 random(1);
  const auto below = [&](unsigned limit) { return static_cast<int>(random() % limit); };
  for (int i = 0; i < 2000; ++i) {
    const Widths least{1 + below(3), below(3)};
    const Landscape landscape =
        staircase(least, {least.exponent + below(9), least.mantissa + below(24)}, random);
    const BitSearch found = landscape.search();
    ASSERT_TRUE(found.best == landscape.best_of_all()) << "landscape " << i;
    ASSERT_TRUE(found.contradictions.empty()) << "landscape " << i;
  }
}

TEST(BitSearch, EqualsTheWholeGridInFewTrialsOnEveryStaircaseOfSevenByTen) {
  // Each exponent width has a least mantissa width that succeeds, 11 for none, which never rises.
  std::vector<int> steps;
  std::size_t landscapes = 0;
  std::size_t most_trials = 0;
  std::size_t all_trials = 0;
  const std::function<void(int)> extend = [&](int ceiling) {
    if (steps.size() < 7) {
      for (int step = 1; step <= ceiling; ++step) {
        steps.push_back(step);
        extend(step);
        steps.pop_back();
      }
      return;
    }
    Landscape landscape{{2, 1}, {8, 10}};
    landscape.fill([&](int e, int m) { return m >= steps[static_cast<std::size_t>(e - 2)]; });
    const BitSearch found = landscape.search();
    EXPECT_TRUE(found.best == landscape.best_of_all());
    ++landscapes;
    most_trials = std::max(most_trials, found.tried.size());
    all_trials += found.tried.size();
  };
  extend(11);
  EXPECT_EQ(landscapes, 19448);  // 17 choose 7.
  // The figures of docs/minbits.md.
  EXPECT_LE(most_trials, 29);
  EXPECT_LE(all_trials, 17 * landscapes);
}

TEST(BitSearch, ReportsEachFailureThatContradictsItsAssumption) {
  std::mt19937 random(2);
  int contradicted = 0;
  for (int i = 0; i < 2000; ++i) {
    Landscape landscape = staircase({2, 1}, {8, 10}, random);
    for (auto& cell : landscape.reaches) cell.second = cell.second != (random() % 6 == 0);
    const BitSearch found = landscape.search();

    std::set<Widths> expected;
    for (const auto& [wide, wide_reached] : found.tried) {
      for (const auto& [small, small_reached] : found.tried) {
        if (!wide_reached && small_reached && wide.exponent >= small.exponent &&
            wide.mantissa >= small.mantissa) {
          expected.insert(wide);
        }
      }
    }
    std::set<Widths> reported;
    for (const auto& [wide, small] : found.contradictions) {
      ASSERT_TRUE(found.tried.at(small) && wide.covers(small)) << "landscape " << i;
      reported.insert(wide);
    }
    ASSERT_TRUE(reported == expected) << "landscape " << i;
    contradicted += reported.empty() ? 0 : 1;
  }
  EXPECT_GT(contradicted, 100);
}

}  // namespace
}  // namespace halp::sweep
