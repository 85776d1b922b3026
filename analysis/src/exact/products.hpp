// Products in 50 digits at the speed of some dozens of fp64 ones, after Ozaki's scheme.
//
// Each factor is cut, at the same binary places throughout the tensor, into slices of integers so
// short that the CPU back end multiplies and sums them in fp64 with no rounding. With a = Σ
// aᵢ·2^-si and b likewise, a·b = Σ aᵢ·bⱼ·2^-s(i+j), and that sum is taken in long integers.
#pragma once

#include <functional>

#include "exact/packed.hpp"
#include "halp/numerics/engine.hpp"

namespace halp::exact {

/// How the factors are cut for sums of some length.
struct Slicing {
  explicit Slicing(std::size_t terms);

  int width;  // s, the bits of a slice.
  int depth;  // The products with i + j below this are taken.
};

/// The most terms in an element of a convolution's product.
std::size_t terms_of(const ConvolutionCall& call);

struct Factor {
  std::span<const Packed> elements;
  Shape shape;
};

/// The factors of a matrix product, with rows and columns scaled by powers of two. Slices are cut
/// from the greatest element down, so without this a small feature beside a great one loses digits.
class BalancedFactors {
 public:
  BalancedFactors(const Factor& left, const Factor& right, Transposes transposes);

  /// Turns the product of `a` and `b` into that of the factors that were given.
  void restore(std::span<Packed> out) const;

  std::vector<Packed> a;
  std::vector<Packed> b;

 private:
  std::vector<int> row_exponents_;
  std::vector<int> column_exponents_;
};

/// Any bilinear operation on the CPU, summed in fp64.
using Product = std::function<Tensor(const Tensor&, const Tensor&)>;

/// out = product(a, b), whose elements have at most `terms` terms. It is all NaN if an element of a
/// factor is not finite.
void multiply(Engine& cpu, const Product& product, std::size_t terms, const Factor& a,
              const Factor& b, std::span<Packed> out);

}  // namespace halp::exact
