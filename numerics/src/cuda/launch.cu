// A block of real threads, and the launch of each kernel.
#include "cuda/kernels/all.hpp"

namespace halp::cuda {
namespace {

struct ThreadBlock {
  Index own, among;

  __device__ Index index() const { return own; }
  __device__ Index count() const { return among; }
  /// This block, as one of another group.
  __device__ ThreadBlock as(Index index, Index count) const { return {index, count}; }
  __device__ Index threads() const { return blockDim.x; }

  __device__ std::byte* shared() const {
    extern __shared__ Pack<double> memory[];
    return reinterpret_cast<std::byte*>(memory);
  }

  template <class Work>
  __device__ __forceinline__ void each(const Work& work) const {
    work(threadIdx.x);
    __syncthreads();
  }

  /// A cell as it is now, past any cache.
  __device__ Cell read(const Cell* cell) const { return *static_cast<const volatile Cell*>(cell); }

  /// cell = max(cell, value). Every thread of the block must make the same calls. Atomics on one
  /// address take turns, so a warp makes one for all its threads, and only if it has news.
  __device__ void raise(Cell* cell, Cell value) const {
    constexpr unsigned warp = 0xFFFFFFFF;
    if (__any_sync(warp, value != 0) == 0) return;
    for (int distance = 16; distance > 0; distance /= 2) {
      value = greater(value, __shfl_xor_sync(warp, value, distance));
    }
    if (threadIdx.x % 32 == 0 && value > read(cell)) atomicMax(cell, value);
  }

  /// Whether all the other blocks of the group have come here before. If so, this one sees all that
  /// they wrote, and `arrivals` is zero again. The fences are those of a grid's barrier in CUDA's
  /// cooperative groups, but no block waits.
  __device__ bool is_last(Index* arrivals) const {
    __syncthreads();
    bool last = false;
    if (threadIdx.x == 0) {
      __threadfence();
      last = atomicInc(arrivals, among - 1) == among - 1;
      __threadfence();
    }
    return __syncthreads_or(last ? 1 : 0) != 0;
  }
};

/// The arguments are read where they lie, which spares each thread a copy of their arrays.
template <class Kernel>
__global__ void __launch_bounds__(max_threads) entry(const __grid_constant__ Kernel kernel) {
  run(kernel, ThreadBlock{blockIdx.x, gridDim.x});
}

}  // namespace

template <class Kernel>
cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream) {
  static_assert(sizeof(Kernel) <= std::max(sizeof(SmallBatch), sizeof(LargeBatch)),
                "CUDA's limit on a kernel's arguments");
  entry<<<grid.blocks, grid.threads, grid.shared_bytes, stream>>>(kernel);
  return cudaGetLastError();
}

#define HALP_INSTANTIATE(Kernel) \
  template cudaError_t launch(const Kernel&, const Grid&, cudaStream_t);
HALP_KERNELS(HALP_INSTANTIATE)

}  // namespace halp::cuda
