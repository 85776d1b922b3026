// The threads of the CPU back end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "cpu/memory.hpp"

namespace halp::cpu {

constexpr std::size_t ceil_div(std::size_t a, std::size_t b) { return (a + b - 1) / b; }

/// A number of threads, the caller among them, and scratch memory for each.
///
/// A step is many operations of a few microseconds each. An OpenMP loop ends in a barrier that
/// every thread must reach, so where another program shares the cores, each operation waits for a
/// time slice and a run takes tens of times longer. Here the caller does any part that its thread
/// has not yet begun, and never waits for a thread that is not working.
///
/// The child of a fork has none of the threads, and starts its own when it first needs them.
class ThreadPool {
 public:
  explicit ThreadPool(std::size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// `$OMP_NUM_THREADS` if that is set, as batch systems do, and else the cores that may be used.
  static std::size_t default_size();

  std::size_t size() const { return scratch_.size(); }

  /// How many threads pay their way on work that takes one core about this many cycles. Handing a
  /// part over, and its data from cache to cache, costs a few thousand.
  std::size_t worthwhile(std::size_t cycles) const {
    return std::clamp<std::size_t>(cycles / 6000, 1, size());
  }

  /// Calls `work(begin, end, scratch)` on up to `threads` threads, for consecutive parts of
  /// [0, count), each with `bytes` of scratch memory. `work` must not throw.
  template <class Work>
  void split(std::size_t count, std::size_t threads, std::size_t bytes, const Work& work) {
    const std::size_t parts = std::min(count, threads);
    for (std::size_t i = 0; i < parts; ++i) scratch_[i].reserve<std::byte>(bytes);
    const auto part = [&](std::size_t i) {
      work(count * i / parts, count * (i + 1) / parts, scratch_[i].data<void>());
    };
    run(parts, {&part, [](const void* context, std::size_t i) {
                  (*static_cast<decltype(&part)>(context))(i);
                }});
  }

 private:
  struct Job {
    const void* context;
    void (*call)(const void* context, std::size_t part);
  };
  class Helper;

  void start_helpers();
  void forget_helpers_after_fork();
  void run(std::size_t parts, Job job);

  std::vector<Buffer> scratch_;
  std::vector<std::unique_ptr<Helper>> helpers_;  // Helper i takes part i + 1.
  unsigned forks_;  // How many forks lay behind the process that started the helpers.
};

}  // namespace halp::cpu
