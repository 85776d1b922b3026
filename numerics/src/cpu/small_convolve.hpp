// Convolutions of small nets, on which a GEMM would waste most of its work.
#pragma once

#include "cpu/thread_pool.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

/// Computes the product, with the bits of the GEMM, if there is a faster way for these factors.
/// Returns whether it did. If not, the output holds anything.
bool convolve_small(const ConvolutionCall& call, ThreadPool& pool);

}  // namespace halp::cpu
