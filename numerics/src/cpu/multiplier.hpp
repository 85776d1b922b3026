// The choice of a kernel for each product on the CPU.
#pragma once

#include "cpu/convolve.hpp"
#include "cpu/integer_factors.hpp"
#include "cpu/unpacker.hpp"

namespace halp::cpu {

/// Every choice gives the same bits.
class Multiplier {
 public:
  Multiplier(ThreadPool& pool, Unpacker& unpack)
      : pool_(pool), unpack_(unpack), integers_(pool), convolver_(pool) {}

  /// Multiplies `count` pairs of matrices.
  void multiply(const GemmCall& call, std::size_t count);
  void convolve(const ConvolutionCall& call);

 private:
  template <class Call>
  Factors factors_of(const Call& call, const std::array<BlockLayout, 2>& axes, std::size_t terms);

  ThreadPool& pool_;
  Unpacker& unpack_;
  IntegerFactors integers_;
  std::optional<QuadFactors> quad_factors_;
  Convolver convolver_;
};

}  // namespace halp::cpu
