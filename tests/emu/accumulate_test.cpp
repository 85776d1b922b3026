// The scalar dot product against exact arithmetic and worked cases, and the names of accumulators.
#include "halp/emu/accumulate.hpp"

#include <gtest/gtest.h>

#include <string>

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "oracle.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Numbers = std::vector<double>;
using Use = TermBits::Use;

double dot(const AccumulationPlan& plan, const Numbers& a, const Numbers& b, double c = 0,
           const RandomStream& random = RandomStream(), std::uint64_t element = 0) {
  return dot_product(
      plan, a.size(), [&](std::size_t p) { return a[p]; }, [&](std::size_t p) { return b[p]; }, c,
      random, element);
}

AccumulationPlan plan_of(const char* text, const char* a = "fp16", const char* b = nullptr) {
  return plan_accumulation(parse_accumulation(text), parse_format(a), parse_format(b ? b : a));
}

template <class Call>
testing::AssertionResult refuses(const Call& call, const std::string& cause) {
  try {
    call();
  } catch (const InputError& error) {
    if (std::string(error.what()).find(cause) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "no '" << cause << "' in: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was refused for '" << cause << "'";
}

/// The same sum, with each rounding done on integers of any size.
double oracle_dot(const AccumulationPlan& plan, const Numbers& a, const Numbers& b, double c,
                  const RandomStream& random, std::uint64_t element) {
  const auto settle = [&](const oracle::Placed& exact, std::size_t term, Use use) {
    return exact.value(plan.rounding,
                       TermBits::of(random, term, use).word(TermBits::key(random, element)));
  };
  double sum = plan.chunk == 0 ? c : 0;
  for (std::size_t p = 0; p < a.size(); ++p) {
    const double product = settle(oracle::multiply(a[p], b[p], plan.format), p, Use::product);
    sum = settle(plan.fused ? oracle::fma(a[p], b[p], sum, plan.format)
                            : oracle::add(product, sum, plan.format),
                 p, Use::sum);
    if (plan.chunk != 0 && ((p + 1) % plan.chunk == 0 || p + 1 == a.size())) {
      c = settle(oracle::add(c, sum, plan.result), p, Use::total);
      sum = 0;
    }
  }
  return plan.chunk == 0 ? sum : c;
}

TEST(Accumulate, AgreesWithExactArithmetic) {
  Engine engine(5);
  const auto format = [&] {
    return one_of(
        engine,
        {formats::fp16, formats::bf16, formats::e5m2, formats::e4m3fn, formats::e4m3fnuz,
         formats::e2m1fn, formats::fp16.saturating(), formats::fp32, formats::fp64,
         Format::make(6, 9), Format::make(4, 0), parse_format("fp16:ftz"),
         parse_format("e4m3fn:ftz"), parse_format("e3m4:nosub"), parse_format("binary8p4se"),
         formats::integer(4), formats::integer(16, 12), formats::integer(32, 20)});
  };
  const auto mode = [&] {
    if (engine() % 3 != 0) return all_modes.at(engine() % all_modes.size());
    // With few bits, sums often fall exactly on a threshold.
    return few_bit(static_cast<StochasticVariant>(engine() % 3), one_of(engine, {1, 2, 5, 23}));
  };
  for (int trial = 0; trial < 6000; ++trial) {
    Accumulation accumulation{format(), mode(), trial % 3 != 0,
                              one_of(engine, {0U, 0U, 1U, 4U, 7U})};
    if (accumulation.chunk != 0 && trial % 2 == 0) accumulation.outer = format();
    // Short factors make ties, and a wide spread puts small terms beside them.
    const int digits = one_of(engine, {2, 6, 11, 24, 53});
    const int spread = one_of(engine, {1, 8, 30});
    const auto number = [&] {
      return std::ldexp(static_cast<double>(engine() >> (64 - digits)) * one_of(engine, {-1, 1}),
                        between(engine, -spread, 3) - digits);
    };
    Numbers a(engine() % 24);
    Numbers b(a.size());
    std::generate(a.begin(), a.end(), number);
    std::generate(b.begin(), b.end(), number);
    const double c = number();
    const RandomStream random(engine());
    const AccumulationPlan plan = plan_accumulation(accumulation, formats::fp64, formats::fp64);
    ASSERT_PRED2(same, dot(plan, a, b, c, random, 77), oracle_dot(plan, a, b, c, random, 77))
        << accumulation_name(accumulation) << ", trial " << trial;
  }
}

TEST(Accumulate, RoundsOnceWherePassingThroughAFloatWouldRoundTwice) {
  // 3·683 = 2049 is a tie in fp16, which an addend far below a float's last bit breaks.
  const double tiny = 0x1p-24;
  ASSERT_EQ(round(std::fma(3.0F, 683.0F, static_cast<float>(tiny)), formats::fp16), 2048);
  EXPECT_EQ(oracle::fma(3, 683, tiny, formats::fp16).value(Rounding::near), 2050);
  EXPECT_EQ(dot(plan_of("fp16"), {3}, {683}, tiny), 2050);
  EXPECT_EQ(dot(plan_of("fp16,away"), {3}, {683}, -tiny), 2048);
  EXPECT_EQ(dot(plan_of("fp16,unfused"), {3}, {683}, tiny), 2048);
  EXPECT_EQ(dot(plan_of("fp16,zero"), {tiny}, {-tiny}, 2048), 2047);
}

TEST(Accumulate, ChunksAndStochasticRoundingEscapeStagnation) {
  const Numbers ones(8192, 1);
  EXPECT_EQ(dot(plan_of("fp16"), ones, ones), 2048);
  EXPECT_EQ(dot(plan_of("fp16,chunk=64"), ones, ones), 8192);
  EXPECT_EQ(dot(plan_of("e5m2,chunk=8"), ones, ones), 64);
  EXPECT_EQ(dot(plan_of("e5m2,chunk=8,outer=fp32"), ones, ones), 8192);

  // Adding 1 on a grid of step s has variance s - 1: 2048 terms at s = 2, then 4096 at s = 4.
  const double variance = 2048 * 1 + 4096 * 3;
  const int count = 100;
  const AccumulationPlan plan = plan_of("fp16,stoc");
  double sum = 0;
  double squares = 0;
  for (int element = 0; element < count; ++element) {
    const double error = dot(plan, ones, ones, 0, RandomStream(1), element) - 8192;
    sum += error;
    squares += error * error;
  }
  // Four standard deviations each. Elements that shared their bits would fail the first.
  EXPECT_NEAR(sum / count, 0, 4 * std::sqrt(variance / count));
  EXPECT_NEAR(squares / count / variance, 1, 4 * std::sqrt(2.0 / count));
}

TEST(Accumulate, KeepsSpecialValues) {
  EXPECT_EQ(dot(plan_of("fp16"), {256, -1}, {256, 65504}), infinity);
  EXPECT_EQ(dot(plan_of("fp16:sat"), {256, -1}, {256, 65504}), 0);
  EXPECT_EQ(dot(plan_of("int8"), {-100, -100, 1}, {1, 1, 1}), -127);
  EXPECT_TRUE(std::isnan(dot(plan_of("e4m3fn"), {32}, {32})));
  EXPECT_TRUE(std::isnan(dot(plan_of("e2m1fn"), {not_a_number, 1}, {1, 1})));
  EXPECT_PRED2(same, dot(plan_of("fp16,down"), {1, -1}, {1, 1}), -0.0);
  for (const char* gpu : {"v100", "a100", "h100", "b200"}) {
    EXPECT_EQ(dot(plan_of(gpu), {infinity, 1}, {-1, 1}), -infinity);
    EXPECT_TRUE(std::isnan(dot(plan_of(gpu), {infinity}, {0})));
    EXPECT_TRUE(std::isnan(dot(plan_of(gpu), {infinity}, {1}, -infinity)));
    EXPECT_PRED2(same, dot(plan_of(gpu), {1, -1}, {1, 1}, -0.0), 0.0);
  }
  EXPECT_EQ(dot(plan_of("h100", "bf16"), {0x1p64}, {-0x1p64}), -infinity);
  EXPECT_EQ(dot(plan_of("h100", "bf16"), {0x1.fp-74}, {0x1p-74}), 0x1.8p-148);
}

TEST(TensorCores, AlignTermsByTheirFactorsExponents) {
  const AccumulationPlan v100 = plan_of("v100");
  // 1.5·1.5 keeps the exponent 0, so 2^-23 survives beside it. Beside 2·1.125 it does not.
  EXPECT_EQ(dot(v100, {1.5, -1.5, 0x1p-12}, {1.5, 1.5, 0x1p-11}), 0x1p-23);
  EXPECT_EQ(dot(v100, {2, -2, 0x1p-12}, {1.125, 1.125, 0x1p-11}), 0);
  // A subnormal factor counts as 2^-14, and a zero as nothing.
  EXPECT_EQ(dot(v100, {0x1p-24}, {1}, 0x1.8p-37), 0x1p-24 + 0x1p-37);
  EXPECT_EQ(dot(v100, {0}, {1024}, 0x1.8p-37), 0x1.8p-37);
  // The same 2^-9 is subnormal in e4m3fn and normal in e5m2, whichever side it is on.
  EXPECT_EQ(dot(plan_of("h100", "e4m3fn", "e5m2"), {0x1p-9}, {1}, 0x1p-21), 0x1p-9);
  EXPECT_EQ(dot(plan_of("h100", "e4m3fn", "e5m2"), {1}, {0x1p-9}, 0x1p-21), 0x1p-9 + 0x1p-21);
  // Each block's result starts the next: the fifth term meets a sum that has cancelled.
  EXPECT_EQ(dot(v100, {4096, -4096, 0, 0, 0x1p-14}, {1, 1, 0, 0, 1}), 0x1p-14);
  EXPECT_EQ(dot(plan_of("a100"), {4096, -4096, 0, 0, 0x1p-14}, {1, 1, 0, 0, 1}), 0);
}

TEST(TensorCores, PromoteEachChunkOrOverflowInFp16) {
  // Beside 2^14, the 8-bit path keeps multiples of 2. A chunk that starts from zero keeps its ones.
  Numbers a(256, 1);
  a[0] = 128;
  EXPECT_EQ(dot(plan_of("h100", "e4m3fn"), a, a), 16384);
  EXPECT_EQ(dot(plan_of("h100,chunk=128,outer=fp32", "e4m3fn"), a, a), 16384 + 128);
  EXPECT_EQ(dot(plan_of("h100,chunk=32", "e4m3fn"), a, a), 16384 + 224);
  EXPECT_EQ(dot(plan_of("b200", "e4m3fn"), a, a), 16384 + 255);
  EXPECT_EQ(dot(plan_of("h100,output=fp16"), {255, 1}, {256, 239}), 65504);
  EXPECT_EQ(dot(plan_of("h100,output=fp16"), {255, 1}, {256, 240}), infinity);
}

TEST(AccumulationNames, ReadBack) {
  for (const char* name : {"fp32", "fp16,odd", "e6m9,stoc,unfused,chunk=64,outer=fp32", "h100",
                           "h200,chunk=128,outer=fp32", "ada,inputs=fp16,output=fp16",
                           "a100,inputs=fp16", "int16:frac=8,stoc-b4", "e4m3:bias=8:sat,chunk=1"}) {
    EXPECT_EQ(accumulation_name(parse_accumulation(name)), name);
  }
  EXPECT_EQ(parse_accumulation("fp32"), Accumulation{});
  EXPECT_EQ(parse_accumulation("Float16,Outer=BF16,fused,chunk=8,UP"),
            (Accumulation{formats::fp16, Rounding::up, true, 8, formats::bf16}));
}

TEST(AccumulationNames, SayWhatIsWrong) {
  for (const auto& row : std::vector<std::pair<const char*, const char*>>{
           {"", "unknown format"},
           {"h300", "one of v100, a100, a2, ada, l40s, h100, h200 and b200"},
           {"h100,output=bf16", "or with output=fp16 that"},
           {"fp16,output=fp16", "output= is for tensor cores"},
           {"h100,outer=fp32", "needs chunk=N"},
           {"h100,inputs=bf16,output=fp16", "takes e4m3fn, e5m2, fp16 for output=fp16"},
           {"fp16,", "unknown rounding"},
           {"fp16,stock", "did you mean 'stoc'"},
           {"fp16,up,down", "sets rounding twice"},
           {"fp16,chunk=0", "1 to 4294967295 terms"},
           {"fp16,chunk=4294967296", "1 to 4294967295 terms"},
           {"fp16,chunk=8x", "not '8x'"},
           {"fp16,outer=fp32", "needs chunk=N"},
           {"fp16,inputs=fp16", "is for tensor cores"},
           {"mxfp4", "no block"},
           {"fp16,chunk=2,outer=nvfp4", "no block"},
           {"e8m0", "no sign or zero"},
           {"h100,near", "no choice of rounding"},
           {"v100,inputs=bf16", "the v100 model takes fp16"}}) {
    EXPECT_TRUE(refuses([&] { parse_accumulation(row.first); }, row.second));
  }
  EXPECT_TRUE(
      refuses([] { require_valid(Accumulation{.fused = false, .cores = TensorCores::h100}); },
              "no choice"));
}

TEST(TensorCores, RefuseWhatTheyCannotTakeAndNameWhatCan) {
  for (const auto& row : std::vector<std::array<const char*, 4>>{
           {"v100", "bf16", "bf16", "h100"},
           {"a100", "e4m3fn", "e5m2", "a100,inputs=fp16"},
           {"a2,output=fp16", "e4m3fn", "e4m3fn", "a2,inputs=fp16,output=fp16"},
           {"l40s,output=fp16", "bf16", "bf16", "l40s"},
           {"h100", "fp16", "bf16", "h100,inputs=tf32"},
           {"h100", "e4m3fn", "fp16", "h100,inputs=fp16"},
           {"h100", "e4m3fnuz", "e4m3fnuz", "h100,inputs=fp16"},
           {"h100", "e2m1fn", "int4", "h100,inputs=e4m3fn"},
           {"h100,inputs=e5m2", "int8", "int8", "h100,inputs=fp16"}}) {
    EXPECT_TRUE(refuses([&] { plan_of(row[0], row[1], row[2]); },
                        std::string("accumulator '") + row[3] + "' would"));
    EXPECT_NE(plan_of(row[3], row[1], row[2]).core.block, 0U);
  }
  for (const char* format : {"fp32", "fp64", "mxfp8_e4m3", "e9m3"}) {
    EXPECT_TRUE(refuses([&] { plan_of("h100", format); }, "a format as the accumulator"));
  }
  EXPECT_EQ(plan_of("h100", "e4m3", "e5m2:sat").core.block, 32U);
  EXPECT_TRUE(refuses([] { plan_of("h100,chunk=48", "e4m3fn"); }, "must be a multiple of 32"));
}

}  // namespace
}  // namespace halp::test
