// The searches of halp minbits among names and for each layer, against made-up oracles.
#include "sweep/layer_search.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::sweep {
namespace {

const std::vector<Part> parts{{"a", Role::weight, 100},     {"a", Role::activation, 400},
                              {"a", Role::gradient, 200},   {"b", Role::weight, 50},
                              {"b", Role::activation, 150}, {"b", Role::gradient, 100}};
const FormatSpace range({2, 1}, {6, 8});

using Oracle = std::function<bool(const Recipe&, std::uint32_t seed)>;

/// Also checks what holds whatever the oracle says.
LayerSearch search(const Oracle& oracle, const FormatSpace& space = range,
                   const Seeds& seeds = {1, 2, 3}) {
  std::map<std::uint32_t, std::vector<Recipe>> asked;
  LayerSearch found =
      search_layers(space, parts, seeds, 4, [&](const auto& recipes, const Seeds& with) {
        std::vector<bool> verdicts;
        for (const Recipe& recipe : recipes) {
          for (const std::uint32_t seed : with) asked[seed].push_back(recipe);
          verdicts.push_back(
              std::ranges::all_of(with, [&](auto seed) { return oracle(recipe, seed); }));
        }
        return verdicts;
      });
  std::set<std::uint32_t> used(seeds.begin(), seeds.end());
  for (const auto& [recipe, fresh, passed] : found.confirmations) {
    EXPECT_EQ(fresh.size(), 4U);
    for (const std::uint32_t seed : fresh) {
      EXPECT_TRUE(used.insert(seed).second) << "a seed was fresh twice";
      EXPECT_TRUE(asked.at(seed).front() == recipe) << "a fresh seed had been used";
      EXPECT_TRUE(!passed || (asked.at(seed).size() == 1 && oracle(recipe, seed)));
    }
  }
  for (const std::uint32_t seed : found.answer() != nullptr ? seeds : Seeds()) {
    EXPECT_TRUE(oracle(found.answer()->recipe, seed));
  }
  return found;
}

std::vector<std::string> names(const Recipe& recipe, const FormatSpace& space = range) {
  std::vector<std::string> found;
  found.reserve(parts.size());
  for (std::size_t i = 0; i < parts.size(); ++i) {
    found.push_back(space.formats()[recipe.format_of(i)].name);
  }
  return found;
}

double bits(const Recipe& recipe) { return mean_bits(recipe, range, parts); }

TEST(LayerSearch, FindsWhatEachPartNeedsIfTheyAreIndependent) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a test must repeat.
  for (int round = 0; round < 200; ++round) {
    Recipe needs;
    Widths widest;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Widths own = range.formats()[needs.parts.emplace_back(random() % 40)].widths;
      widest = {std::max(widest.exponent, own.exponent), std::max(widest.mantissa, own.mantissa)};
    }
    const LayerSearch found = search([&](const Recipe& recipe, std::uint32_t) {
      for (std::size_t i = 0; i < parts.size(); ++i) {
        const auto& formats = range.formats();
        if (!formats[recipe.format_of(i)].widths.covers(formats[needs.parts[i]].widths))
          return false;
      }
      return true;
    });
    ASSERT_NE(found.answer(), nullptr);
    EXPECT_EQ(names(found.answer()->recipe), names(needs));
    EXPECT_EQ(range.formats()[found.answer()->recipe.common].name, widest.name());
  }
}

TEST(LayerSearch, TheMeanWeighsEachPartByItsValuesAndCountsScales) {
  const FormatSpace space("fp16,mxfp4,nvfp4");  // Which sorts to 4.25, 4.5 and 16 bits.
  EXPECT_EQ(mean_bits({1}, space, parts), 4.5);
  EXPECT_EQ(mean_bits({2, {2, 0, 0, 2, 1, 1}}, space, parts),
            (150 * 16 + 600 * 4.25 + 250 * 4.5) / 1000);
}

