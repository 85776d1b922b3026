// No result depends on the caller's rounding mode or flush-to-zero switches.
#include <gtest/gtest.h>

#include <sstream>

#include "emu/caller_state.hpp"
#include "emu/support.hpp"
#include "halp/emu/accumulate.hpp"
#include "halp/emu/block_array.hpp"
#include "halp/emu/low_float_fmt.hpp"

namespace halp::test {
namespace {

TEST(FloatEnvironment, KnownValuesUnderUpwardRoundingAndFlushing) {
  std::vector<float> near_one(64, 1.01F);
  std::vector<float> tiny(64, 0x1p-130F);
  std::fesetround(FE_UPWARD);
  set_float_controls(float_controls() | flush_bits);
  round(near_one, near_one, formats::e4m3fn);
  round(tiny, tiny, formats::bf16);
  std::fesetenv(FE_DFL_ENV);
  EXPECT_EQ(near_one, std::vector(64, 1.0F));
  EXPECT_EQ(tiny, std::vector(64, 0x1p-130F));
}

TEST(FloatEnvironment, AGuardUndoesWhatIsChangedWithinIt) {
  {
    const DefaultFloatEnvironment environment;
    std::fesetround(FE_UPWARD);
  }
  EXPECT_EQ(std::fegetround(), FE_TONEAREST);
}

template <class T>
void check_rounding(const Format& format) {
  SCOPED_TRACE(format_spec(format));
  Engine engine(1);
  std::vector<T> in = probes<T>(format, engine, 4);
  std::erase_if(in, [](T x) { return std::isnan(x); });
  const RandomBits random{RandomStream(2)};
  expect_same_in_every_state([&](Results& results) {
    results.add(std::vector{format.max(), format.lowest(), format.min_positive(),
                            format.bits_per_value(), largest_finite(in)});
    std::vector<T> out(in.size());
    std::vector<double> decoded(in.size());
    std::vector<std::uint64_t> codes(in.size());
    for (const Rounding mode : all_modes) {
      round(in, out, format, mode, random);
      results.add(out);
      if (format.blocks) {
        const BlockLayout layout{1, in.size(), 1};
        std::vector<std::uint8_t> scales(layout.block_count(format));
        const double factor =
            encode_blocks<T, std::uint64_t>(in, codes, scales, layout, format, mode, random);
        decode_blocks<double, std::uint64_t>(codes, scales, factor, decoded, layout, format);
      } else {
        encode(in, std::span(codes), format, mode, random);
        decode(std::span<const std::uint64_t>(codes), std::span(decoded), format);
      }
      results.add(codes);
      results.add(decoded);
      for (const T x : in) results.add(round(x, format, mode, 12345));
    }
  });
}

TEST(FloatEnvironment, ScalarsArraysAndBlocks) {
  std::vector<Format> formats;
  for (const char* name : {"fp64", "fp32", "bf16", "e4m3fn", "e11m3", "bf16:ftz", "int8",
                           "int8:frac=1070", "mxfp4", "mxint8", "nvfp4", "e4m3:block=3:scale=up"}) {
    formats.push_back(parse_format(name));
  }
  Engine engine(3);
  for (int i = 0; i < 30; ++i) formats.push_back(random_format(engine));
  for (const Format& format : formats) {
    check_rounding<float>(format);
    check_rounding<double>(format);
  }
}

template <class X>
void check_low_float() {
  Engine engine(4);
  std::vector<X> values;
  for (const double x : probes<double>(X::format, engine, 4)) {
    if (std::isfinite(X(x).value())) values.emplace_back(x);
  }
  expect_same_in_every_state([&](Results& results) {
    X b = values.back();
    for (const X a : values) {
      for (const X y : {a + b, a - b, a * b, a / b, sqrt(a), fma(a, b, a), exp(a), log(a), rint(a),
                        floor(a), hypot(a, b), fmax(a, b), nextafter(a, b), ldexp(a, -3)}) {
        results.add(y.code());
      }
      results.add(std::vector{a == b, a<b, a <= b, (a <=> b)> 0, isnormal(a), bool(a)});
      results.add(static_cast<float>(a));
      results.add(static_cast<double>(a));
      std::ostringstream text;
      text << a << fmt::format(" {} {:.3e}", a, a);
      results.add(std::hash<std::string>()(text.str()));
      b = a;
    }
  });
}

TEST(FloatEnvironment, LowFloats) {
  check_low_float<LowFloat<5, 10>>();
  check_low_float<LowFloat<8, 7>>();
  check_low_float<LowFloat<11, 52>>();
}

TEST(FloatEnvironment, DotProductsOfSubnormalFloats) {
  const std::vector<float> a{0x1p-130F, -0x3p-132F, 0x1p-127F};
  const std::vector<float> b{0x1p20F, 0x1.8p10F, 0x1.02p5F};
  expect_same_in_every_state([&](Results& results) {
    for (const char* name : {"bf16", "fp32,unfused,chunk=2", "h100"}) {
      const auto plan = plan_accumulation(parse_accumulation(name), formats::bf16, formats::bf16);
      results.add(dot_product(
          plan, 3, [&](std::size_t p) { return a[p]; }, [&](std::size_t p) { return b[p]; }));
    }
  });
}

}  // namespace
}  // namespace halp::test
