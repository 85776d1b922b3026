// Convolutions of small nets, on which a GEMM would waste most of its work.
#pragma once

#include "cpu/unpacker.hpp"
#include "halp/numerics/backend.hpp"

namespace halp::cpu {

/// The most elements in a window of such a convolution.
constexpr std::size_t most_taps = 512;

/// Computes the product, with the bits of the GEMM, if there is a faster way for these factors.
/// Returns whether it did. If not, the output holds anything.
bool convolve_small(const ConvolutionCall& call, Unpacker& unpack, ThreadPool& pool);

}  // namespace halp::cpu
