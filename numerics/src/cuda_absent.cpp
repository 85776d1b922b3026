// Stands in for the CUDA back end in a build that has none.
#include "halp/emu/error.hpp"
#include "halp/numerics/array_device.hpp"
#include "halp/numerics/backend.hpp"
#include "halp/numerics/gpu.hpp"

namespace halp {
namespace {

[[noreturn]] void refuse() {
  throw InputError(
      "no GPU can be used: this build of halp has no CUDA back end. Drop --cuda (or --device "
      "cuda) to emulate the same run on the CPU");
}

}  // namespace

void require_gpu() { refuse(); }
std::unique_ptr<Backend> make_cuda_backend() { refuse(); }
std::unique_ptr<ArrayDevice> make_cuda_array_device(int /*device*/, void* /*stream*/) {
  throw InputError(
      "this build of halp has no CUDA back end. Install it again where nvcc is on the PATH, or "
      "keep the tensors on the CPU");
}
std::optional<TensorCores> gpu_tensor_cores() { refuse(); }
std::vector<float> sum_on_tensor_cores(const Format& /*type*/, std::span<const double> /*a*/,
                                       std::span<const double> /*b*/,
                                       std::span<const float> /*c*/) {
  refuse();
}

}  // namespace halp
