/// \file
/// The formats that are types of CUDA's own, and the instructions that a GPU has for them.
#pragma once

#include <type_traits>

#include "halp/emu/low_float_codes.hpp"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

/// \cond
// NOLINTBEGIN(readability-identifier-naming): CUDA's names. Declaring them needs none of its
// headers.
struct __half;
struct __nv_bfloat16;
// NOLINTEND(readability-identifier-naming)

namespace halp::detail {

/// CUDA's type for a format, or `void`.
template <Format F>
using NativeType = std::conditional_t<F == formats::fp16, __half,
                                      std::conditional_t<F == formats::bf16, __nv_bfloat16, void>>;

#ifdef __CUDA_ARCH__

/// Whether the GPU that is being compiled for has arithmetic in this type.
template <class Native>
inline constexpr bool has_instructions = std::is_same_v<Native, __half> ||
                                         (std::is_same_v<Native, __nv_bfloat16> &&
                                          __CUDA_ARCH__ >= 800);

__device__ constexpr bool at_run_time() { return !__builtin_is_constant_evaluated(); }

// With over twice the digits, a float's quotient or root rounds as the exact one does.
template <Operation op, class Native>
__device__ Native native_result(Native a, Native b) {
  if constexpr (op == Operation::add) return __hadd_rn(a, b);
  if constexpr (op == Operation::subtract) return __hsub_rn(a, b);
  if constexpr (op == Operation::multiply) return __hmul_rn(a, b);
  return Native(__fdiv_rn(static_cast<float>(a), static_cast<float>(b)));
}
template <class Native>
__device__ Native native_root(Native a) {
  return Native(__fsqrt_rn(static_cast<float>(a)));
}

/// In a member of BasicFloat: returns `result`, if the GPU has instructions for it and `condition`
/// holds.
#define HALP_ON_NATIVE(condition, result)                            \
  if constexpr (::halp::detail::has_instructions<Native>) {          \
    if (::halp::detail::at_run_time() && (condition)) return result; \
  }

#define HALP_ON_HOST(...)

#else
#define HALP_ON_NATIVE(condition, result)
/// Returns its argument, unless this is a GPU or a constant expression.
#define HALP_ON_HOST(...) \
  if (!std::is_constant_evaluated()) return __VA_ARGS__;
#endif

}  // namespace halp::detail
/// \endcond
