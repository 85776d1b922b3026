// The matrix products and convolutions of an Engine.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/numerics/engine.hpp"
#include "halp/numerics/map_plan.hpp"
#include "summed_axes.hpp"

namespace halp {
namespace {

int ceil_log2(double x) {
  const int exponent = std::ilogb(x);
  return exponent + (std::ldexp(1.0, exponent) < x ? 1 : 0);
}

/// `format` with its range raised, as plan_product describes.
Format raised(Format format, const Precision& a, const Precision& b, std::size_t terms) {
  const auto scaled = [](const Precision& x) { return x.scaling != Scaling::none; };
  const auto top = [&](const Precision& x) {
    return scaled(x) && x.format.max() > 0 ? ceil_log2(scaled_top(x.format)) : 0;
  };
  int shift = top(a) + top(b);
  if (scaled(a) && scaled(b)) {
    shift += ceil_log2(static_cast<double>(terms)) - std::ilogb(format.max());
  }
  // A range that ends where a double's does cannot be raised, and has no need to be.
  format.bias -= std::clamp(shift, 0, formats::fp64.max_exponent() - format.max_exponent());
  return format;
}

/// plan_product, for a back end that must then follow the plan.
std::optional<AccumulationPlan> plan_for(const Backend& backend, const Accumulation& accumulation,
                                         const Tensor& a, const Tensor& b, std::size_t terms) {
  const auto plan = plan_product(accumulation, a.precision(), b.precision(), terms);
  if (!plan || backend.takes_plans()) return plan;
  throw InputError(fmt::format(
      "the back end '{}' cannot emulate the accumulator '{}': use fp32 or fp64, or a back end that "
      "overrides takes_plans()",
      backend.description(), accumulation_name(accumulation)));
}

/// Whether the sums, or the new blocks that a factor may need, are rounded stochastically.
bool needs_bits(const Tensor& a, const Tensor& b, const Accumulation& accumulation) {
  const auto draws = [](const Precision& x) {
    return x.format.blocks && is_stochastic(x.rounding);
  };
  return is_stochastic(accumulation.rounding) || draws(a.precision()) || draws(b.precision());
}

}  // namespace

Shape product_shape(const Shape& a, const Shape& b, Transposes transposes) {
  if ((transposes.a ? a.rows() : a.columns()) != (transposes.b ? b.columns() : b.rows())) {
    throw InputError(fmt::format("cannot multiply {}{} by {}{}", a.text(),
                                 transposes.a ? " transposed" : "", b.text(),
                                 transposes.b ? " transposed" : ""));
  }
  return {transposes.a ? a.columns() : a.rows(), transposes.b ? b.rows() : b.columns()};
}

Shape batch_product_shape(const Shape& a, const Shape& b, Transposes transposes) {
  if (a.rank() != 3 || b.rank() != 3 || a[0] != b[0]) {
    throw InputError(
        fmt::format("{} and {} are not two stacks of as many matrices", a.text(), b.text()));
  }
  const Shape each = product_shape({a[1], a[2]}, {b[1], b[2]}, transposes);
  return {a[0], each[0], each[1]};
}

std::optional<AccumulationPlan> plan_product(const Accumulation& accumulation, const Precision& a,
                                             const Precision& b, std::size_t terms) {
  if (accumulation == Accumulation() || accumulation == Accumulation{formats::fp64}) {
    return std::nullopt;
  }
  const DefaultFloatEnvironment environment;
  AccumulationPlan plan = plan_accumulation(accumulation, a.format, b.format);
  if (accumulation.cores && !accumulation.output && !accumulation.outer) return plan;
  terms = std::max<std::size_t>(terms, 1);
  const std::size_t inner = plan.chunk == 0 ? terms : std::min<std::size_t>(terms, plan.chunk);
  plan.format = raised(plan.format, a, b, inner);
  plan.result = raised(plan.result, a, b, terms);
  return plan;
}

Tensor Engine::sums_for(const Tensor& a, const Tensor& b, const Shape& shape,
                        const Format& result) {
  check(a, {"a product's", "left factor"});
  check(b, {"a product's", "right factor"});
  const bool wide = !result.fits_in<float>() || a.precision().wide() || b.precision().wide();
  return empty(shape, {wide ? formats::fp64 : formats::fp32}, Contents::accumulator);
}

Tensor Engine::gemm(const Tensor& a, const Tensor& b, Transposes transposes,
                    const Accumulation& accumulation, const std::optional<RandomStream>& random) {
  const DefaultFloatEnvironment environment;
  const RandomStream stream = given_or_fresh(random, needs_bits(a, b, accumulation));
  const Shape shape = product_shape(a.shape(), b.shape(), transposes);
  const std::size_t k = transposes.a ? a.shape().rows() : a.shape().columns();
  const auto plan = plan_for(*backend_, accumulation, a, b, k);
  const auto layouts = summed_axes(shape[0], shape[1], k, transposes);
  const Tensor left = as_factor(a, layouts[0], stream, Side::left);
  const Tensor right = as_factor(b, layouts[1], stream, Side::right);
  Tensor out = sums_for(left, right, shape, plan ? plan->result : accumulation.format);
  backend_->gemm({left, right, transposes, out, shape[0], shape[1], k, plan, stream});
  return out;
}

Tensor Engine::gemm_batch(const Tensor& a, const Tensor& b, Transposes transposes,
                          const Accumulation& accumulation, const RandomStream& random) {
  const DefaultFloatEnvironment environment;
  const Shape shape = batch_product_shape(a.shape(), b.shape(), transposes);
  const std::size_t k = a.shape()[transposes.a ? 1 : 2];
  const auto plan = plan_for(*backend_, accumulation, a, b, k);
  const auto layouts = summed_axes(shape[1], shape[2], k, transposes, shape[0]);
  const Tensor left = as_factor(a, layouts[0], random, Side::left);
  const Tensor right = as_factor(b, layouts[1], random, Side::right);
  Tensor out = sums_for(left, right, shape, plan ? plan->result : accumulation.format);
  backend_->gemm_batch({left, right, transposes, out, shape[1], shape[2], k, plan, random});
  return out;
}

// Row i of a·b is the sum of aᵢⱼ times row j of b: a gather, a product and a scatter.
Tensor Engine::gemm_sparse(const Tensor& nonzeros, const Tensor& rows, const Tensor& columns,
                           std::size_t height, const Tensor& b, const Accumulation& accumulation) {
  if (plan_product(accumulation, nonzeros.precision(), b.precision(), 1)) {
    throw InputError(fmt::format("a sparse product cannot emulate the accumulator '{}'",
                                 accumulation_name(accumulation)));
  }
  const Program& multiply = Program::once([](auto row, auto nonzero) { return row * nonzero; });
  const Tensor picked = gather(b, columns);
  Precision exact = sums_for(nonzeros, b, {1}, accumulation.format).precision();
  exact.scaling = b.precision().scaling;  // Tiny terms stay in range, as those of gemm() do.
  const Tensor terms = empty(picked.shape(), exact, Contents::accumulator);
  map(multiply, {picked, nonzeros}, {terms}, {.may_overflow = true});
  return scatter_add(terms, rows, height);
}

Tensor Engine::convolve(const Tensor& a, const Tensor& b, const Convolution& convolution,
                        ConvolutionProduct product, const Accumulation& accumulation,
                        const std::optional<RandomStream>& random) {
  const DefaultFloatEnvironment environment;
  const RandomStream stream = given_or_fresh(random, needs_bits(a, b, accumulation));
  const Shape shape = product_shape(a.shape(), b.shape(), convolution, product);
  const auto plan = plan_for(*backend_, accumulation, a, b, most_terms(convolution, product));
  const auto layouts = summed_axes(a.shape(), b.shape(), product);
  const Tensor left = as_factor(a, layouts[0], stream, Side::left);
  const Tensor right = as_factor(b, layouts[1], stream, Side::right);
  Tensor out = sums_for(left, right, shape, plan ? plan->result : accumulation.format);
  backend_->convolve({left, right, convolution, product, out, plan, stream});
  return out;
}

}  // namespace halp
