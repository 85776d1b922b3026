// A GPU made of host memory and loops, behind the real CUDA and cuBLAS interfaces.
//
// It keeps to what their manuals promise and gives no more, so code that assumes more fails:
// - Nothing that is queued, copies included, happens until the host waits for it.
// - New memory holds NaNs, and the host may not touch device memory (the sanitizer sees to that).
// - A block's threads, and a grid's blocks, run now forwards and now backwards, and one block may
//   overtake another at a barrier.
// - A call that breaks the interface's rules stops the program.
#pragma once

#include <cublas_v2.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "halp/emu/accumulate.hpp"

namespace halp::stand_in {

/// How GEMM adds. cuBLAS promises no order.
enum class Sums {
  in_turn,      ///< As the CPU back end does, so that whole runs can be compared bit for bit.
  like_a_gpu,   ///< k in two halves; 16-bit factors on an H100's tensor cores.
  broken_tf32,  ///< A fault, for the self-test to find: fp32 factors are cut to TF32.
};

/// What the machine is like. A program takes these from HALP_STAND_IN, as in "driver=0 memory=5".
/// If HALP_STAND_IN_LOCK names a file, only one process at a time can open the GPU.
struct Settings {
  int driver = CUDART_VERSION;  ///< 0 for none.
  int devices = 1;
  int capability = 90;
  int processors = 1;         ///< So few that small tensors make kernels loop.
  std::size_t memory = 8192;  ///< In MiB.
  Sums sums = Sums::in_turn;
  TensorCores cores = TensorCores::h100;  ///< Whose arithmetic its tensor cores have.
  bool idle = false;  ///< Whether to count work and not do it. All memory then reads as zeros.
};

/// What cublasGemmEx was asked for.
struct Gemm {
  cudaDataType factors, result;
  cublasComputeType_t compute;
  cublasMath_t math;
  bool has_workspace;
};

/// What has been done to the machine.
struct Record {
  std::size_t bytes_in_use = 0;
  std::size_t allocations = 0;
  std::size_t waits = 0;
  std::size_t host_copies = 0;
  std::size_t launches = 0;         ///< Kernels, products, fills and copies on the device.
  std::size_t gemms = 0;            ///< The products among them,
  std::size_t unaligned_gemms = 0;  ///< and those of 16-bit factors with a line not on 16 bytes.
  std::size_t bytes_moved = 0;      ///< What they all read and wrote.
  std::optional<Gemm> last_gemm;
};

Settings& settings();
Record& record();

/// Stops the program unless a rule holds.
void require(bool holds, const char* rule);
/// Stops it unless these bytes lie within one live allocation.
void require_on_device(const void* first, std::size_t bytes);
void enqueue(cudaStream_t stream, std::function<void()> work);

}  // namespace halp::stand_in
