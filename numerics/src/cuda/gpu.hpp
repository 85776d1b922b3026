// The GPU as the CUDA runtime presents it: one stream, on which everything is queued in order.
#pragma once

#include <memory>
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

  /// The first visible GPU. \throws InputError if there is none that will do.
  Gpu();

  const std::string& name() const { return name_; }
  /// Such as 90, for 9.0.
  int capability() const { return capability_; }
  /// Such as "580.65.06 (CUDA 13.0)".
  const std::string& driver() const { return driver_; }
  cudaStream_t stream() const { return stream_.get(); }

  /// Enough blocks to fill the GPU, but no more than there are tasks. Kernels loop over the rest.
  Index blocks_for(Index tasks) const { return std::min(tasks, max_blocks_); }
  /// A thread for each item, up to that many blocks.
  Grid grid_for(Index items) const {
    return {blocks_for(ceil_div(items, max_threads)), max_threads};
  }
  /// The same for each pack of a matrix.
  Grid grid_for(Index rows, Index length) const { return grid_for(rows * ceil_div(length, lanes)); }

  template <class Kernel>
  void run(const Kernel& kernel, const Grid& grid) const {
    check(launch(kernel, grid, stream()), "launch a kernel");
  }
  /// Queues a copy. Any host memory must stay as it is until wait() returns.
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) const;
  /// Queues the filling of device memory with zeros.
  void clear(void* memory, std::size_t bytes) const;
  /// Waits for all that is queued.
  void wait() const;

 private:
  struct Close {
    void operator()(cudaStream_t stream) const;
  };

  std::string name_;
  std::string driver_;
  int capability_ = 0;
  Index max_blocks_ = 0;
  std::unique_ptr<CUstream_st, Close> stream_;
};

}  // namespace halp::cuda
