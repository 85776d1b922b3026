// Block formats, fixed point, flushing and the few-bit modes. tests/experiments/test_gfloat.py
// holds the definitions to gfloat and to exact fractions.
#include <gtest/gtest.h>

#include <string>

#include "halp/emu/block_array.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/simd.hpp"
#include "oracle.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

Rounding random_few_bit(Engine& engine) {
  return few_bit(static_cast<StochasticVariant>(engine() % 3),
                 one_of(engine, {1, 2, between(engine, 1, max_random_bits), max_random_bits}));
}

std::vector<Rounding> some_modes(Engine& engine) {
  std::vector<Rounding> modes(all_modes.begin(), all_modes.end());
  for (int i = 0; i < 3; ++i) modes.push_back(random_few_bit(engine));
  return modes;
}

/// The place in a gap at which `random` turns the result, for some variant.
double threshold(Rounding mode, std::uint32_t random, bool halfway) {
  const int bits = is_few_bit(mode) ? random_bit_count(mode) : 31;
  return 1 - std::ldexp((random >> (32 - bits)) + (halfway && is_few_bit(mode) ? 0.5 : 0), -bits);
}

template <class T>
testing::AssertionResult all_same(const std::vector<T>& in, const std::vector<T>& actual,
                                  const std::vector<T>& expected) {
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (std::bit_cast<Bits<T>>(actual[i]) == std::bit_cast<Bits<T>>(expected[i])) continue;
    return testing::AssertionFailure()
           << "on " << simd_target() << ", element " << i << " is " << in[i] << " and gives "
           << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

#define EXPECT_COMPLAINT(statement, text) \
  EXPECT_PRED_FORMAT2(testing::IsSubstring, text, complaint([&] { statement; }))

/// P3109's three conditions, from where the oracle has placed an exact result.
double few_bit_value(const oracle::Placed& placed, Rounding mode, std::uint32_t random) {
  const int n = random_bit_count(mode);
  const std::int64_t r = random >> (32 - n);
  // A half below the last of the 31 bits stands for all that follow them.
  const double f = (placed.covered + (placed.more ? 0.5 : 0)) * 0x1p-31;
  const auto whole = [](double x) { return static_cast<std::int64_t>(x); };
  const std::array outward{whole(std::ldexp(f, n)) + r >= 1LL << n,
                           whole(std::ldexp(f, n + 1)) + 2 * r + 1 >= 2LL << n,
                           whole(std::nearbyint(std::ldexp(f, n))) + r >= 1LL << n};
  const bool rises = outward.at(static_cast<std::size_t>(stochastic_variant(mode)));
  return placed.value(Rounding::stoc, rises ? ~0U : 0U);
}

TEST(FewBits, ConversionAndArithmeticFollowTheDefinition) {
  Engine engine(1);
  for (int trial = 0; trial < 400; ++trial) {
    const Format format = trial % 4 == 0 ? formats::fp64 : random_format(engine);
    for (const Gap& gap : gaps(format, engine, 4)) {
      const Rounding mode = random_few_bit(engine);
      const auto random = static_cast<std::uint32_t>(engine());
      const double part = threshold(mode, random, engine() % 2 == 0) * gap.width;
      SCOPED_TRACE(format_name(format) + " " + rounding_name(mode));
      // Sums on, and as little as can be beside, the threshold: far below the last bit of fp64.
      for (const double nudge : {1 - 0x1p-53, 1.0, 1 + 0x1p-52}) {
        const double x = -(gap.low + part) * nudge;
        ASSERT_PRED2(same, round(x, format, mode, random),
                     few_bit_value(oracle::convert(x, format), mode, random));
        ASSERT_PRED2(same, fma(part, nudge, gap.low, format, mode, random),
                     few_bit_value(oracle::fma(part, nudge, gap.low, format), mode, random));
        ASSERT_PRED2(same, divide(x, 3, format, mode, random),
                     few_bit_value(oracle::divide(x, 3, format), mode, random));
      }
    }
  }
}

TEST(FewBits, OnlyVariantCIsUnbiasedOverEvenlySpacedValues) {
  // Every draw of 2 bits, for every sixteenth of a gap: an unbiased rule rises 4·(0 + … + 15)/16
  // times.
  const auto rises = [](StochasticVariant variant) {
    double count = 0;
    for (std::uint32_t draw = 0; draw < 4; ++draw) {
      for (int part = 0; part < 16; ++part) {
        count += round(part / 16.0, formats::integer(8), few_bit(variant, 2), draw << 30);
      }
    }
    return count;
  };
  EXPECT_EQ(rises(StochasticVariant::a), 24);
  EXPECT_EQ(rises(StochasticVariant::b), 32);
  EXPECT_EQ(rises(StochasticVariant::c), 30);
}

TEST(Integers, RoundAsTheCLibraryDoesAndClamp) {
  Engine engine(2);
  for (int bits = 2; bits <= 32; ++bits) {
    const Format format = formats::integer(bits);
    const double half_range = std::ldexp(1, bits - 1);
    std::vector<double> inputs = probes<double>(format, engine, 16);
    std::erase_if(inputs, [](double x) { return std::isnan(x); });
    for (const double x : inputs) {
      for (const auto& [mode, whole] : {std::pair(Rounding::near, std::nearbyint(x)),
                                        {Rounding::away, std::round(x)},
                                        {Rounding::zero, std::trunc(x)},
                                        {Rounding::up, std::ceil(x)},
                                        {Rounding::down, std::floor(x)}}) {
        const auto expected =
            static_cast<std::int64_t>(std::clamp(whole, -half_range, half_range - 1));
        ASSERT_PRED2(same, round(x, format, mode), static_cast<double>(expected)) << x;
        ASSERT_EQ(encode(x, format, mode), static_cast<std::uint64_t>(expected) % (1ULL << bits));
      }
    }
  }
  EXPECT_TRUE(std::isnan(round(not_a_number, formats::integer(8))));
  EXPECT_THROW(encode(not_a_number, formats::integer(8)), std::domain_error);
  EXPECT_EQ(round(0.3, parse_format("int8:frac=4")), 0.3125);
}

TEST(Flushing, DropsWhatWouldRoundToASubnormal) {
  const Format flush = parse_format("fp16:ftz");
  EXPECT_EQ(round(0x1.8p-15, flush), 0);
  EXPECT_EQ(round(0x1.8p-15, flush, Rounding::up), 0);
  EXPECT_EQ(round(0x1.8p-15, parse_format("fp16:nosub")), 0x1p-14);
  EXPECT_EQ(round(0x1p-14 - 0x1p-25, flush), 0x1p-14);
  EXPECT_PRED2(same, round(-0x1p-14 + 0x1p-24, flush), -0.0);
  EXPECT_EQ(decode(1, flush), 0);
}

template <class T>
void check_scalar_format(const Format& format, Rounding mode, Engine& engine) {
  const RandomBits random{RandomStream(engine()), (1ULL << 32) - engine() % 300};
  const auto draw = [&random](std::size_t i) { return random.stream->bits(random.first + i); };
  std::vector<T> in;
  for (const Gap& gap : gaps(format, engine, 4)) {
    for (int i = 0; i < 6; ++i) {
      const auto x = static_cast<T>(gap.low + threshold(mode, draw(in.size()), i % 2) * gap.width);
      in.push_back(i < 2 ? x : -std::nextafter(x, i < 4 ? T{0} : 2 * x));
    }
  }
  for (const T x : probes<T>(format, engine, 4)) in.push_back(x);
  std::vector<T> expected(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) {
    expected[i] = static_cast<T>(round(in[i], format, mode, draw(i)));
  }
  for_each_simd_target([&] {
    std::vector<T> out = in;
    round(out, out, format, mode, random);
    EXPECT_TRUE(all_same(in, out, expected)) << format_name(format) << " " << rounding_name(mode);
  });
}

TEST(ArrayEqualsScalar, IntegersFlushingAndFewBits) {
  Engine engine(3);
  const auto check = [&engine](const Format& format, Rounding mode) {
    check_scalar_format<float>(format, mode, engine);
    check_scalar_format<double>(format, mode, engine);
  };
  for (int bits = 2; bits <= 32; ++bits) {
    const int fraction_bits = one_of(engine, {0, 0, between(engine, -140, 140)});
    for (const Rounding mode : some_modes(engine))
      check(formats::integer(bits, fraction_bits), mode);
  }
  for (const NamedFormat& row : named_formats()) check(row.format, random_few_bit(engine));
  for (const char* name : {"fp16:ftz", "e4m3fn:ftz", "e5m2:ftz:sat", "e3m2fn:ftz", "e5m22:ftz"}) {
    for (const Rounding mode : {Rounding::near, Rounding::stoc}) check(parse_format(name), mode);
  }
  for (int trial = 0; trial < 400 && !HasFailure(); ++trial) {
    Format format = random_format(engine);
    check(format, random_few_bit(engine));
    format.subnormals = Subnormals::flush;
    if (format.valid()) check(format, some_modes(engine).at(engine() % 10));
  }
}

TEST(Blocks, KnownValues) {
  const auto rounded = [](const char* name, std::vector<double> values) {
    round(values, values, parse_format(name));
    return values;
  };
  using Values = std::vector<double>;
  EXPECT_EQ(rounded("mxfp8_e4m3", {957, 960}), (Values{896, 896}));
  EXPECT_EQ(rounded("mxfp8_e4m3:scale=up", {957, 960}), (Values{960, 960}));
  // log2 of the greatest double below 2^20 is 20.
  EXPECT_EQ(rounded("mxfp4", {std::nextafter(0x1p20, 0), 0x1p16}), (Values{0x6p17, 0x1p16}));
  EXPECT_EQ(rounded("mxint8", {-1.999, 1.999}), (Values{-2, 127 / 64.0}));
  EXPECT_EQ(rounded("mxfp4:block=2", {6, 0.2, 0.2}), (Values{6, 0, 0.1875}));
  EXPECT_EQ(rounded("mxfp4", {1e300, 1}), (Values{0x6p127, 0}));
  EXPECT_EQ(rounded("mxfp4", {0x1p-128, 0x1p-130}), (Values{0x1p-128, 0}));
  EXPECT_EQ(rounded("nvfp4:block=2", {2688, 700, 6, 1.2, 1e-3}), (Values{2688, 672, 6, 1, 0}));
}

TEST(Blocks, AnInfinityOrANanSpoilsItsOwnBlockAndNoOther) {
  for (const char* name : {"mxfp4:block=2", "mxfp8_e5m2:block=2", "nvfp4:block=2"}) {
    for (const double bad : {infinity, not_a_number}) {
      std::vector<double> values{1, bad, 5.25, 0, -0.0, 0};
      std::vector<double> clean{0, 0, 5.25, 0, -0.0, 0};
      round(values, values, parse_format(name));
      round(clean, clean, parse_format(name));
      EXPECT_TRUE(std::isnan(values[0]) && std::isnan(values[1])) << name;
      EXPECT_EQ(values[2], clean[2]) << name;
      EXPECT_PRED2(same, values[4], -0.0) << name;
    }
  }
}

/// The three steps of block.hpp, in loops of their own.
template <class T>
std::vector<T> round_by_definition(const std::vector<T>& in, const BlockLayout& layout,
                                   const Format& format, Rounding mode, const RandomBits& random) {
  double top = 0;
  for (const T x : in) top = std::isfinite(x) ? greater_magnitude(top, x) : top;
  const auto size = static_cast<std::size_t>(format.blocks.size);
  std::vector<T> out(in.size());
  for (std::size_t first = 0; first < in.size(); ++first) {
    const std::size_t place = first / layout.inner % layout.length;
    if (place % size != 0) continue;
    const std::size_t end = first + std::min(size, layout.length - place) * layout.inner;
    double largest = 0;
    for (auto i = first; i < end; i += layout.inner) largest = greater_magnitude(largest, in[i]);
    const SharedScale scale = block_scale(largest, format, tensor_factor(top, format));
    for (auto i = first; i < end; i += layout.inner) {
      out[i] = static_cast<T>(
          round_in_block(in[i], scale, format, mode, random.stream->bits(random.first + i)));
    }
  }
  return out;
}

Format random_block_format(Engine& engine) {
  if (engine() % 3 == 0) return named_block_formats()[engine() % 7].format;
  for (;;) {
    const Format element =
        one_of(engine, {random_format(engine), formats::integer(between(engine, 2, 32)),
                        Format::make(between(engine, 2, 5), between(engine, 0, 3),
                                     {.subnormals = static_cast<Subnormals>(engine() % 3)}),
                        formats::e2m1fn, formats::bf16});
    Format format =
        element.in_blocks(one_of(engine, {1, 3, 16, 32, between(engine, 2, 70), 1500}),
                          one_of(engine, {BlockScale::floor, BlockScale::up, BlockScale::e4m3,
                                          BlockScale::ceil, BlockScale::even}));
    if (engine() % 4 == 0) format.blocks.dialect = one_of(engine, {Dialect::torchao, Dialect::te});
    if (format.valid()) return format;
  }
}

/// Short numbers, which make ties, and their neighbours, around one magnitude or another. If
/// `wild`, some are zero, far smaller, or not finite.
template <class T>
std::vector<T> block_values(std::size_t size, bool wild, Engine& engine) {
  const int reach = std::numeric_limits<T>::max_exponent;
  const int centre = wild ? one_of(engine, {0, 120, -125, between(engine, -reach - 20, reach)})
                          : between(engine, -60, 60);
  const int spread = one_of(engine, {1, 8, 30});
  std::vector<T> values(size);
  for (T& x : values) {
    x = std::ldexp(static_cast<T>(between(engine, -64, 64)) / 64,
                   centre - between(engine, 0, spread));
    if (engine() % 2 == 0) x = std::nextafter(x, x * static_cast<T>(between(engine, 0, 2)));
    if (engine() % 4 == 0) x *= static_cast<T>(static_cast<double>(engine()) * 0x1p-64);
    if (wild && engine() % 64 == 0)
      x = std::bit_cast<T>(static_cast<Bits<T>>(engine() >> engine() % 64));
  }
  if (!wild) return values;
  std::fill_n(values.begin(), engine() % (size / 2 + 1), T{-0.0});
  values[engine() % size] =
      static_cast<T>(one_of(engine, {1.0, 0.0, 0.0, -infinity, not_a_number}));
  return values;
}

BlockLayout random_layout(Engine& engine) {
  const auto upto = [&engine](int most) {
    return static_cast<std::size_t>(between(engine, 1, most));
  };
  return one_of(
      engine, {BlockLayout{upto(40), upto(70), 1}, BlockLayout{upto(2), upto(2500), 1},
               BlockLayout{upto(3), upto(50), upto(40)}, BlockLayout{1, upto(4), 1000 + upto(60)}});
}

template <class T>
void check_block_format(const Format& format, Engine& engine) {
  const BlockLayout layout = random_layout(engine);
  const Rounding mode = some_modes(engine).at(engine() % 10);
  const RandomBits random{RandomStream(engine()), (1ULL << 32) - engine() % 3000};
  const std::vector<T> in = block_values<T>(layout.size(), engine() % 2 == 0, engine);
  const std::vector<T> expected = round_by_definition(in, layout, format, mode, random);
  SCOPED_TRACE(format_name(format) + " " + rounding_name(mode));
  for_each_simd_target([&] {
    std::vector<T> out = in;
    round(out, out, layout, format, mode, random);
    EXPECT_TRUE(all_same(in, out, expected));
  });
  if (!format.fits_in<T>()) return;
  std::vector<std::uint64_t> codes(in.size());
  std::vector<std::uint8_t> scales(layout.block_count(format));
  const double factor =
      encode_blocks<T, std::uint64_t>(in, codes, scales, layout, format, mode, random);
  std::vector<T> decoded(in.size());
  decode_blocks<T, std::uint64_t>(codes, scales, factor, decoded, layout, format);
  EXPECT_TRUE(all_same(in, decoded, expected)) << "by way of codes";
}

TEST(ArrayEqualsScalar, BlocksAlongAnyAxis) {
  Engine engine(4);
  for (int trial = 0; trial < 700 && !HasFailure(); ++trial) {
    const Format format = random_block_format(engine);
    check_block_format<float>(format, engine);
    check_block_format<double>(format, engine);
  }
}

TEST(Blocks, Nvfp4DividesOnceBesideTheThresholdsOfItsDraws) {
  const RandomBits random{RandomStream(5)};
  std::vector<double> in(4096, 1000.1);
  const double scale =
      block_scale(in[0], formats::nvfp4, tensor_factor(in[0], formats::nvfp4)).value;
  std::size_t traps = 0;
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (i % 16 == 0) continue;
    const double turn = 2 + threshold(Rounding::stoc, random.stream->bits(i), false);
    in[i] = turn * scale;
    traps += in[i] / scale == turn && std::fma(turn, scale, -in[i]) > 0 ? 1 : 0;
  }
  ASSERT_GT(traps, 100U);  // Inputs whose quotient, as a double, is on the wrong side.
  for_each_simd_target([&] {
    std::vector<double> out(in.size());
    round(in, out, formats::nvfp4, Rounding::stoc, random);
    for (std::size_t i = 0; i < in.size(); ++i) {
      const double turn = 2 + threshold(Rounding::stoc, random.stream->bits(i), false);
      const double element = std::fma(turn, scale, -in[i]) > 0 ? 2 : 3;
      ASSERT_EQ(out[i], (i % 16 == 0 ? 6 : element) * scale) << i;
    }
  });
}

