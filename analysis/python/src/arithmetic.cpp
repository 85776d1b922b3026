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

std::vector<double> Multiplier::multiply(std::span<const double> a,
                                         std::span<const double> b_transposed, std::size_t k,
                                         const RandomStream& random) {
  const auto rounded = [&](std::span<const double> values, const Precision& precision, int id) {
    return engine_.from_values(values, {values.size() / k, k}, precision, Contents::values,
                               {"a product's", "factor", random.fork(id)});
  };
  return engine_.values(engine_.gemm(rounded(a, a_, 0), rounded(b_transposed, b_, 1), {.b = true},
                                     sums_, random.fork(2)));
}

}  // namespace halp::python
