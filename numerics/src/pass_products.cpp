// The bilinear primitives of a Pass.
#include "halp/numerics/pass.hpp"

namespace halp {

// δ(a·b + c) = δa·b + a′·δb + δc = δa·b′ + a·δb + δc
template <class Product>
Value Pass::bilinear(const Value& a, const Value& b, const Value& bias, const Shape& shape,
                     const Product& product) {
  Value result = make(shape, a.moves_ || b.moves_ || bias.moves_);
  if (a.moves_) record_center(b);
  if (b.moves_) record_center(a);

  const bool emulated = kind_ != Kind::center && policy_.emulates_sums();
  Accumulation accumulation = policy_.accumulation;
  if (kind_ == Kind::center) {
    accumulation = policy_.center == formats::fp64 ? Accumulation{formats::fp64}
                                                   : policy_.native_accumulation();
  }
  const auto sums = [&](const Tensor& left, const Tensor& right) {
    const bool draws =
        emulated || left.precision().format.blocks || right.precision().format.blocks;
    return product(left, right, accumulation, draws ? site().random : RandomStream());
  };
  std::array<Tensor, 3> terms;
  std::size_t count = 0;
  if (kind_ != Kind::delta) {
    // One wide factor is enough for wide sums.
    terms[count++] =
        sums(b.tensor_.contents() == Contents::data ? widen(a.tensor_) : a.tensor_, b.tensor_);
  } else {
    // A parameter is the better factor to take primed: once formed, b′ serves all its uses.
    const bool prime_b = static_cast<bool>(b.given_);
    if (a.moves_) terms[count++] = sums(a.tensor_, prime_b ? current(b) : center(b));
    if (b.moves_) terms[count++] = sums(prime_b ? center(a) : current(a), b.tensor_);
  }
  if (bias.tensor_) terms[count++] = bias.tensor_;
  if (count > 0) result.tensor_ = store_sum(shape, {terms.data(), count});
  return result;
}

Value Pass::matmul(const Value& a, const Value& b, Transposes transposes, const Value& bias) {
  return bilinear(
      a, b, bias, product_shape(a.shape_, b.shape_, transposes),
      [&](const Tensor& left, const Tensor& right, const Accumulation& sums, RandomStream random) {
        return engine_.gemm(left, right, transposes, sums, random);
      });
}

Value Pass::matmul_batch(const Value& a, const Value& b, Transposes transposes) {
  return bilinear(
      a, b, {}, batch_product_shape(a.shape_, b.shape_, transposes),
      [&](const Tensor& left, const Tensor& right, const Accumulation& sums, RandomStream random) {
        return engine_.gemm_batch(left, right, transposes, sums, random);
      });
}

Value Pass::matmul_sparse(const Sparse<Value>& a, const Value& b, bool transpose_b,
                          const Value& bias) {
  const Shape shape = product_shape({a.height, a.width}, b.shape_, {.b = transpose_b});
  return bilinear(
      a.nonzeros, b, bias, shape,
      [&](const Tensor& left, Tensor right, const Accumulation& sums, RandomStream /*random*/) {
        if (transpose_b && shape[1] > 1)
          right = engine_.swap_axes(right.reshaped({shape[1], a.width, 1}));
        return engine_.gemm_sparse(left, indices(a.rows), indices(a.columns), a.height,
                                   right.reshaped({a.width, shape[1]}), sums);
      });
}

Value Pass::convolve(const Value& a, const Value& b, const Convolution& convolution,
                     ConvolutionProduct product, const Value& bias) {
  return bilinear(
      a, b, bias, product_shape(a.shape_, b.shape_, convolution, product),
      [&](const Tensor& left, const Tensor& right, const Accumulation& sums, RandomStream random) {
        return engine_.convolve(left, right, convolution, product, sums, random);
      });
}

}  // namespace halp