TEST(Blocks, CodesAreThoseOfTheSpecification) {
  const std::vector<float> in{6, -0.5F, 48, 8, 0, 0};
  std::vector<std::uint8_t> codes(6);
  std::vector<std::uint8_t> scales(3);
  const auto encode_as = [&](const char* name, const BlockLayout& layout) {
    return encode_blocks<float, std::uint8_t>(in, codes, scales, layout, parse_format(name));
  };
  using Codes = std::vector<std::uint8_t>;
  EXPECT_EQ(encode_as("mxfp4:block=2", {1, 6, 1}), 1);
  EXPECT_EQ(codes, (Codes{7, 9, 7, 2, 0, 0}));
  EXPECT_EQ(scales, (Codes{127, 130, 0}));
  encode_as("mxint8", {1, 2, 3});
  EXPECT_EQ(codes, (Codes{48, 0xC0, 96, 64, 0, 0}));
  EXPECT_EQ(scales, (Codes{130, 126, 132}));
  EXPECT_EQ(encode_as("nvfp4:block=2", {1, 6, 1}), 48.0F / 2688);
  EXPECT_EQ(scales, (Codes{0x66, 0x7E, 0}));

  EXPECT_COMPLAINT(encode_as("mxfp4", {1, 6, 1}), "1 blocks, but the array of scales has 3");
  EXPECT_COMPLAINT(encode_as("mxfp4", {2, 6, 1}), "does not fill the layout [2, 6, 1]");
  EXPECT_COMPLAINT(encode_as("e4m3", {1, 6, 1}), "e4m3 has no blocks");
  EXPECT_COMPLAINT(encode<std::uint8_t>(in, codes, formats::mxfp4), "use encode_blocks");
}

