#include "halp/emu/float_environment.hpp"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace halp {

#ifdef __x86_64__

// On x86, fegetenv and fesetenv take some 100 ns each, so the usual case reads two registers only.
namespace {

/// The number of guards that are alive on this thread.
constinit thread_local int guard_depth = 0;

bool has_default_controls(std::uint32_t mxcsr) {
  std::uint16_t x87 = 0;
  __asm__ volatile("fnstcw %0" : "=m"(x87));
  return (mxcsr & ~0x3FU) == 0x1F80 && x87 == 0x37F;
}

}  // namespace

DefaultFloatEnvironment::DefaultFloatEnvironment()
    : mxcsr_(_mm_getcsr()), switched_(!has_default_controls(mxcsr_)) {
  ++guard_depth;
  if (!switched_) return;
  std::fegetenv(&callers_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() {
  --guard_depth;
  if (switched_) {
    std::fesetenv(&callers_);
  } else if (const std::uint32_t now = _mm_getcsr(); !has_default_controls(now)) {
    std::fesetenv(FE_DFL_ENV);  // A callback has changed them.
    _mm_setcsr(mxcsr_);
  } else if (guard_depth == 0 && now != mxcsr_) {
    // Clearing exception flags stalls the processor, so only the outermost guard does it.
    _mm_setcsr(mxcsr_);
  }
}

#else

DefaultFloatEnvironment::DefaultFloatEnvironment() {
  std::fegetenv(&callers_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatEnvironment::~DefaultFloatEnvironment() { std::fesetenv(&callers_); }

#endif

}  // namespace halp
