// Memory for what an operation passes between its kernels.
#pragma once

#include "cuda/queue.hpp"

namespace halp::cuda {

/// Each use takes the place of the last. It only ever grows.
class Scratch {
 public:
  explicit Scratch(Queue& queue) : queue_(queue) {}

  std::size_t size() const { return bytes_; }
  /// Room for `bytes`. Growing loses the contents, but only once the queue is done with them.
  std::byte* reserve(std::size_t bytes);
  /// Room for `count` elements.
  View view(std::size_t count, Carrier carrier) {
    return {reserve(to_index(count) * size_of(carrier)), nullptr, carrier};
  }
  /// `bytes` for each block of a grid: shared memory, which it sets, or else this.
  Workspace workspace(Grid& grid, std::size_t bytes);

 private:
  Queue& queue_;
  Memory memory_;
  std::size_t bytes_ = 0;
};

/// Each operation gets a piece that no job in the queue uses, so that they can share a launch.
class Staging {
 public:
  explicit Staging(Queue& queue) : queue_(queue), memory_(queue), enough_(free_memory() / 64) {}

  /// An operation takes all that it needs at once, before it adds its jobs.
  std::byte* take(std::size_t bytes);

 private:
  Queue& queue_;
  Scratch memory_;
  std::size_t enough_;  // It grows past this only for a single operation.
  std::size_t used_ = 0;
};

}  // namespace halp::cuda
