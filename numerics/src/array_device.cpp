#include "halp/numerics/array_device.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp {

void require_valid(const StackProduct& product) {
  const auto& [a, b, out, wide, m, n, k, run, plan, random] = product;
  if (m == 0 || n == 0 || run == 0 || run > k || (run < k && !product.scaled())) {
    throw InputError(fmt::format(
        "cannot take {} by {} sums of {} terms in runs of {}: none of these may be 0, and only "
        "scales cut a sum into runs",
        m, n, k, run));
  }
  if (!wide && (a.wide || b.wide || (plan && !plan->result.fits_in<float>()))) {
    throw InputError("a product whose factors or sums need doubles cannot give floats");
  }
}

}  // namespace halp
