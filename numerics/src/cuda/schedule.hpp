// Sorts jobs into chains, and chains into as few batches as their dependencies allow.
#pragma once

#include <unordered_map>

#include "cuda/needs.hpp"

namespace halp::cuda {

class Schedule {
 public:
  /// A chain as the host holds it.
  struct Plan {
    std::size_t level;  // It depends only on chains of lower levels.
    Grid grid;
    std::vector<std::byte> head, tail{};
    std::size_t head_turns, tail_turns = 0;
    std::size_t merged_into;  // Its own place, until it has become part of another's tail.

    /// What it takes of a batch.
    std::size_t bytes() const { return sizeof(Chain) + head.size() + tail.size(); }
  };

  /// Adds a job, with its header, to have the effect of running after all before it.
  void add(std::span<const std::byte> job, const Grid& grid);
  /// The jobs that it holds.
  std::size_t size() const { return jobs_; }
  /// Takes out all the chains, in the order of their levels.
  std::vector<Plan> take();

 private:
  struct Use {
    std::size_t chain;
    bool writes;
  };

  std::vector<std::size_t> latest_dependencies() const;
  std::size_t place(std::span<const std::byte> job, const Grid& grid);

  std::vector<Plan> chains_;
  std::unordered_multimap<const void*, Use> uses_;
  Needs needs_;  // Of the job that is being added.
  std::size_t jobs_ = 0;
};

}  // namespace halp::cuda