TEST(LayerSearch, ANameThatFailsRulesOutNoNarrowerOne) {
  const FormatSpace space("mxfp4,int6,e5m2,e4m3,fp16");
  const std::vector<std::set<std::string>> works{{"fp16"},         {"fp16", "mxfp4"},
                                                 {"fp16", "e4m3"}, {"fp16", "e5m2", "int6"},
                                                 {"fp16", "e5m2"}, {"fp16", "e4m3", "mxfp4"}};
  const auto oracle = [&](const Recipe& recipe, std::uint32_t) {
    const std::vector<std::string> chosen = names(recipe, space);
    return std::ranges::equal(works, chosen, [](auto& set, auto& x) { return set.contains(x); });
  };
  EXPECT_EQ(names(search(oracle, space).answer()->recipe, space),
            (std::vector<std::string>{"fp16", "mxfp4", "e4m3", "int6", "e5m2", "mxfp4"}));
}

/// Whether the first part has 5 mantissa bits, so that a single format needs 8 bits.
bool first_is_fine(const Recipe& recipe) {
  return range.formats()[recipe.format_of(0)].widths.mantissa >= 5;
}

TEST(LayerSearch, GoesBackFromWhatOnlyItsOwnSeedsAllow) {
  const LayerSearch found = search([](const Recipe& recipe, std::uint32_t seed) {
    return first_is_fine(recipe) && (seed <= 3 || bits(recipe) >= 6);
  });
  ASSERT_EQ(found.confirmations.size(), 3U);
  EXPECT_FALSE(found.confirmations[1].passed);
  EXPECT_EQ(bits(found.confirmations[1].recipe), 4.4);
  EXPECT_GE(bits(found.answer()->recipe), 6);
  EXPECT_LT(bits(found.answer()->recipe), 7);
}

TEST(LayerSearch, FallsBackOnTheSingleFormat) {
  const LayerSearch found = search([](const Recipe& recipe, std::uint32_t seed) {
    return first_is_fine(recipe) && (seed <= 3 || recipe.parts.empty());
  });
  EXPECT_EQ(names(found.answer()->recipe), std::vector<std::string>(6, "e2m5"));
  EXPECT_FALSE(found.confirmations.back().passed);
}

TEST(LayerSearch, WidensASingleFormatThatWasLucky) {
  const LayerSearch found = search(
      [](const Recipe& recipe, std::uint32_t seed) { return seed <= 3 || first_is_fine(recipe); });
  EXPECT_EQ(bits(found.confirmations.at(0).recipe), 4);
  EXPECT_EQ(range.formats()[found.answer()->recipe.common].name, "e2m5");
  EXPECT_EQ(bits(found.answer()->recipe), 4.4);
}

TEST(LayerSearch, HasNoAnswerIfNothingIsConfirmed) {
  EXPECT_EQ(search([](const Recipe&, std::uint32_t) { return false; }).answer(), nullptr);
  // Each new set of seeds needs one more bit.
  const LayerSearch found = search(
      [](const Recipe& recipe, std::uint32_t seed) { return bits(recipe) >= 4 + int(seed / 4); });
  EXPECT_EQ(found.answer(), nullptr);
  EXPECT_EQ(std::ssize(found.confirmations), most_confirmations);
}

TEST(LayerSearch, OfManyFreshSeedsOnlyTheFewThatRefuteJoinTheSearch) {
  Seeds last;
  const LayerSearch found =
      search_layers(range, parts, {1}, 12, [&](const auto& recipes, const Seeds& seeds) {
        if (std::ranges::count(seeds, 1) > 0) last = seeds;
        std::vector<bool> verdicts;
        verdicts.reserve(recipes.size());
        for (const Recipe& recipe : recipes) {
          verdicts.push_back(std::ranges::count(seeds, 8) == 0 || first_is_fine(recipe));
        }
        return verdicts;
      });
  EXPECT_EQ(found.confirmations.at(0).seeds.back(), 11U);
  EXPECT_EQ(last, (Seeds{7, 8, 9, 10, 11, 1}));
  EXPECT_EQ(found.answer()->seeds.size(), 12U);
}

