#include "cpu/multiplier.hpp"

#include "cpu/small_convolve.hpp"
#include "halp/emu/float_environment.hpp"
#include "summed_axes.hpp"

namespace halp::cpu {
namespace {

/// Whether integers would save more than it costs to make them. An instruction takes four terms
/// at about half the rate of one, and making one from a float takes as long as eight terms save.
bool integers_pay(std::size_t multiply_adds, std::size_t elements, std::size_t length) {
  constexpr std::size_t setting_up = 1 << 14;
  return multiply_adds >= 8 * elements + setting_up && length > 2 * ceil_div(length, 4);
}

/// A matrix of `rows` by `columns`, or the transpose of one stored the other way.
Matrix as_matrix(Elements elements, std::size_t rows, std::size_t columns, bool transposed) {
  return {elements, {transposed ? 1 : columns}, {transposed ? rows : 1}};
}

/// The geometry of the same product with Quads.
Convolution in_quads(Convolution convolution, ConvolutionProduct product) {
  if (product == ConvolutionProduct::input_gradient) {
    convolution.outputs = ceil_div(convolution.outputs, 4);
  } else {
    const std::size_t axis = product == ConvolutionProduct::output ? 3 : 0;
    convolution.images = convolution.images.with(axis, ceil_div(convolution.images[axis], 4));
  }
  return convolution;
}

}  // namespace

template <class Call>
Factors Multiplier::factors_of(const Call& call, const std::array<BlockLayout, 2>& axes,
                               std::size_t terms) {
  if (!call.plan && !host(call.out).wide &&
      integers_pay(call.out.size() * terms, call.a.size() + call.b.size(), axes[0].length)) {
    quad_factors_ = integers_(call.a, call.b, axes, terms);
    if (quad_factors_) return {quad_factors_->a, quad_factors_->b, {}, &quad_factors_->quads};
  }
  const auto floats = [this](const Tensor& x) {
    return std::is_same_v<Call, GemmCall> ? unpack_.for_each_thread(x) : unpack_(x);
  };
  Factors factors{floats(call.a), floats(call.b)};
  if (call.plan) {
    factors.emulation = {*call.plan, call.random, measure(factors.a, call.a.size()),
                         measure(factors.b, call.b.size())};
  }
  return factors;
}

void Multiplier::multiply(const GemmCall& call, std::size_t count) {
  const DefaultFloatEnvironment environment;
  const Factors factors =
      factors_of(call, summed_axes(call.m, call.n, call.k, call.transposes, count), call.k);
  const std::size_t k = factors.quads != nullptr ? ceil_div(call.k, 4) : call.k;
  const Matrix a = as_matrix(factors.a, call.m, k, call.transposes.a);
  const Matrix b = as_matrix(factors.b, k, call.n, call.transposes.b);
  with_elements(call.out, [&]<class T>(T* c) {
    cpu::multiply(Product<T>{a, b, c, {call.n}, call.m, call.n, k, count, factors.quads},
                  factors.emulation, pool_);
  });
  host(call.out).scale = host(call.a).scale + host(call.b).scale;
}

void Multiplier::convolve(const ConvolutionCall& call) {
  const DefaultFloatEnvironment environment;
  if (!convolve_small(call, unpack_, pool_)) {
    const Factors factors =
        factors_of(call, summed_axes(call.a.shape(), call.b.shape(), call.product),
                   most_terms(call.convolution, call.product));
    convolver_.run(factors.quads ? in_quads(call.convolution, call.product) : call.convolution,
                   call.product, factors, call.out);
  }
  host(call.out).scale = host(call.a).scale + host(call.b).scale;
}

}  // namespace halp::cpu
