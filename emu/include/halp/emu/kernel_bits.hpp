/// \file
/// The random bits of `Rounded<T, Rounding::stoc>` in a CUDA kernel.
///
/// A GPU has no thread-local storage, so each thread's stream lies in the block's shared memory. A
/// kernel that draws from them takes 16 KiB of it, and other kernels take none.
#pragma once

#include <cstdint>

#include "halp/emu/random.hpp"

namespace halp {

/// \cond
namespace detail {

/// A thread of one launch of a kernel.
struct KernelThread {
  std::uint64_t launch;  // Differs from one launch to the next.
  std::uint64_t index;   // Within the grid.
};

/// One thread's stream. Shared memory starts with whatever the last block left in it, so a stream
/// bears its owner's mark, and a thread that finds another mark starts a new one.
struct KernelStream {
  std::uint64_t mark;
  std::uint64_t position;

  HALP_HOST_DEVICE static constexpr std::uint64_t hash(std::uint64_t key, std::uint64_t id) {
    const RandomStream::Segment words = RandomStream(key).fork(id).segment(0);
    return std::uint64_t{words.twist} << 32 | words.offset;
  }

  /// The stream that a seed gives this thread, in any launch.
  HALP_HOST_DEVICE static constexpr KernelStream seeded(KernelThread thread, std::uint64_t seed) {
    return {hash(thread.launch, thread.index), hash(seed, thread.index)};
  }

  /// The next bits. `clock()` seeds a thread that has no stream yet.
  template <class Clock>
  HALP_HOST_DEVICE constexpr std::uint32_t draw(KernelThread thread, const Clock& clock) {
    if (mark != hash(thread.launch, thread.index)) {
      *this = seeded(thread, hash(thread.launch, clock()));
    }
    return RandomStream(position++).bits(0);
  }
};

#ifdef __CUDACC__
__device__ inline unsigned index_in_block() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

__device__ inline KernelThread kernel_thread() {
  std::uint64_t launch = 0;
  asm("mov.u64 %0, %%gridid;" : "=l"(launch));
  const std::uint64_t block =
      (std::uint64_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  return {launch, block * blockDim.x * blockDim.y * blockDim.z + index_in_block()};
}

/// It is volatile because it is read before it is first written.
__device__ inline volatile std::uint64_t* kernel_stream_words() {
  constexpr int max_threads = 1024;
  __shared__ std::uint64_t words[2 * max_threads];
  return words + std::size_t{2} * index_in_block();
}

__device__ inline void store(KernelStream stream) {
  volatile std::uint64_t* const words = kernel_stream_words();
  words[0] = stream.mark;
  words[1] = stream.position;
}

__device__ inline std::uint32_t kernel_bits() {
  volatile std::uint64_t* const words = kernel_stream_words();
  KernelStream stream{words[0], words[1]};
  const std::uint32_t bits = stream.draw(kernel_thread(), [] {
    std::uint64_t nanoseconds = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
  });
  store(stream);
  return bits;
}
#endif

}  // namespace detail
/// \endcond

#ifdef __CUDACC__
/// Restarts this GPU thread's stream from `seed` and the thread's index in the grid, for the rest
/// of the kernel. A thread that does not call it gets fresh bits at each launch.
__device__ inline void seed_kernel_rounding(std::uint64_t seed) {
  detail::store(detail::KernelStream::seeded(detail::kernel_thread(), seed));
}
#endif

}  // namespace halp
