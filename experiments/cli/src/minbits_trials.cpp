#include "minbits_trials.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "halp/emu/error.hpp"
#include "halp/numerics/threads.hpp"
#include "sweep/summary.hpp"

namespace halp::cli {

using namespace sweep;
namespace fs = std::filesystem;

Trials::Trials(const MinbitsRequest& request, std::string unfinished)
    : request_(request), unfinished_(std::move(unfinished)) {
  std::vector<Key> keys;
  for (FormatIndex format = 0; format < request.space.formats().size(); ++format) {
    std::ranges::copy(keys_of({format}, request.seeds), std::back_inserter(keys));
  }
  plan(keys);
}

Trials::~Trials() {
  std::error_code ignored;
  if (!temporary_.empty()) fs::remove_all(temporary_, ignored);
}

std::vector<Trials::Key> Trials::keys_of(const Recipe& recipe, const Seeds& seeds) {
  std::vector<Key> keys;
  for (const std::uint32_t seed : seeds) keys.emplace_back(recipe, seed);
  if (seeds.empty()) keys.emplace_back(recipe, std::nullopt);
  return keys;
}

RunRequest Trials::request_for(const Key& key) {
  const auto& [recipe, seed] = key;
  const Candidate& common = request_.space.formats()[recipe.common];
  RunRequest run{request_.settings, {}};
  const auto add_number = [&run](const char* axis, auto value) {
    run.labels.push_back({axis, fmt::format("{}", value), true});
  };
  if (!recipe.parts.empty()) {  // The recipe's settings end with them.
    std::erase_if(run.settings, [](const Setting& own) { return own.option->name == "layer"; });
  }
  std::ranges::copy(request_.settings_for(recipe), std::back_inserter(run.settings));
  if (request_.role || request_.space.is_named()) {
    run.labels.push_back({request_.format_option(), common.name});
  } else {
    add_number("exponent_bits", common.widths.exponent);
    add_number("mantissa_bits", common.widths.mantissa);
  }
  if (!recipe.parts.empty()) {
    add_number("trial",
               trial_numbers_.try_emplace(recipe, trial_numbers_.size() + 1).first->second);
    add_number("mean_bits", fmt::format("{:.3f}", request_.bits_of(recipe)));
  }
  if (seed) {
    run.settings.push_back(make_setting("seed", std::to_string(*seed)));
    add_number("seed", *seed);
  }
  return run;
}

void Trials::plan(const std::vector<Key>& keys) {
  std::vector<const Key*> unplanned;
  std::vector<RunRequest> asked;
  for (const Key& key : keys) {
    if (planned_.contains(key)) continue;
    unplanned.push_back(&key);
    asked.push_back(request_for(key));
  }
  std::vector<PlannedRun> runs = planner_.plan(std::move(asked));
  for (std::size_t i = 0; i < runs.size(); ++i) planned_[*unplanned[i]] = std::move(runs[i]);
}

// Formats that are each allowed may be refused together, as by a tensor core.
bool Trials::can_train(const Key& key) {
  if (key.first.parts.empty() || tried_.contains(key.first)) return true;
  try {
    const ResolvedRun checked(make_spec(request_for(key).settings));
    return true;
  } catch (const InputError& error) {
    fmt::print(stderr, "halp: trial {} is left out: {}\n", trial_numbers_.at(key.first),
               one_line(error.what()));
    return false;
  }
}

bool Trials::has_missed(const std::vector<Key>& keys) const {
  return std::ranges::any_of(
      keys, [this](const Key& key) { return reached_.contains(key) && !reached_.at(key); });
}

std::vector<bool> Trials::reach(const std::vector<Recipe>& recipes, const Seeds& seeds) {
  std::vector<std::vector<Key>> keys;
  for (const Recipe& recipe : recipes) {
    const Key& first = keys.emplace_back(keys_of(recipe, seeds))[0];
    if (!reached_.contains(first) && !can_train(first)) reached_[first] = false;
  }
  // A wave has no more runs than keep the jobs busy, so that few are wasted after a miss.
  const RunnerOptions& runner = request_.runner;
  const std::size_t jobs =
      runner.jobs > 0 ? runner.jobs : thread_count(0) / std::max<std::size_t>(runner.threads, 1);
  const std::size_t each =
      request_.per_layer ? std::max<std::size_t>(jobs / recipes.size(), 1) : SIZE_MAX;
  std::vector<bool> is_news(recipes.size());
  while (true) {
    std::vector<Key> wave;
    for (std::size_t i = 0; i < recipes.size(); ++i) {
      std::size_t room = has_missed(keys[i]) ? 0 : each;
      for (const Key& key : keys[i]) {
        if (room == 0 || reached_.contains(key)) continue;
        wave.push_back(key);
        is_news[i] = true;
        --room;
      }
    }
    if (wave.empty()) break;
    run(wave);
  }

  std::vector<bool> verdicts;
  for (std::size_t i = 0; i < recipes.size(); ++i) {
    verdicts.push_back(!has_missed(keys[i]));
    if (!is_news[i]) continue;
    const Recipe& recipe = recipes[i];
    const std::string name = recipe.parts.empty()
                                 ? request_.space.formats()[recipe.common].name
                                 : fmt::format("trial {}, of {:.2f} bits a value,",
                                               trial_numbers_.at(recipe), request_.bits_of(recipe));
    fmt::print(stderr, "halp: {} {} the target{}\n", name, verdicts[i] ? "reaches" : "misses",
               seeds == request_.seeds ? "" : " with seeds " + seeds_text(seeds));
  }
  return verdicts;
}

void Trials::run(const std::vector<Key>& keys) {
  plan(keys);
  const std::size_t first = plan_.runs.size();
  for (const Key& key : keys) {
    plan_.runs.push_back(planned_.at(key));
    results_.push_back(read_result(folder(), plan_.runs.back()));
  }
  if (Clock::now() >= next_save_) save(unfinished_);
  std::ranges::move(run_locally(folder(), std::span(plan_.runs).subspan(first), request_.runner),
                    results_.begin() + static_cast<std::ptrdiff_t>(first));

  for (std::size_t i = 0; i < keys.size(); ++i) {
    const TriedRun tried{plan_.runs[first + i], results_[first + i]};
    require_evidence(tried.result);
    const Recipe& recipe = keys[i].first;
    reached_[keys[i]] = request_.target.is_reached(tried.result);
    tried_[recipe].trial = recipe.parts.empty() ? 0 : trial_numbers_.at(recipe);
    tried_[recipe].runs[tried.run.seed] = tried;
    // Hundreds of checkpoints could fill the temporary folder's disk.
    if (!temporary_.empty()) fs::remove_all(run_folder(temporary_, tried.run.id));
  }
}

// A run with no result says nothing of its format, so the search cannot go on.
void Trials::require_evidence(const RunRecord& result) {
  if (!result.is_done()) {
    save(unfinished_);
    throw std::runtime_error(fmt::format(
        "the search {}. {}", result.status == RunStatus::failed ? "has lost a run" : "was stopped",
        request_.out.empty() ? "With --out DIR, its runs would be kept"
                             : "Repeat the command to go on"));
  }
  if (request_.target.accuracy && result.status == RunStatus::finished &&
      !result.epochs.back().test_accuracy) {
    save(unfinished_);
    throw InputError("--target-accuracy needs a test set: use --target-grad-norm");
  }
}

void Trials::finish(std::string_view found) { save(found); }

// The summary grows with each run, so writing it is held to a fiftieth of the time.
void Trials::save(std::string_view search) {
  if (request_.out.empty()) return;
  const Clock::time_point start = Clock::now();
  write_summary(request_.out, plan_, results_, search);
  next_save_ = start + 50 * (Clock::now() - start);
}

const fs::path& Trials::folder() {
  if (!request_.out.empty()) return request_.out;
  if (temporary_.empty()) {
    std::string name = fs::temp_directory_path() / "halp-minbits-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "no temporary folder: pass --out");
    }
    temporary_ = name;
  }
  return temporary_;
}

}  // namespace halp::cli
