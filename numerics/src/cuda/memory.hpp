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

/// The driver hands out memory in pages of this size.
inline constexpr std::size_t page_bytes = 2 << 20;

constexpr std::size_t aligned(std::size_t bytes, std::size_t unit = alignment) {
  return (bytes + unit - 1) / unit * unit;
}

/// \throws std::runtime_error, with the sizes and what to do, if the GPU has too little left.
Memory allocate(std::size_t bytes);
/// The bytes that it has left.
std::size_t free_memory();

/// Memory for tensors, which the Engine's pool reuses. All but the largest are cut from slabs. A
/// recurrent model's cache has too many to ask the driver for one by one, and a tensor of one page
/// would take a second for its scale, so that a cache that was found to fit would not.
class Arena {
 public:
#ifdef __SANITIZE_ADDRESS__
  /// The sanitizer could not tell where in a slab one tensor ends.
  static constexpr bool cuts_by_default = false;
#else
  static constexpr bool cuts_by_default = true;
#endif

  explicit Arena(bool cuts = cuts_by_default) : cuts_(cuts) {}

  Memory take(std::size_t bytes);

 private:
  /// A slab has room for this many of the piece that it was made for, and a piece that is not cut
  /// has this many pages. So about one part in this many is lost, at most.
  static constexpr std::size_t pieces = 8;

  bool cuts_;
  Memory slab_;
  std::size_t size_ = 0;
  std::size_t used_ = 0;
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
