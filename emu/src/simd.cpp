#include "halp/emu/simd.hpp"

#include <hwy/targets.h>

#include <cstdint>

namespace halp {

std::string_view simd_target() {
  // Highway lists the best target first.
  return hwy::TargetName(hwy::SupportedAndGeneratedTargets().front());
}

void for_each_simd_target(const std::function<void()>& visit) {
  try {
    for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      visit();
    }
  } catch (...) {
    hwy::SetSupportedTargetsForTest(0);
    throw;
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace halp
