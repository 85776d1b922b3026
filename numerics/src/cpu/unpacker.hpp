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
  Elements operator()(const Tensor& tensor) { return unpack(tensor, 1); }
  /// The same, with a copy for each thread if that fits its cache. Threads cut a factor one way and
  /// then the other, and decoding is quicker than fetching what another core has written.
  Elements for_each_thread(const Tensor& tensor) {
    return unpack(tensor, tensor.size() <= 1U << 19 ? pool_.worthwhile(tensor.size()) : 1);
  }

 private:
  Elements unpack(const Tensor& tensor, std::size_t copies);

  struct Key {
    const Storage* storage = nullptr;
    std::uint64_t version = 0;
    std::size_t offset = 0;
    std::size_t size = 0;
    std::size_t copies = 0;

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
