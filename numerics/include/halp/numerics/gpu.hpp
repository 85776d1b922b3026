/// \file
/// What can be asked of the GPU without a back end.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "halp/emu/accumulate.hpp"

namespace halp {

/// Looks for a GPU and cuBLAS without opening the GPU, so that another process can have it to
/// itself. \throws InputError if make_cuda_backend() would.
void require_gpu();

/// The model of the GPU's tensor cores, if there is one. \throws InputError if no GPU can be used.
std::optional<TensorCores> gpu_tensor_cores();

/// The terms that one instruction of the tensor cores takes, for factors of this type.
constexpr std::size_t core_terms(const Format& type) {
  return type == formats::tf32 ? 8 : static_cast<std::size_t>(256 / type.bits());
}

/// Each c[i] + Σ a[i, p]·b[i, p], as one instruction of the GPU's tensor cores gives it. The rows
/// of `a` and `b` hold core_terms() values of `type`: fp16, bf16, tf32, e4m3fn or e5m2. A result is
/// NaN if this build has no such instruction for this GPU. \throws InputError for other types or
/// sizes, or if no GPU can be used.
std::vector<float> sum_on_tensor_cores(const Format& type, std::span<const double> a,
                                       std::span<const double> b, std::span<const float> c);

}  // namespace halp
