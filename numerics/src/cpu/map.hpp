// Element-wise programs on the CPU: planning and threads.
#pragma once

#include <array>
#include <optional>

#include "cpu/thread_pool.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

class Mapper {
 public:
  explicit Mapper(ThreadPool& pool) : pool_(pool) {}

  /// Runs a call. Returns the first of its results that is not finite, if there is one.
  std::optional<std::size_t> run(const MapCall& call);

 private:
  template <class T>
  std::optional<std::size_t> run_in(const MapCall& call);

  ThreadPool& pool_;
  std::array<Buffer, Program::max_results> staging_;  // Results that are wider than their carrier.
  std::array<Buffer, Program::max_results> bands_;
};

}  // namespace halp::cpu
