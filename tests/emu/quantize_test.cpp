// Rounding under scales: worked cases, and the array kernels against the scalar definitions.
// tests/python compares the libraries' rules with the libraries.
#include <gmock/gmock.h>

#include "halp/emu/block_array.hpp"
#include "halp/emu/simd.hpp"
#include "quantize_cases.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

/// As threads would, but in the least likely order.
void backwards_in_thirds(std::size_t count, std::size_t /*cycles*/, const Tasks& tasks) {
  for (std::size_t i = 3; i-- > 0;) tasks(count * i / 3, count * (i + 1) / 3);
}

template <class T>
void check_quantizer(std::uint64_t seed) {
  const QuantizeCase<T> own(seed);
  const QuantizeResults<T> expected = own.expected();
  for_each_simd_target([&] {
    QuantizeResults<T> found{own.in, std::vector<double>(expected.scales.size()), {}};
    QuantizeCall call = own.call;
    call.in = seed % 2 == 0 ? own.in.data() : found.out.data();
    call.out = found.out.data();
    call.given = own.given.empty() ? nullptr : own.given.data();
    call.scales = own.apart ? found.scales.data() : nullptr;
    call.tally = &found.tally;
    quantize(call, seed % 3 == 0 ? ShareOut() : backwards_in_thirds);
    ASSERT_TRUE(own.matches(expected, found)) << ", seed " << seed << ", " << simd_target();
  });
}

TEST(ArrayEqualsScalar, TilesUnderAnyScale) {
  for (std::uint64_t seed = 0; seed < 1200 && !HasFailure(); ++seed) {
    check_quantizer<float>(seed);
    check_quantizer<double>(seed);
  }
}

TEST(Scales, AGivenScaleRoundsItsQuotientOnce) {
  // As doubles, 0.03 is less than 1.5 times 0.02, and 0.05 more than 2.5 times. Dividing hides
  // both.
  ASSERT_TRUE(0.03 / 0.02 == 1.5 && std::fma(1.5, 0.02, -0.03) > 0);
  ASSERT_TRUE(0.05 / 0.02 == 2.5 && std::fma(2.5, 0.02, -0.05) < 0);
  std::vector<double> values{0.03, 0.05, -3};
  const double scale = 0.02;
  quantize({.quantizer = make_quantizer(formats::integer(8), Rounding::near, ScaleRule::given),
            .layout = {1, 1, 1, 3, 1, 3},
            .in = values.data(),
            .out = values.data(),
            .wide = true,
            .given = &scale});
  EXPECT_THAT(values, testing::ElementsAre(scale, 3 * scale, -128 * scale));
}

TEST(Scales, AmaxBecomesTheLargestValueInEveryMode) {
  Engine engine(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const Quantizer quantizer =
        make_quantizer(formats::e4m3fn, deterministic_modes.at(engine() % 6), ScaleRule::amax);
    const double amax = static_cast<double>(engine()) * 0x1p-60;
    ASSERT_EQ(element_in_block(amax, tile_scale(quantizer, amax, 1), quantizer.format,
                               quantizer.rounding),
              448);
  }
}

TEST(Scales, TheMxRulesPartWhereTheyShould) {
  // e4m3fn ends at 448 = 1.75·256, and 496 is the first number that its precision rounds to 512.
  const auto scales = [](double amax) {
    std::vector<double> found;
    for (const BlockScale rule :
         {BlockScale::floor, BlockScale::ceil, BlockScale::up, BlockScale::even}) {
      found.push_back(block_scale(amax, formats::e4m3fn.in_blocks(32, rule), 1).value);
    }
    return found;
  };
  using testing::ElementsAre;
  EXPECT_THAT(scales(256), ElementsAre(1, 1, 1, 1));
  EXPECT_THAT(scales(std::nextafter(256.0, 512)), ElementsAre(1, 2, 1, 1));
  EXPECT_THAT(scales(std::nextafter(448.0, 512)), ElementsAre(1, 2, 2, 1));
  EXPECT_THAT(scales(std::nextafter(496.0, 0)), ElementsAre(1, 2, 2, 1));
  EXPECT_THAT(scales(496), ElementsAre(1, 2, 2, 2));
}

TEST(Scales, TheRoundedLogarithmIsThatOfTheLibrary) {
  for (int exponent = -149; exponent <= 127; ++exponent) {
    const auto power = std::bit_cast<std::int32_t>(std::ldexp(1.0F, exponent));
    for (std::int32_t bits = std::max(power - 200, 1); bits <= power + 200; ++bits) {
      const auto x = std::bit_cast<float>(bits);
      const auto log = static_cast<float>(std::log2(static_cast<double>(x)));
      const detail::Log2 found = detail::rounded_log2(x);
      ASSERT_TRUE(found.floor == std::floor(log) && found.ceil == std::ceil(log)) << x;
    }
  }
}

