// UseCores, in the tensor cores' own instructions. A block takes one sum, as the first element of a
// product whose first eight rows of A are all alike, as are the columns of B.
#include "cuda/kernels.hpp"

namespace halp::cuda {
namespace {

using Type = UseCores::Type;
using Word = std::uint32_t;

// Ada's and Blackwell's 8-bit inputs. On Hopper this instruction is not the one that is modelled.
#if (__CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1000) && CUDART_VERSION >= 12040
#define HALP_WARPS_TAKE_8_BITS
#endif

/// Thread t of each four holds words t and t + 4 of a row, for any of these types.
[[maybe_unused]] __device__ float by_warp([[maybe_unused]] Type type, const Word* a, const Word* b,
                                          float c) {
  const unsigned t = threadIdx.x % 4;
  float d[4]{c, c, c, c};  // NOLINT(modernize-avoid-c-arrays)
#define HALP_MMA(shape, factors)                                                      \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." factors                      \
               ".f32 {%0, %1, %2, %3}, {%4, %4, %5, %5}, {%6, %7}, {%0, %1, %2, %3};" \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                       \
               : "r"(a[t]), "r"(a[t + 4]), "r"(b[t]), "r"(b[t + 4]))
  if (type == Type::fp16) HALP_MMA("m16n8k16", "f16.f16");
  if (type == Type::bf16) HALP_MMA("m16n8k16", "bf16.bf16");
  if (type == Type::tf32) HALP_MMA("m16n8k8", "tf32.tf32");
#ifdef HALP_WARPS_TAKE_8_BITS
  if (type == Type::e4m3fn) HALP_MMA("m16n8k32", "e4m3.e4m3");
  if (type == Type::e5m2) HALP_MMA("m16n8k32", "e5m2.e5m2");
#endif
#undef HALP_MMA
  return d[0];
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/// Hopper's 8-bit path is wgmma, which reads shared memory in pieces of eight rows of 16 bytes.
/// With 128 bytes from a piece to the next, both along the rows and across them, the first eight
/// rows are pieces 0 and 1, and the 64 rows of A end with piece 8.
__device__ float by_four_warps(Type type, const Word* a, const Word* b, float c) {
  constexpr unsigned words = 9 * 32;
  __shared__ __align__(128) Word factors[2][words];
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) {
    factors[0][i] = a[i / 32 % 2 * 4 + i % 4];
    factors[1][i] = b[i / 32 % 2 * 4 + i % 4];
  }
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  const auto describe = [](const Word* first) {
    constexpr std::uint64_t piece = 128 >> 4;
    return (__cvta_generic_to_shared(first) & 0x3FFFF) >> 4 | piece << 16 | piece << 32;
  };
  float d[4]{c, c, c, c};
#define HALP_WGMMA(types)                                                  \
  asm volatile(                                                            \
      "wgmma.fence.sync.aligned;\n"                                        \
      "wgmma.mma_async.sync.aligned.m64n8k32.f32." types                   \
      " {%0, %1, %2, %3}, %4, %5, 1, 1, 1;\n"                              \
      "wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                     \
      : "l"(describe(factors[0])), "l"(describe(factors[1]))               \
      : "memory")
  if (type == Type::e4m3fn) HALP_WGMMA("e4m3.e4m3");
  if (type == Type::e5m2) HALP_WGMMA("e5m2.e5m2");
#undef HALP_WGMMA
  return d[0];
}
#endif

__global__ void use_cores(const UseCores call) {
  [[maybe_unused]] const Word* a = call.a + std::size_t{blockIdx.x} * UseCores::row_words;
  [[maybe_unused]] const Word* b = call.b + std::size_t{blockIdx.x} * UseCores::row_words;
  [[maybe_unused]] const float c = call.sums[blockIdx.x];
  float sum = std::numeric_limits<float>::quiet_NaN();
#ifdef HALP_WARPS_TAKE_8_BITS
  sum = by_warp(call.type, a, b, c);
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if (call.type <= Type::tf32) sum = by_warp(call.type, a, b, c);
#endif
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (call.type > Type::tf32) sum = by_four_warps(call.type, a, b, c);
#endif
  __syncthreads();
  if (threadIdx.x == 0) call.sums[blockIdx.x] = sum;
}

}  // namespace

template <>
cudaError_t launch(const UseCores& kernel, const Grid& grid, cudaStream_t stream) {
  use_cores<<<grid.blocks, grid.threads, 0, stream>>>(kernel);
  return cudaGetLastError();
}

}  // namespace halp::cuda