TEST(LayerSearch, FreshSeedsWrapAroundAndPassOverTheSearchs) {
  const auto always = [](const Recipe&, std::uint32_t) { return true; };
  EXPECT_EQ(search(always, range, {1, UINT32_MAX - 1}).answer()->seeds,
            (Seeds{UINT32_MAX, 0, 2, 3}));
}

// Noise makes a run of b bits reach the target with the chance (b - 5) / 2.
TEST(LayerSearch, UnderNoiseNoAnswerIsUnconfirmedAndMostSaveBits) {
  int savings = 0;
  int retreats = 0;
  for (std::uint32_t round = 0; round < 50; ++round) {
    std::mt19937 random(round);
    std::map<std::pair<Recipe, std::uint32_t>, double> noise;
    const LayerSearch found = search([&](const Recipe& recipe, std::uint32_t seed) {
      const double own =
          noise.try_emplace({recipe, seed}, double(random() % 1000) / 500).first->second;
      return first_is_fine(recipe) && bits(recipe) - own >= 5;
    });
    ASSERT_NE(found.answer(), nullptr);
    savings += bits(found.answer()->recipe) < 8 ? 1 : 0;
    retreats += found.confirmations.at(1).passed ? 0 : 1;
  }
  EXPECT_GT(savings, 25);
  EXPECT_GT(retreats, 0);
}

TEST(NamedFormats, AreTriedFromTheNarrowestUntilOneSucceeds) {
  const FormatSpace space("fp16, e5m2,E4M3,int4..5,e5m10,mxfp4");
  std::vector<std::string> asked;
  const FormatSearch found = space.search([&](const std::vector<FormatIndex>& formats) {
    std::vector<bool> verdicts;
    verdicts.reserve(formats.size());
    for (const FormatIndex i : formats) {
      verdicts.push_back(asked.emplace_back(space.formats()[i].name) == "e4m3");
    }
    return verdicts;
  });
  EXPECT_EQ(asked, (std::vector<std::string>{"int4", "mxfp4", "int5", "e5m2", "e4m3"}));
  EXPECT_EQ(found.best, std::vector<FormatIndex>{4});
  EXPECT_EQ(space.formats().size(), 6U);
  for (const char* bad : {"", "e4m3,", "mxfp5", "int1..999999999999"}) {
    EXPECT_THROW(FormatSpace{bad}, InputError) << bad;
  }
}

// The flags are read back by the code that a run uses.
TEST(PartOverrides, GiveEachPartItsFormatThoughNamesCoverEachOther) {
  const std::vector<Part> nested{{"input", Role::activation}, {"fc1.relu", Role::activation},
                                 {"fc1", Role::activation},   {"fc", Role::activation},
                                 {"fc2", Role::activation},   {"first", Role::activation},
                                 {"fc1", Role::weight},       {"fc2", Role::weight}};
  const std::array<std::string, 2> choices{"e4m3", "e3m2"};
  for (unsigned mask = 0; mask < 1U << nested.size(); ++mask) {
    std::vector<std::string> formats;
    formats.reserve(nested.size());
    for (std::size_t i = 0; i < nested.size(); ++i) formats.push_back(choices.at(mask >> i & 1));
    Settings settings = part_overrides(nested, formats, "e4m3");
    settings.insert(settings.end(), {make_setting("model", "mlp"), make_setting("format", "e4m3")});
    const ResolvedRun run(make_spec(settings));
    for (std::size_t i = 0; i < nested.size(); ++i) {
      if (nested[i].layer == "fc" || nested[i].layer == "first") continue;  // Only names here.
      EXPECT_EQ(format_spec(run.solver.precision.at(nested[i].layer, nested[i].role).format),
                formats[i])
          << flags_text(settings);
    }
  }
}

}  // namespace
}  // namespace halp::sweep
