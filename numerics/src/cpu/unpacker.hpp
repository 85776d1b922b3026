// Floats for the operations that cannot read bytes.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/thread_pool.hpp"

namespace halp::cpu {

/// Decodes whole tensors, and remembers the last two: a step's products often share a factor.
class Unpacker {
 public:
  explicit Unpacker(ThreadPool& pool) : pool_(pool) {}

  /// The elements in floats or doubles. They last until two other tensors have been decoded.
  Elements operator()(const Tensor& tensor);

 private:
  struct Key {
    const Storage* storage = nullptr;
    std::uint64_t version = 0;
    std::size_t offset = 0;
    std::size_t size = 0;

    bool operator==(const Key&) const = default;
  };
  struct Slot {
    Key key;
    Buffer floats;
  };

  ThreadPool& pool_;
  std::array<Slot, 2> slots_;  // The first was used last.
};

}  // namespace halp::cpu
