// Matrix products of the caller's numbers.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "halp/emu/accumulate.hpp"
#include "halp/numerics/engine.hpp"

namespace halp::python {

/// Products of an m×k matrix and the transpose of an n×k one. Both are rounded first, and since k
/// is the last axis of both, blocks run along the sums.
class Multiplier {
 public:
  /// Without an accumulator, sums are in fp32, or in fp64 for factors that floats cannot hold.
  /// \throws InputError if the accumulator cannot take such factors.
  Multiplier(const Precision& a, const Precision& b, const std::optional<Accumulation>& sums,
             int threads);

  /// Whether the results need doubles.
  bool wide() const { return wide_; }

  /// Whether the factors or the sums are rounded stochastically.
  bool stochastic() const;

  /// The values of the left (0) or right (1) factor as multiply() rounds them under `random`.
  std::vector<double> factor(std::span<const double> values, int side, std::size_t k,
                             const RandomStream& random);

  /// The m×n sums. No dimension may be 0.
  std::vector<double> multiply(std::span<const double> a, std::span<const double> b_transposed,
                               std::size_t k, const RandomStream& random);

 private:
  Tensor rounded(std::span<const double> values, int side, std::size_t k,
                 const RandomStream& random);

  Precision a_;
  Precision b_;
  Accumulation sums_;
  bool wide_ = false;
  Engine engine_;
};

}  // namespace halp::python
