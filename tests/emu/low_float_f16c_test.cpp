// fp16 by x86's conversions, against arithmetic.hpp. It is a program of its own, built with -mf16c.
#include <gtest/gtest.h>

#include "caller_state.hpp"
#include "halp/emu/low_float.hpp"

#ifdef HALP_HAS_F16C
namespace halp::test {
namespace {

using Half = LowFloat<5, 10>;
using Pairs = std::vector<std::pair<Half, Half>>;

void expect_right_in_every_state(const Pairs& pairs) {
  std::vector<std::array<std::uint16_t, 4>> expected;
  for (const auto& [a, b] : pairs) {
    const auto code = [](double x) { return static_cast<std::uint16_t>(encode(x, formats::fp16)); };
    const double x = a.value();
    const double y = b.value();
    expected.push_back({code(add(x, y, formats::fp16)), code(subtract(x, y, formats::fp16)),
                        code(multiply(x, y, formats::fp16)), code(divide(x, y, formats::fp16))});
  }
  for (const bool flush : {false, true}) {
    for (const int mode : {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO}) {
      std::fesetround(mode);
      if (flush) set_float_controls(float_controls() | flush_bits);
      std::size_t i = 0;
      for (; i < pairs.size(); ++i) {
        const auto [a, b] = pairs[i];
        const std::array actual{(a + b).code(), (a - b).code(), (a * b).code(), (a / b).code()};
        if (actual != expected[i]) break;
      }
      std::fesetenv(FE_DFL_ENV);
      ASSERT_EQ(i, pairs.size()) << pairs[i].first << " and " << pairs[i].second << " in " << mode;
    }
  }
}

TEST(LowFloatF16c, EveryCodeWithSpecialAndRandomOthers) {
  Pairs pairs;
  for (std::uint32_t code = 0; code < 1 << 16; ++code) {
    const auto meet = [&](std::uint32_t other) {
      pairs.emplace_back(Half::from_code(code), Half::from_code(other));
    };
    for (const std::uint32_t other : {0U, 0x8000U, 1U, 0x7BFFU, 0xFC00U, 0x7C01U, code})
      meet(other);
    for (std::uint32_t i = 0; i < 8; ++i) meet(RandomStream(code).bits(i) >> 16);
  }
  expect_right_in_every_state(pairs);
}

// That covers every quotient, at the least distance of exponents that makes a float's sum inexact.
TEST(LowFloatF16c, EveryPairOfMantissas) {
  Pairs pairs;
  for (std::uint32_t i = 0; i < 1 << 20; ++i) {
    pairs.emplace_back(Half::from_code(20 << 10 | i >> 10), Half::from_code(7 << 10 | (i & 1023)));
  }
  expect_right_in_every_state(pairs);
}

}  // namespace
}  // namespace halp::test
#endif
