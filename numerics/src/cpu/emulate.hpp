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

/// A product's factors as the kernels read them, and how their terms are summed.
struct Factors {
  Elements a;
  Elements b;
  std::optional<Emulation> emulation{};
  const Quads* quads = nullptr;
};

/// Computes a product with this accumulator, or without one in `T`.
template <class T>
void multiply(const Product<T>& product, const std::optional<Emulation>& emulation,
              ThreadPool& pool);

}  // namespace halp::cpu