TEST(Blocks, WhatWasRoundedHasTheStructureOfItsFormat) {
  Engine engine(6);
  for (int trial = 0; trial < 300; ++trial) {
    const Format format = random_block_format(engine);
    const Rounding mode = some_modes(engine).at(engine() % 10);
    const BlockLayout layout{2, 1 + engine() % 40, 1 + engine() % 3};
    std::vector<double> values = block_values<double>(layout.size(), false, engine);
    round(values, values, layout, format, mode, {RandomStream(engine())});
    if (format.fits_in<float>()) {
      for (double& x : values) x = static_cast<float>(x);
    }
    ASSERT_FALSE(find_foreign_block(values, layout, format))
        << format_name(format) << " " << rounding_name(mode);
  }
}

TEST(Blocks, ValuesThatShareNoScaleAreForeign) {
  const auto foreign = [](const char* name, const std::vector<double>& values, std::size_t inner) {
    return find_foreign_block(values, {1, values.size() / inner, inner}, parse_format(name));
  };
  EXPECT_EQ(foreign("mxfp4:block=2", {6, 0.5, 96, 8}, 1), std::nullopt);
  EXPECT_EQ(foreign("mxfp4:block=2", {6, 0.5, 96, 8}, 2), 0U);
  EXPECT_EQ(foreign("mxfp4:block=2", {6, 0.5, 96, 4}, 1), 1U);
  EXPECT_EQ(foreign("mxfp4:block=2", {6, 0.5, 1, not_a_number}, 1), 1U);
  EXPECT_EQ(foreign("nvfp4:block=2", {2688, 672, 6.75, 1.125}, 1), std::nullopt);
  EXPECT_EQ(foreign("nvfp4:block=2", {2688, 672, 6.375, 1.0625}, 1), 1U);  // 17/16 is no scale.
}

