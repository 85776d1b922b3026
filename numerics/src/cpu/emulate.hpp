// Matrix products on the CPU whose accumulator is emulated.
#pragma once

#include <optional>

#include "cpu/gemm.hpp"
#include "halp/emu/accumulate.hpp"

namespace halp::cpu {

/// The accumulator of a product.
struct Emulation {
  AccumulationPlan plan;
  RandomStream random;
};

/// That of a GemmCall or a ConvolutionCall, if it has one.
template <class Call>
std::optional<Emulation> emulation_of(const Call& call) {
  if (!call.plan) return std::nullopt;
  return Emulation{*call.plan, call.random};
}

/// Computes a product with this accumulator, or without one in `T`.
template <class T>
void multiply(const Product<T>& product, const std::optional<Emulation>& emulation, Team& team);

}  // namespace halp::cpu