TEST(Blocks, Nvfp4InFloatsRoundsOnceBesideItsTies) {
  Engine engine(2);
  std::vector<float> in(1 << 14);
  in[0] = 1000.1F;
  const double factor = tensor_factor(in[0], formats::nvfp4);
  const auto beside = [&](double x) {
    return std::bit_cast<float>(std::bit_cast<int>(static_cast<float>(x)) + between(engine, -2, 2));
  };
  std::vector<float> expected(in.size());
  for (std::size_t first = 0; first < in.size(); first += 16) {
    // A scale between two of e4m3, and in half of the blocks on their tie.
    if (first > 0)
      in[first] = beside(6 * factor * (between(engine, 32, 63) + (first & 16 ? 0.3 : 0)));
    const SharedScale scale = block_scale(in[first], formats::nvfp4, factor);
    in[first + 1 + engine() % 15] =
        beside(scale.value * one_of(engine, {0.25, -0.75, 1.25, 2.5, -5.0}));
    for (std::size_t i = first; i < first + 16; ++i) {
      expected[i] = static_cast<float>(round_in_block(in[i], scale, formats::nvfp4));
    }
  }
  for_each_simd_target([&] {
    std::vector<float> out(in.size());
    round(in, out, formats::nvfp4);
    EXPECT_TRUE(std::ranges::equal(out, expected, same)) << simd_target();
  });
}

template <class T>
void check_transform(Engine& engine) {
  Hadamard hadamard{std::size_t{1} << between(engine, 1, 8)};
  for (bool& negative : hadamard.negative) negative = engine() % 2 == 0;
  const std::size_t n = hadamard.size;
  const BlockLayout layout{2, 2 * n, one_of<std::size_t>(engine, {1, 1, 5, 70})};
  std::vector<T> in(layout.size());
  for (T& x : in) x = static_cast<T>(static_cast<double>(engine()) * 0x1p-63 - 1);
  std::vector<T> expected(in.size());
  for (std::size_t e = 0; e<in.size(); e += n> 16 ? 37 : 1) {
    const std::size_t k = e / layout.inner % n;
    const auto run = [&](std::size_t i) { return in[e + (i - k) * layout.inner]; };
    expected[e] = hadamard.element<T>(k, run);
    long double exact =
        0;  // Sylvester's entry is -1 where row and column share an odd number of bits.
    for (std::size_t i = 0; i < n; ++i) {
      exact += (std::popcount(i & k) % 2 != 0) != hadamard.negative.at(i) ? -run(i) : run(i);
    }
    // Each of the n terms is below 1/√n, and meets at most ten roundings.
    ASSERT_NEAR(expected[e], static_cast<double>(exact / std::sqrt(static_cast<long double>(n))),
                5 * std::sqrt(n) * std::numeric_limits<T>::epsilon());
  }
  for_each_simd_target([&] {
    std::vector<T> out(in.size());
    transform({hadamard, layout, in.data(), out.data(), sizeof(T) == 8}, backwards_in_thirds);
    for (std::size_t e = 0; e<in.size(); e += n> 16 ? 37 : 1) ASSERT_EQ(out[e], expected[e]) << n;
  });
}

TEST(ArrayEqualsScalar, HadamardAlongAnyAxis) {
  Engine engine(3);
  for (int trial = 0; trial < 40 && !HasFailure(); ++trial) {
    check_transform<float>(engine);
    check_transform<double>(engine);
  }
}

TEST(Scales, WhatCannotBeDoneIsRefused) {
  using testing::HasSubstr;
  const auto making = [](const char* name, ScaleRule rule) {
    return complaint([&] { make_quantizer(parse_format(name), Rounding::near, rule); });
  };
  EXPECT_THAT(making("mxfp4", ScaleRule::amax), HasSubstr("chooses its own scales"));
  EXPECT_THAT(making("e8m0", ScaleRule::amax), HasSubstr("needs a sign"));
  EXPECT_THAT(making("bf16", ScaleRule::te), HasSubstr("Use 'amax'"));
  EXPECT_THAT(making("e4m3fn:dialect=te", ScaleRule::none), HasSubstr("is for block formats"));
  EXPECT_THAT(making("mxfp4:dialect=te", ScaleRule::none), HasSubstr("needs scale=up"));
  EXPECT_THAT(complaint([] { quantize({.layout = {1, 1, 2, 2, 0, 1}}); }), HasSubstr("do not fit"));
  EXPECT_THAT(complaint([] { transform({{16}, {1, 24, 1}}); }), HasSubstr("not 16 of 24"));
}

}  // namespace
}  // namespace halp::test
