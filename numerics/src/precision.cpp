#include "halp/numerics/precision.hpp"

#include <fmt/core.h>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp {

void require_valid(const PrecisionPolicy& policy) {
  for (const Format& format : policy.formats) {
    require_valid(format);
    if (!format.is_signed() || format.max() == 0) {
      throw InputError(fmt::format("cannot train in {}: it has no {}", format_name(format),
                                   format.is_signed() ? "finite value but zero" : "sign or zero"));
    }
  }
  if (policy.center != formats::fp32 && policy.center != formats::fp64) {
    throw InputError(fmt::format("the centre's format must be fp32 or fp64, not {}",
                                 format_name(policy.center)));
  }
}

}  // namespace halp
