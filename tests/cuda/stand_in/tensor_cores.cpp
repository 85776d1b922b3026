// The stand-in's tensor cores, in the place of tensor_cores.cu. They are halp's own model, so they
// show only that the self-test passes the right codes and would see a difference.
#include "cuda/kernels.hpp"
#include "cuda/stand_in/machine.hpp"
#include "halp/numerics/gpu.hpp"

namespace halp::cuda {

template <>
cudaError_t launch(const UseCores& kernel, const Grid& grid, cudaStream_t stream) {
  stand_in::enqueue(stream, [kernel, grid] {
    constexpr std::array types{formats::fp16, formats::bf16, formats::tf32, formats::e4m3fn,
                               formats::e5m2};
    const Format type = types.at(static_cast<std::size_t>(kernel.type));
    const Format stored = type == formats::tf32 ? formats::fp32 : type;
    const TensorCores own = stand_in::settings().cores;
    const TensorCores cores =
        type.bits() == 8 && own == TensorCores::a100 ? TensorCores::h100 : own;
    const AccumulationPlan plan = plan_accumulation({.cores = cores}, type, type);
    for (std::size_t i = 0; i < grid.blocks; ++i) {
      const auto row = [&](const std::uint32_t* words) {
        return [=](std::size_t p) {
          const std::size_t bit = p * static_cast<std::size_t>(stored.bits());
          return decode(words[i * UseCores::row_words + bit / 32] >> (bit % 32), stored);
        };
      };
      kernel.sums[i] = static_cast<float>(
          dot_product(plan, core_terms(type), row(kernel.a), row(kernel.b), kernel.sums[i]));
    }
  });
  return cudaSuccess;
}

}  // namespace halp::cuda
