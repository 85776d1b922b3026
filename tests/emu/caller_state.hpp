// The states of a thread or process in which a user may call the library.
#pragma once

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <cfenv>
#include <cstdint>
#include <vector>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace halp::test {

/// The register with the rounding mode and the flush-to-zero switches, and on x86 the flags.
#ifdef __x86_64__
inline constexpr std::uint64_t flush_bits = 0x8040;
inline std::uint64_t float_controls() { return _mm_getcsr(); }
inline void set_float_controls(std::uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#else
inline constexpr std::uint64_t flush_bits = 1 << 24;
inline std::uint64_t float_controls() {
  std::uint64_t bits = 0;
  __asm__ volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
inline void set_float_controls(std::uint64_t bits) {
  __asm__ volatile("msr fpcr, %0" : : "r"(bits));
}
#endif

/// The bits of some results.
struct Results {
  std::vector<std::uint64_t> bits;

  void add(double x) { bits.push_back(std::bit_cast<std::uint64_t>(x)); }
  void add(float x) { bits.push_back(std::bit_cast<std::uint32_t>(x)); }
  void add(std::integral auto x) { bits.push_back(static_cast<std::uint64_t>(x)); }
  template <class T>
  void add(const std::vector<T>& values) {
    for (const T x : values) add(x);
  }
};

/// Expects `compute` to give the same results in each rounding mode, with subnormal numbers flushed
/// and kept, and to leave that state as it was. The default state comes last, so that whatever is
/// made at first use is made in another.
template <class Compute>
void expect_same_in_every_state(const Compute& compute) {
  std::vector<Results> all;
  for (const bool flush : {true, false}) {
    for (const int mode : {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST}) {
      std::fesetround(mode);
      if (flush) set_float_controls(float_controls() | flush_bits);
      const std::uint64_t before = float_controls();
      compute(all.emplace_back());
      const std::uint64_t after = float_controls();
      const int mode_after = std::fegetround();
      std::fesetenv(FE_DFL_ENV);
      EXPECT_EQ(after, before);
      EXPECT_EQ(mode_after, mode);
    }
  }
  const auto& expected = all.back().bits;
  ASSERT_FALSE(expected.empty());
  for (std::size_t state = 0; state + 1 < all.size(); ++state) {
    ASSERT_EQ(all[state].bits.size(), expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
      ASSERT_EQ(all[state].bits[i], expected[i]) << "result " << i << " in state " << state;
    }
  }
}

/// What `compute` returns in the child of a fork. A child that hangs is ended after a minute.
template <class Compute>
std::uint64_t in_child(const Compute& compute) {
  int ends[2];
  EXPECT_EQ(pipe(ends), 0);
  std::uint64_t result = 0;
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    result = compute();
    _exit(write(ends[1], &result, sizeof(result)) == sizeof(result) ? 0 : 1);
  }
  close(ends[1]);
  EXPECT_EQ(read(ends[0], &result, sizeof(result)), 8) << "the child gave no result";
  close(ends[0]);
  waitpid(child, nullptr, 0);
  return result;
}

}  // namespace halp::test
