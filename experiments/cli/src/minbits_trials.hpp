// The runs of halp minbits: trying recipes, and keeping the results in a sweep's folder.
#pragma once

#include <chrono>
#include <map>

#include "minbits_request.hpp"

namespace halp::cli {

struct TriedRun {
  sweep::PlannedRun run;
  sweep::RunRecord result;
};

struct TriedRecipe {
  std::size_t trial = 0;  // From 1, in the order of the search. 0 for a single format.
  std::map<std::size_t, TriedRun> runs{};  // By their seeds.
};

using TriedRecipes = std::map<sweep::Recipe, TriedRecipe>;

class Trials {
 public:
  /// Checks the runs of every single format, so that none is refused in mid-search. It writes
  /// nothing. `unfinished` is what the folder says of the search until finish() is called.
  Trials(const MinbitsRequest& request, std::string unfinished);
  Trials(const Trials&) = delete;
  Trials& operator=(const Trials&) = delete;
  ~Trials();

  /// A sweep::RecipeTrial. Under --per-layer, a recipe's runs end with the first that misses.
  /// \throws std::runtime_error if a run fails or is stopped.
  std::vector<bool> reach(const std::vector<sweep::Recipe>& recipes, const sweep::Seeds& seeds);
  /// Writes the folder's summary, with what the search has found.
  void finish(std::string_view found);

  const TriedRecipes& tried() const { return tried_; }

 private:
  using Clock = std::chrono::steady_clock;
  /// A recipe and a seed, which is left out if the request has none.
  using Key = std::pair<sweep::Recipe, std::optional<std::uint32_t>>;

  static std::vector<Key> keys_of(const sweep::Recipe& recipe, const sweep::Seeds& seeds);
  sweep::RunRequest request_for(const Key& key);
  void plan(const std::vector<Key>& keys);
  bool can_train(const Key& key);
  bool has_missed(const std::vector<Key>& keys) const;
  void run(const std::vector<Key>& keys);
  void require_evidence(const sweep::RunRecord& result);
  void save(std::string_view search);
  const std::filesystem::path& folder();

  const MinbitsRequest& request_;
  std::string unfinished_;
  sweep::Planner planner_;
  std::map<Key, sweep::PlannedRun> planned_;
  std::map<sweep::Recipe, std::size_t> trial_numbers_;
  std::map<Key, bool> reached_;
  TriedRecipes tried_;
  sweep::Plan plan_{"minbits", {}};
  std::vector<sweep::RunRecord> results_;  // One for each run of that.
  Clock::time_point next_save_;
  std::filesystem::path temporary_;  // The folder, if the request names none.
};

}  // namespace halp::cli