TEST(Names, EveryFormatHasASpecThatReadsBack) {
  Engine engine(7);
  for (const NamedFormat& row : named_block_formats()) {
    EXPECT_EQ(parse_format(row.name), row.format);
    EXPECT_EQ(format_name(row.format), row.name);
  }
  for (int trial = 0; trial < 1000; ++trial) {
    const Format blocked = random_block_format(engine);
    for (const Format& format :
         {random_format(engine), blocked, blocked.element(),
          formats::integer(between(engine, 2, 32), between(engine, -99, 99))}) {
      ASSERT_EQ(parse_format(format_spec(format)), format) << format_spec(format);
    }
  }
  for (const char* spec : {"e4m3:bias=8:ftz:sat", "mxfp4:scale=up:block=16", "int4:block=8",
                           "nvfp4:block=32", "nvfp4:dialect=te", "mxfp4:scale=even:dialect=torchao",
                           "e4m3fn:bias=-3", "fp16:nosub", "int8:frac=6"}) {
    EXPECT_EQ(format_spec(parse_format(spec)), spec);
  }
  EXPECT_EQ(parse_format("E4M3FN:BLOCK=32"), formats::mxfp8_e4m3);
}

TEST(Names, ABadModifierIsExplained) {
  EXPECT_COMPLAINT(parse_format("fp16:fzt"), "did you mean 'ftz'?");
  EXPECT_COMPLAINT(parse_format("fp16:"), "unknown format modifier ''");
  EXPECT_COMPLAINT(parse_format("fp16:bias"), "takes a whole number");
  EXPECT_COMPLAINT(parse_format("fp16:bias=1.5"), "not '1.5'");
  EXPECT_COMPLAINT(parse_format("fp16:bias=2000"), "fit in a double");
  EXPECT_COMPLAINT(parse_format("fp16:sat=0"), "takes no value");
  EXPECT_COMPLAINT(parse_format("fp16:frac=3"), "is for intB");
  EXPECT_COMPLAINT(parse_format("int8:bias=3"), ":frac=N");
  EXPECT_COMPLAINT(parse_format("int33"), "2 to 32 bits");
  EXPECT_COMPLAINT(parse_format("mxfp4:block=0"), "1 to 65536 elements");
  EXPECT_COMPLAINT(parse_format("e8m0:block=32"), "signed");
  EXPECT_COMPLAINT(parse_format("mxfp4:scale=rceil"), "floor, up, e4m3, ceil, even");
}

TEST(Names, FewBitModes) {
  Engine engine(8);
  for (int trial = 0; trial < 20; ++trial) {
    for (const Rounding mode : some_modes(engine)) {
      EXPECT_EQ(parse_rounding(rounding_name(mode)), mode);
      EXPECT_EQ(is_stochastic(mode), rounding_name(mode).starts_with("stoc"));
    }
  }
  EXPECT_EQ(parse_rounding("STOC-B4"), few_bit(StochasticVariant::b, 4));
  for (const char* name : {"stoc-", "stoc-d4", "stoc-a0", "stoc-a24", "stoc-a4x"}) {
    EXPECT_COMPLAINT(parse_rounding(name), "1 to 23 random bits");
  }
}

}  // namespace
}  // namespace halp::test
