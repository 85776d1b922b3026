// What the GPU is, and the errors of the CUDA runtime.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "cuda/kernels.hpp"

namespace halp::cuda {

/// \throws std::runtime_error saying what could not be done, unless the status is success.
void check(cudaError_t status, std::string_view action);
/// Throws the InputError that says why no GPU can be used, and what to do instead.
[[noreturn]] void refuse(std::string_view cause);
/// A count as kernels take it. \throws InputError if it is too great.
Index to_index(std::size_t count);
/// "13.0", from the runtime's 13000.
std::string cuda_version_text(int version);

class Gpu {
 public:
  /// The shared memory that a block may have without asking for more.
  static constexpr std::size_t shared_bytes = 48 << 10;

  /// The first visible GPU. It is not opened, so other processes can still have it to themselves.
  /// \throws InputError if there is none that will do.
  Gpu();

  const std::string& name() const { return name_; }
  /// Such as 90, for 9.0.
  int capability() const { return capability_; }
  /// Such as "580.65.06 (CUDA 13.0)".
  const std::string& driver() const { return driver_; }
  Index processors() const { return processors_; }
  /// Whether a kernel's arguments may exceed 4 KB.
  bool takes_large_arguments() const { return std::min(driver_version_, CUDART_VERSION) >= 12010; }

  /// Enough blocks to fill the GPU, but no more than there are tasks. Kernels loop over the rest.
  /// A multiprocessor holds at most 32 blocks at a time.
  Index blocks_for(Index tasks) const { return std::min(tasks, 32 * processors_); }
  /// A thread for each item, up to that many blocks.
  Grid grid_for(Index items) const {
    return {blocks_for(ceil_div(items, max_threads)), max_threads};
  }
  /// The same for each pack of a matrix.
  Grid grid_for(Index rows, Index length) const { return grid_for(rows * ceil_div(length, lanes)); }

 private:
  int driver_version_;
  std::string driver_;
  std::string name_;
  int capability_ = 0;
  Index processors_ = 0;
};

}  // namespace halp::cuda
