/// \file
/// Shielding results from the caller's floating-point state.
#pragma once

#include <cfenv>
#include <cstdint>
#include <type_traits>

#include "halp/emu/portability.hpp"

namespace halp {

/// While it lives, this thread rounds to nearest, keeps subnormal numbers and traps nothing,
/// whatever `fesetround` or a flush-to-zero switch asked for. Then the caller's state is put back.
/// It costs a few nanoseconds if that state is the default one.
///
/// A compiler may move arithmetic on local variables out of its scope. For a lone formula, use
/// in_default_environment().
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment();
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;
  ~DefaultFloatEnvironment();

 private:
#ifdef __x86_64__
  std::uint32_t mxcsr_;  // The caller's SSE controls and exception flags.
  bool switched_;        // Whether the controls were not the defaults. Only then is `callers_` set.
#endif
  std::fenv_t callers_{};
};

/// \cond
namespace detail {

/// Makes the compiler finish computing `x` before this point, and read it anew afterwards.
template <class T>
void pin(T& x) {
  __asm__ volatile("" : "+m"(x) : : "memory");
}

template <class Function, class... Numbers>
auto call_shielded(const Function& function, Numbers... numbers) {
  const DefaultFloatEnvironment environment;
  (pin(numbers), ...);
  auto result = function(numbers...);
  pin(result);
  return result;
}

}  // namespace detail
/// \endcond

/// `function(numbers...)`, computed under a DefaultFloatEnvironment. A constant expression or a GPU
/// has no other state.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Function, class... Numbers>
HALP_HOST_DEVICE constexpr auto in_default_environment(const Function& function,
                                                       Numbers... numbers) {
#ifndef __CUDA_ARCH__
  if (!std::is_constant_evaluated()) return detail::call_shielded(function, numbers...);
#endif
  return function(numbers...);
}

}  // namespace halp
