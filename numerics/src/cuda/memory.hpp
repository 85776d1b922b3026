// Device memory, and how tensors lie in it.
#pragma once

#include <memory>

#include "cuda/gpu.hpp"

namespace halp::cuda {

/// Device memory that is freed with its last handle.
using Memory = std::shared_ptr<std::byte>;

/// cuBLAS may choose its kernels by the alignment of their operands, so every tensor starts on the
/// greatest that it tells apart. Results then do not depend on where a tensor happens to lie.
inline constexpr std::size_t alignment = 256;

constexpr std::size_t aligned(std::size_t bytes) {
  return (bytes + alignment - 1) / alignment * alignment;
}

/// \throws std::runtime_error, with the sizes and what to do, if the GPU has too little left.
Memory allocate(std::size_t bytes);
/// The bytes that it has left.
std::size_t free_memory();

/// Memory for tensors. A recurrent model's cache is millions of small ones, too many to ask the
/// driver for one by one, so those are cut from slabs. The Engine's pool reuses them.
class Arena {
 public:
  Memory take(std::size_t bytes);

 private:
  Memory slab_;
  std::size_t used_ = 0;
};

/// Memory for what one operation passes between its kernels. It only ever grows.
class Scratch {
 public:
  /// Room for `bytes`. Growing loses the contents, but only once the queue is done with them.
  std::byte* reserve(std::size_t bytes);
  /// Room for `count` elements.
  View view(std::size_t count, Carrier carrier) {
    return {reserve(to_index(count) * size_of(carrier)), nullptr, carrier};
  }
  /// `bytes` for each block of a grid: shared memory, which it sets, or else this.
  Workspace workspace(Grid& grid, std::size_t bytes);

 private:
  Memory memory_;
  std::size_t bytes_ = 0;
};

/// The elements, and after them the exponent of their scale.
struct DeviceStorage : Storage {
  DeviceStorage(Arena& arena, std::size_t bytes)
      : memory(arena.take(bytes + sizeof(int))),
        scale(reinterpret_cast<int*>(memory.get() + bytes)) {}

  Memory memory;
  int* scale;
  bool has_scale = false;  // If not, the scale is 0, whatever the device holds.
};

/// 16 bits for bf16, and for any format whose values are all fp16's.
Carrier carrier_of(const Precision& precision);

/// A tensor to be read.
View view_of(const Tensor& tensor);
/// A tensor to be written, with a scale or without.
View target(const Tensor& tensor, bool has_scale);

}  // namespace halp::cuda
