#include "cpu/dot_instructions.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace halp::cpu {
namespace {

DotInstructions detect() {
  DotInstructions found;
#if defined(__x86_64__)
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) return found;
  found.avx512 = (ecx & bit_AVX512VNNI) != 0;
  if (eax == 0) return found;  // The number of the last sub-leaf.
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  found.avx2 = (eax & 1U << 4) != 0;
#elif defined(__aarch64__) && defined(__linux__)
  found.neon = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#elif defined(__ARM_FEATURE_DOTPROD)
  found.neon = true;
#endif
  return found;
}

}  // namespace

const DotInstructions& dot_instructions() {
  static const DotInstructions found = detect();
  return found;
}

}  // namespace halp::cpu
