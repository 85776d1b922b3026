// The stand-in's threads: the real kernel bodies, run by loops. It takes the place of launch.cu.
#include <algorithm>
#include <functional>

#include "cuda/kernels/all.hpp"
#include "cuda/stand_in/machine.hpp"
#include "cuda/stand_in/traffic.hpp"

namespace halp::cuda {
namespace {

using stand_in::require;

/// One launch. Its blocks start forwards or backwards, and at a barrier one may be overtaken by the
/// next, which then runs to its end. So memory that two blocks use as their own is found out.
class Launch {
 public:
  Launch(const Grid& shape, RandomStream random,
         std::function<void(Launch&, Index, std::byte*)> body)
      : grid(shape),
        backwards(random.bits(0) >> 31 != 0),
        random_(random),
        body_(std::move(body)) {}

  void run() {
    while (started_ < grid.blocks) start_next();
  }
  void at_barrier() {
    if (running_ == 1 && started_ < grid.blocks && random_.bits(++draws_) >> 31 != 0) start_next();
  }

  const Grid grid;
  const bool backwards;  // For the threads of a block.

 private:
  void start_next() {
    std::vector<std::byte> shared(grid.shared_bytes, std::byte{0xFF});
    const Index i = started_++;
    ++running_;
    body_(*this, random_.bits(0) % 2 != 0 ? grid.blocks - 1 - i : i, shared.data());
    --running_;
  }

  RandomStream random_;
  std::function<void(Launch&, Index, std::byte*)> body_;
  Index started_ = 0;
  Index running_ = 0;
  std::uint64_t draws_ = 0;
};

class LoopBlock {
 public:
  LoopBlock(Launch& launch, Index index, Index count, std::byte* shared)
      : launch_(&launch), index_(index), count_(count), shared_(shared) {}

  Index index() const { return index_; }
  Index count() const { return count_; }
  LoopBlock as(Index index, Index count) const { return {*launch_, index, count, shared_}; }
  Index threads() const { return launch_->grid.threads; }
  std::byte* shared() const { return shared_; }

  template <class Work>
  void each(const Work& work) const {
    require(!inside_, "a barrier is not met by one thread alone");
    inside_ = true;
    std::size_t raises_by_first = 0;
    for (Index i = 0; i < threads(); ++i) {
      raises_ = 0;
      work(launch_->backwards ? threads() - 1 - i : i);
      if (i == 0) raises_by_first = raises_;
      if (raises_ != raises_by_first) require(false, "all threads take part in a warp's shuffles");
    }
    inside_ = false;
    launch_->at_barrier();
  }

  Cell read(const Cell* cell) const { return *cell; }
  void raise(Cell* cell, Cell value) const {
    if (!inside_) require(false, "only threads have effects");
    ++raises_;
    *cell = std::max(*cell, value);
  }
  bool is_last(Index* arrivals) const {
    require(!inside_, "a barrier is not met by one thread alone");
    *arrivals = (*arrivals + 1) % count_;
    return *arrivals == 0;
  }

 private:
  Launch* launch_;
  Index index_;
  Index count_;
  std::byte* shared_;
  mutable bool inside_ = false;
  mutable std::size_t raises_ = 0;
};

}  // namespace

template <class Kernel>
cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream) {
  if (grid.blocks == 0 || grid.threads == 0 || grid.threads > max_threads ||
      grid.threads % 32 != 0 || grid.shared_bytes > 48 << 10) {
    return cudaErrorInvalidConfiguration;
  }
  if (sizeof kernel > 4096 && stand_in::settings().driver < 12010) return cudaErrorNotSupported;
  static RandomStream order;
  order = order.fork(0);
  ++stand_in::record().launches;
  stand_in::enqueue(stream, [kernel, grid, random = order] {
    stand_in::record().bytes_moved += traffic(kernel);
    if (stand_in::settings().idle) return;
    Launch(grid, random, [&](Launch& launch, Index index, std::byte* shared) {
      run(kernel, LoopBlock(launch, index, grid.blocks, shared));
    }).run();
  });
  return cudaSuccess;
}

#define HALP_INSTANTIATE(Kernel) \
  template cudaError_t launch(const Kernel&, const Grid&, cudaStream_t);
HALP_KERNELS(HALP_INSTANTIATE)

}  // namespace halp::cuda
