// The GPU's work, which has the effect of running in the order in which it was given.
#pragma once

#include <memory>
#include <span>

#include "cuda/memory.hpp"
#include "cuda/schedule.hpp"

namespace halp::cuda {

/// Jobs are held back, to share launches, until other work has to follow them on the stream. Those
/// that are left at the end are dropped, as nothing could read their results.
class Queue {
 public:
  /// Opens the GPU.
  explicit Queue(const Gpu& gpu);

  const Gpu& gpu() const { return gpu_; }
  /// For a library. flush() must come before its work.
  cudaStream_t stream() const { return stream_.get(); }

  /// Adds a job, and the arrays that follow its arguments.
  template <class Job, class... Arrays>
  void add(const Job& job, const Grid& grid, const Arrays&... arrays) {
    add(kind_of(job), grid, {std::as_bytes(std::span(&job, 1)), std::as_bytes(arrays)...});
  }
  /// Whether any jobs are held back.
  bool holds_jobs() const { return schedule_.size() > 0; }
  /// Launches them.
  void flush();

  /// Launches a kernel that is no job.
  template <class Kernel>
  void run(const Kernel& kernel, const Grid& grid) {
    flush();
    check(launch(kernel, grid, stream()), "launch a kernel");
  }
  /// Queues a copy. Any host memory must stay as it is until wait() returns.
  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind);
  /// Queues the filling of device memory with zeros.
  void clear(void* memory, std::size_t bytes);
  /// Waits for all that is queued.
  void wait();

 private:
  struct Close {
    void operator()(cudaStream_t stream) const;
  };

#define HALP_KIND(Kernel) \
  static JobHeader::Kind kind_of(const Kernel& /*job*/) { return JobHeader::Kind::Kernel; }
  HALP_JOBS(HALP_KIND)
#undef HALP_KIND

  void add(JobHeader::Kind kind, const Grid& grid,
           std::initializer_list<std::span<const std::byte>> pieces);
  template <class Batch>
  std::size_t launch_some(std::span<const Schedule::Plan> chains);

  const Gpu& gpu_;
  std::unique_ptr<CUstream_st, Close> stream_;
  Memory arrivals_;
  Schedule schedule_;
  std::vector<std::byte> job_;
};

}  // namespace halp::cuda
