// Matrix products on the CPU whose accumulator is emulated.
#pragma once

#include <optional>

#include "cpu/gemm.hpp"
#include "cpu/sum_kernels.hpp"

namespace halp::cpu {

/// The accumulator of a product.
struct Emulation {
  AccumulationPlan plan;
  RandomStream random;
  Extent a;  ///< Of the numbers that the factors in fact hold. It decides which kernel runs,
  Extent b;  ///< but never a bit of the result.
};

/// That of a GemmCall or a ConvolutionCall, if it has one.
template <class Call>
std::optional<Emulation> emulation_of(const Call& call) {
  if (!call.plan) return std::nullopt;
  return Emulation{*call.plan, call.random, measure(any_elements(call.a), call.a.size()),
                   measure(any_elements(call.b), call.b.size())};
}

/// Computes a product with this accumulator, or without one in `T`.
template <class T>
void multiply(const Product<T>& product, const std::optional<Emulation>& emulation,
              ThreadPool& pool);

}  // namespace halp::cpu
