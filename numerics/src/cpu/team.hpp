// The threads of the CPU back end.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstddef>
#include <vector>

#include "cpu/memory.hpp"

namespace halp::cpu {

/// A number of threads, and scratch memory for each.
class Team {
 public:
  explicit Team(int threads) : scratch_(static_cast<std::size_t>(threads)) {}

  std::size_t size() const { return scratch_.size(); }

  /// How many threads pay their way on work that takes one core about this many cycles. Starting
  /// and joining them costs a few thousand.
  std::size_t worthwhile(std::size_t cycles) const {
    return std::clamp<std::size_t>(cycles / 12000, 1, size());
  }

  /// Calls `work(begin, end, scratch)` on up to `threads` threads, for consecutive parts of
  /// [0, count), each with `bytes` of scratch memory. `work` must not throw.
  template <class Work>
  void split(std::size_t count, std::size_t threads, std::size_t bytes, const Work& work) {
    const std::size_t parts = std::min(count, threads);
    for (std::size_t i = 0; i < parts; ++i) scratch_[i].reserve<std::byte>(bytes);
    if (parts == 1) return work(std::size_t{0}, count, scratch_[0].data<void>());
      // Always the whole team: changing its size makes the OpenMP runtime end and start threads.
#pragma omp parallel for schedule(static, 1) num_threads(size())
    for (std::size_t i = 0; i < parts; ++i) {
      work(count * i / parts, count * (i + 1) / parts, scratch_[i].data<void>());
    }
  }

 private:
  std::vector<Buffer> scratch_;
};

}  // namespace halp::cpu
