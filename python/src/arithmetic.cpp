#include "arithmetic.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::python {

Multiplier::Multiplier(const Precision& a, const Precision& b,
                       const std::optional<Accumulation>& sums, int threads)
    : a_(a), b_(b), engine_(make_cpu_backend(threads)) {
  const bool wide_factor = a.wide() || b.wide();
  sums_ = sums.value_or(Accumulation{wide_factor ? formats::fp64 : formats::fp32});
  if (wide_factor && sums_ == Accumulation()) {
    throw InputError(fmt::format("fp32 sums cannot hold the values of {}: use accumulate='fp64'",
                                 format_name((a.wide() ? a : b).format)));
  }
  const auto plan = plan_product(sums_, a, b, 1);
  wide_ = !(plan ? plan->result : sums_.format).fits_in<float>();
}

bool Multiplier::stochastic() const {
  return is_stochastic(a_.rounding) || is_stochastic(b_.rounding) || is_stochastic(sums_.rounding);
}

Tensor Multiplier::rounded(std::span<const double> values, int side, std::size_t k,
                           const RandomStream& random) {
  return engine_.from_values(values, {values.size() / k, k}, side == 0 ? a_ : b_, Contents::values,
                             {"a product's", "factor", random.fork(side)});
}

std::vector<double> Multiplier::factor(std::span<const double> values, int side, std::size_t k,
                                       const RandomStream& random) {
  return engine_.values(rounded(values, side, k, random));
}

std::vector<double> Multiplier::multiply(std::span<const double> a,
                                         std::span<const double> b_transposed, std::size_t k,
                                         const RandomStream& random) {
  return engine_.values(engine_.gemm(rounded(a, 0, k, random), rounded(b_transposed, 1, k, random),
                                     {.b = true}, sums_, random.fork(2)));
}

}  // namespace halp::python
