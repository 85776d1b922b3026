// Stochastic rounding that is given no random bits.
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <set>
#include <thread>

#include "emu/caller_state.hpp"
#include "halp/emu/accumulate.hpp"
#include "halp/emu/block_array.hpp"
#include "halp/emu/low_float.hpp"

namespace halp::test {
namespace {

using Fp8 = LowFloat<4, 3>;
constexpr Rounding stoc = Rounding::stoc;
constexpr Format e4m3 = formats::e4m3;
constexpr double x = 1 + 0x1p-5;  // A quarter of the way from 1 to 1.125.

double by_array(const Format& format) {
  std::vector<double> values{x};
  round(values, values, format, stoc);
  return values[0];
}

double by_codes() {
  std::vector<std::uint8_t> codes(1);
  encode(std::vector{x}, std::span(codes), e4m3, stoc);
  return decode(codes[0], e4m3);
}

double by_block_codes() {
  std::vector<std::uint8_t> codes(1), scales(1);
  encode_blocks<double, std::uint8_t>(std::vector{x}, codes, scales, {1, 1, 1}, formats::mxfp8_e4m3,
                                      stoc);
  return decode(codes[0], formats::e4m3fn) * decode(scales[0], formats::e8m0);
}

double by_dot_product() {
  const auto plan = plan_accumulation({e4m3, stoc}, formats::fp16, formats::fp16);
  return dot_product(
      plan, 1, [](std::size_t) { return x; }, [](std::size_t) { return 1.0; });
}

TEST(FreshBits, EveryFunctionIsUnbiasedAndRepeatsAfterTheSameSeed) {
  const Fp8 one(1), step(0x1p-5);
  const std::vector<std::function<double()>> ways{
      [] { return round(x, e4m3, stoc); },
      [] { return round(x, e4m3, few_bit(StochasticVariant::c, 4)); },
      [] { return decode(encode(x, e4m3, stoc), e4m3); },
      [] { return add(1, 0x1p-5, e4m3, stoc); },
      [] { return subtract(1, -0x1p-5, e4m3, stoc); },
      [] { return multiply(x, 1, e4m3, stoc); },
      [] { return divide(x, 1, e4m3, stoc); },
      [] { return sqrt(x * x, e4m3, stoc); },
      [] { return round_in_block(x, 1, formats::mxfp8_e4m3, stoc); },
      [] { return Fp8(x, stoc).value(); },
      [] { return Fp8(LowFloat<5, 10>(x), stoc).value(); },
      [&] { return add(one, step, stoc).value(); },
      [&] { return fma(one, one, step, stoc).value(); },
      [] { return by_array(e4m3); },
      [] { return by_array(formats::mxfp8_e4m3); },
      by_codes,
      by_block_codes,
      by_dot_product};
  for (std::size_t way = 0; way < ways.size(); ++way) {
    const auto results = [&](std::uint64_t seed) {
      seed_rounding(seed);
      std::vector<double> values(4800);
      std::ranges::generate(values, ways[way]);
      return values;
    };
    // The count is binomial, with a standard deviation of √(4800·¼·¾) = 30. This allows five.
    EXPECT_NEAR(static_cast<double>(std::ranges::count(results(42), 1.125)), 1200, 150) << way;
    EXPECT_EQ(results(42), results(42)) << way;
    EXPECT_NE(results(42), results(43)) << way;
  }
}

std::uint64_t draw() {
  const RandomStream stream = fresh_stream();
  return std::uint64_t{stream.bits(0)} << 32 | stream.bits(1);
}

TEST(FreshBits, OtherCallsLeaveTheStreamAlone) {
  seed_rounding(1);
  const std::uint64_t first = draw();
  seed_rounding(1);
  std::vector<double> values{round(x, e4m3), round(x, e4m3, stoc, 7)};
  round(values, values, formats::mxfp4);
  round(values, values, e4m3, stoc, {RandomStream(3)});
  in_child(draw);
  EXPECT_EQ(draw(), first);
}

TEST(FreshBits, ThreadsAndChildrenHaveStreamsOfTheirOwn) {
  std::set<std::uint64_t> seen;
  for (int i = 0; i < 3; ++i) {
    std::thread([&] {
      seen.insert({in_child(draw), draw(), in_child(draw), in_child(draw), draw()});
      seen.insert(in_child([] { return in_child(draw); }));
    }).join();
  }
  EXPECT_EQ(seen.size(), 18U);
}

TEST(FreshBits, TheChildrenOfASeededThreadAreRepeatable) {
  const auto draws = [] {
    seed_rounding(5);
    return std::set{in_child(draw), in_child(draw), draw()};
  };
  EXPECT_EQ(draws().size(), 3U);
  EXPECT_EQ(draws(), draws());
}

}  // namespace
}  // namespace halp::test
