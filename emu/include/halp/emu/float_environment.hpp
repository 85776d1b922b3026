/// \file
/// Shielding results from the caller's floating-point state.
#pragma once

#include <cfenv>

namespace halp {

/// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps nothing,
/// whatever `fesetround` or a flush-to-zero switch asked for. Then the caller's state is put back.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment();
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment();

 private:
  std::fenv_t callers_{};
};

}  // namespace halp
