// The stand-in's threads: the real kernel bodies, run by loops. It takes the place of launch.cu.
#include <algorithm>

#include "cuda/kernels/all.hpp"
#include "cuda/stand_in/machine.hpp"
#include "cuda/stand_in/traffic.hpp"

namespace halp::cuda {
namespace {

using stand_in::require;

class LoopBlock {
 public:
  LoopBlock(const Grid& grid, Index index, std::byte* shared, bool backwards)
      : grid_(grid), index_(index), shared_(shared), backwards_(backwards) {}

  Index index() const { return index_; }
  Index count() const { return grid_.blocks; }
  Index threads() const { return grid_.threads; }
  std::byte* shared() const { return shared_; }

  template <class Work>
  void each(const Work& work) const {
    require(!inside_, "a barrier is not met by one thread alone");
    inside_ = true;
    std::size_t raises_by_first = 0;
    for (Index i = 0; i < threads(); ++i) {
      raises_ = 0;
      work(backwards_ ? threads() - 1 - i : i);
      if (i == 0) raises_by_first = raises_;
      if (raises_ != raises_by_first) require(false, "all threads take part in a warp's shuffles");
    }
    inside_ = false;
  }

  Cell read(const Cell* cell) const { return *cell; }
  void raise(Cell* cell, Cell value) const {
    if (!inside_) require(false, "only threads have effects");
    ++raises_;
    *cell = std::max(*cell, value);
  }

 private:
  Grid grid_;
  Index index_;
  std::byte* shared_;
  bool backwards_;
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
  static RandomStream order;
  order = order.fork(0);
  ++stand_in::record().launches;
  stand_in::enqueue(stream, [kernel, grid, turn = order.bits(0) >> 30] {
    stand_in::record().bytes_moved += traffic(kernel);
    if (stand_in::settings().idle) return;
    std::vector<std::byte> shared(grid.shared_bytes);
    for (Index i = 0; i < grid.blocks; ++i) {
      std::fill(shared.begin(), shared.end(), std::byte{0xFF});
      run(kernel,
          LoopBlock(grid, turn % 2 != 0 ? grid.blocks - 1 - i : i, shared.data(), turn > 1));
    }
  });
  return cudaSuccess;
}

#define HALP_INSTANTIATE(Kernel) \
  template cudaError_t launch(const Kernel&, const Grid&, cudaStream_t);
HALP_KERNELS(HALP_INSTANTIATE)

}  // namespace halp::cuda
