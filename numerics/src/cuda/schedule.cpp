#include "cuda/schedule.hpp"

#include <algorithm>
#include <utility>

namespace halp::cuda {
namespace {

/// A job joins a tail only if one block should do it in the time of a launch, about 5 µs,
constexpr std::size_t most_job_turns = 10;
/// and only while the tail is so short that another launch would not gain by working side by side.
constexpr std::size_t most_tail_turns = 24;

void append(std::vector<std::byte>& to, std::span<const std::byte> jobs) {
  to.insert(to.end(), jobs.begin(), jobs.end());
}

}  // namespace

/// Of the chains that must come before the job, those of the highest level, the longest head first.
std::vector<std::size_t> Schedule::latest_dependencies() const {
  std::vector<std::size_t> found;
  for (const auto& [memory, writes] : needs_.accesses) {
    for (auto [use, end] = uses_.equal_range(memory); use != end; ++use) {
      if (!writes && !use->second.writes) continue;
      std::size_t chain = use->second.chain;
      while (chains_[chain].merged_into != chain) chain = chains_[chain].merged_into;
      if (!found.empty() && chains_[chain].level < chains_[found[0]].level) continue;
      if (!found.empty() && chains_[chain].level > chains_[found[0]].level) found.clear();
      if (std::ranges::count(found, chain) == 0) found.push_back(chain);
    }
  }
  std::ranges::sort(found, std::greater(),
                    [&](std::size_t i) { return std::pair(chains_[i].head_turns, i); });
  return found;
}

/// Puts the job in a chain, and returns which.
std::size_t Schedule::place(std::span<const std::byte> job, const Grid& grid) {
  // A job for one block loses nothing in a tail, however long it takes.
  const std::size_t turns =
      grid.blocks == 1 ? std::min(needs_.turns, most_job_turns) : needs_.turns;
  const std::vector<std::size_t> before = latest_dependencies();
  const auto start_chain = [&](std::size_t level) {
    chains_.push_back({.level = level,
                       .grid = grid,
                       .head = {job.begin(), job.end()},
                       .head_turns = turns,
                       .merged_into = chains_.size()});
    return chains_.size() - 1;
  };
  if (before.empty()) return start_chain(0);

  // To follow several chains, it needs the others to become part of the first's tail.
  Plan& chain = chains_[before[0]];
  const auto others = std::span(before).subspan(1);
  std::size_t longest = turns;
  std::size_t tail_turns = chain.tail_turns + turns;
  std::size_t bytes = chain.bytes() + job.size();
  for (const std::size_t i : others) {
    longest = std::max(longest, chains_[i].head_turns);
    tail_turns += chains_[i].head_turns + chains_[i].tail_turns;
    bytes += chains_[i].bytes();
  }
  const bool joins_head =
      needs_.follows && others.empty() && chain.tail.empty() && chain.grid.blocks == grid.blocks;
  const bool joins_tail = longest <= most_job_turns && tail_turns <= most_tail_turns;
  if (bytes > SmallBatch::capacity || !(joins_head || joins_tail)) {
    return start_chain(chain.level + 1);
  }

  for (const std::size_t i : others) {
    append(chain.tail, chains_[i].head);
    append(chain.tail, chains_[i].tail);
    chain.grid.shared_bytes = std::max(chain.grid.shared_bytes, chains_[i].grid.shared_bytes);
    chains_[i].merged_into = before[0];
  }
  append(joins_head ? chain.head : chain.tail, job);
  chain.grid.shared_bytes = std::max(chain.grid.shared_bytes, grid.shared_bytes);
  if (joins_head) {
    chain.head_turns += turns;
  } else {
    chain.tail_turns = tail_turns;
  }
  return before[0];
}

void Schedule::add(std::span<const std::byte> job, const Grid& grid) {
  find_needs(*reinterpret_cast<const JobHeader*>(job.data()), needs_);
  const std::size_t chain = place(job, grid);
  for (const auto& [memory, writes] : needs_.accesses) {
    if (writes) uses_.erase(memory);  // Whatever comes after this job comes after those too.
    uses_.emplace(memory, Use{chain, writes});
  }
  ++jobs_;
}

std::vector<Schedule::Plan> Schedule::take() {
  std::vector<Plan> plans;
  for (std::size_t i = 0; i < chains_.size(); ++i) {
    if (chains_[i].merged_into == i) plans.push_back(std::move(chains_[i]));
  }
  chains_.clear();
  uses_.clear();
  jobs_ = 0;
  std::ranges::stable_sort(plans, {}, &Plan::level);
  return plans;
}

}  // namespace halp::cuda
