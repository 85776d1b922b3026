// Arithmetic on arrays: against the oracle, and against its scalar twin on every instruction set.
#include "halp/emu/array_arithmetic.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "halp/emu/simd.hpp"
#include "oracle.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using ::testing::HasSubstr;

constexpr std::array operations{
    ArrayOperation::convert,  ArrayOperation::sqrt,   ArrayOperation::add, ArrayOperation::subtract,
    ArrayOperation::multiply, ArrayOperation::divide, ArrayOperation::fma};
constexpr std::array modes{Rounding::near,
                           Rounding::away,
                           Rounding::zero,
                           Rounding::up,
                           Rounding::down,
                           Rounding::odd,
                           Rounding::stoc,
                           few_bit(StochasticVariant::a, 2),
                           few_bit(StochasticVariant::b, 23),
                           few_bit(StochasticVariant::c, 4)};
constexpr RandomStream stream(7);

oracle::Placed placed(ArrayOperation operation, double a, double b, const Format& format) {
  switch (operation) {
    case ArrayOperation::sqrt: return oracle::sqrt(a, format);
    case ArrayOperation::add: return oracle::add(a, b, format);
    case ArrayOperation::subtract: return oracle::add(a, -b, format);
    case ArrayOperation::multiply: return oracle::multiply(a, b, format);
    case ArrayOperation::divide: return oracle::divide(a, b, format);
    case ArrayOperation::fma: return oracle::fma(a, b, a, format);
    case ArrayOperation::convert: break;
  }
  return oracle::convert(a, format);
}

/// Checks the results for a, b and a again, on floats and on doubles.
void expect_results(ArrayOperation operation, const std::vector<double>& a,
                    const std::vector<double>& b, const Format& format, Rounding mode,
                    const std::vector<double>& expected) {
  const std::vector<float> narrow_a(a.begin(), a.end());
  const std::vector<float> narrow_b(b.begin(), b.end());
  std::vector<float> narrow(a.size());
  std::vector<double> wide(a.size());
  compute(operation, {narrow_a, narrow_b, narrow_a}, std::span(narrow), format, mode, {stream});
  compute(operation, {a, b, a}, std::span(wide), format, mode, {stream});
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (same(narrow[i], expected[i]) && same(wide[i], expected[i])) continue;
    FAIL() << "operation " << static_cast<int>(operation) << " of " << a[i] << " and " << b[i]
           << ", " << rounding_name(mode) << ": " << narrow[i] << " and " << wide[i] << " for "
           << expected[i];
  }
}

/// The same to nearest, with each pair filling a vector: in a longer array, one overflow takes the
/// pairs after it away from the one-pass kernel.
void expect_results_alone(ArrayOperation operation, const std::vector<double>& a,
                          const std::vector<double>& b, const Format& format,
                          const std::vector<double>& expected) {
  std::array<float, 32> out{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (!(std::abs(expected[i]) <= format.max())) continue;
    const std::array x{static_cast<float>(a[i])};
    const std::array y{static_cast<float>(b[i])};
    compute(operation, {x, y, x}, std::span<float>(out), format);
    ASSERT_PRED2(same, out[0], expected[i]) << a[i] << " and " << b[i];
  }
}

TEST(ArrayArithmetic, EveryPairUpToEightBitsAgreesWithTheOracle) {
  for (const char* name : {"e5m2",        "e4m3",       "e3m4",        "e4m3fn",      "e4m3fn:sat",
                           "e4m3fnuz",    "e5m2fnuz",   "e4m3b11fnuz", "e8m0",        "e3m2fn",
                           "e2m3fn",      "e2m1fn",     "e7m0",        "e1m6",        "binary8p3se",
                           "binary6p3sf", "e3m2:nosub", "e3m2:ftz",    "int8:frac=4", "int4"}) {
    SCOPED_TRACE(name);
    const Format format = parse_format(name);
    std::vector<double> values(std::size_t{1} << format.bits());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = oracle::decode(i, format);
    for (const ArrayOperation operation : operations) {
      std::vector<double> a;
      std::vector<double> b;
      std::vector<oracle::Placed> exact;
      // One operand's values are repeated too, or a short array would not reach the kernels.
      const std::size_t rows = operation >= ArrayOperation::add ? values.size() : 4;
      for (std::size_t i = 0; i < rows * values.size(); ++i) {
        a.push_back(values[i % values.size()]);
        b.push_back(values[i / values.size()]);
        exact.push_back(placed(operation, a[i], b[i], format));
      }
      for (const Rounding mode : modes) {
        std::vector<double> expected(a.size());
        for (std::size_t i = 0; i < a.size(); ++i) {
          expected[i] = exact[i].value(mode, stream.bits(i));
        }
        expect_results(operation, a, b, format, mode, expected);
        if (mode == Rounding::near) expect_results_alone(operation, a, b, format, expected);
      }
    }
  }
}

/// Hard values in random order. Half are values of the format, whose results are often ties.
template <class T>
std::vector<T> hard_operands(const Format& format, Engine& engine) {
  const std::vector<T> pool = probes<T>(format, engine, 60);
  std::vector<T> result(330);
  for (T& x : result) {
    x = pool[engine() % pool.size()];
    if (engine() % 2 == 0) x = static_cast<T>(round(x, format));
  }
  return result;
}

template <class T>
using Columns = std::array<std::vector<T>, 3>;

/// Moves to the front the operands with ordinary results, since the one-pass kernel for rounding
/// to nearest gives up at the first that is not.
template <class T>
Columns<T> tame_first(ArrayOperation operation, Columns<T> operands, const Format& format) {
  auto& [a, b, c] = operands;
  const double top = std::min<double>(format.max(), std::numeric_limits<T>::max() * 0x1p-56);
  const double bottom = std::numeric_limits<T>::min() * 0x1p56;
  std::size_t front = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    FlagCounts unused;
    const std::array<double, 3> row{a[i], b[i], c[i]};
    const double size = std::abs(compute(operation, row, formats::fp64, Rounding::near, 0, unused));
    if (!(size < top && size > bottom && std::abs(a[i]) > bottom)) continue;
    for (std::vector<T>& column : operands) std::swap(column[front], column[i]);
    ++front;
  }
  return operands;
}

template <class T>
void expect_twins(const Format& format, Rounding mode, Engine& engine) {
  const Columns<T> operands{hard_operands<T>(format, engine), hard_operands<T>(format, engine),
                            hard_operands<T>(format, engine)};
  for (const ArrayOperation operation : operations) {
    FlagCounts flags;
    std::vector<T> expected;
    const auto [a, b, c] = tame_first(operation, operands, format);
    for (std::size_t i = 0; i < a.size(); ++i) {
      const std::array<double, 3> row{a[i], operation >= ArrayOperation::add ? b[i] : 0,
                                      operation == ArrayOperation::fma ? c[i] : 0};
      const double result = compute(operation, row, format, mode, stream.bits(5 + i), flags);
      expected.push_back(static_cast<T>(result));
    }
    std::vector<T> out = a;  // In place, so that an operand that is read too late shows.
    const FlagCounts found =
        compute(operation, {out, b, c}, std::span(out), format, mode, {stream, 5});
    const auto bits = [](T x) { return std::bit_cast<Bits<T>>(x); };
    ASSERT_TRUE(std::ranges::equal(out, expected, {}, bits, bits) && found == flags)
        << format_name(format) << ", " << rounding_name(mode) << ", operation "
        << static_cast<int>(operation) << ", " << sizeof(T) << " bytes, " << simd_target();
  }
}

TEST(ArrayArithmetic, KernelsGiveTheTwinsBitsAndFlags) {
  for_each_simd_target([] {
    Engine engine(1);
    std::vector<Format> all{formats::fp16, formats::bf16,          formats::fp32,
                            formats::fp64, formats::integer(8, 3), formats::integer(32, 8)};
    // Each side of the widths at which proxies move to doubles, or give way to the definition.
    for (const int m : {20, 21, 22, 50, 51}) all.push_back(Format::make(5, m));
    for (int i = 0; i < 100; ++i) all.push_back(random_format(engine));
    for (const Format& format : all) {
      for (const Rounding mode : modes) {
        if (format.fits_in<float>()) expect_twins<float>(format, mode, engine);
        expect_twins<double>(format, mode, engine);
        if (::testing::Test::HasFailure()) return;
      }
    }
  });
}

TEST(ArrayArithmetic, FlagsAreThoseOfIeee754) {
  struct Case {
    const char* format;
    ArrayOperation operation;
    double a, b;
    Rounding mode;
    FlagCounts flags;
  };
  using enum ArrayOperation;
  constexpr Rounding near = Rounding::near;
  constexpr FlagCounts inexact{.inexact = 1};
  constexpr FlagCounts overflow{.inexact = 1, .overflow = 1};
  constexpr FlagCounts underflow{.inexact = 1, .underflow = 1};
  for (const auto& [name, operation, a, b, mode, expected] :
       std::initializer_list<Case>{{"fp16", add, 1, 2, near, {}},
                                   {"fp16", divide, 1, 3, near, inexact},
                                   {"fp16", add, 65504, 15, near, inexact},
                                   {"fp16", add, 65504, 16, near, overflow},
                                   {"fp16", add, 65504, 31, Rounding::zero, inexact},
                                   {"fp16", add, 65504, 32, Rounding::zero, overflow},
                                   {"fp16", multiply, 0x1p-12, 0x1p-12, near, {}},
                                   {"fp16", multiply, 0x1p-12, 0x1p-13, near, underflow},
                                   {"fp16:ftz", multiply, 0x1p-12, 0x1p-12, near, underflow},
                                   {"fp16", divide, 1, 0, near, {.divide_by_zero = 1}},
                                   {"fp16", divide, 0, 0, near, {.invalid = 1}},
                                   {"fp16", add, infinity, 1, near, {}},
                                   {"fp16", add, not_a_number, 1, near, {}},
                                   {"fp64", add, 1, 0x1p-1000, near, inexact},
                                   {"e4m3fn", multiply, 32, 32, near, overflow},
                                   {"e4m3fn:sat", convert, infinity, 0, near, overflow},
                                   {"e8m0", subtract, 1, 1, near, {.invalid = 1}},
                                   {"int8", add, -100, -28.25, near, inexact},
                                   {"int8", add, -100, -29, near, overflow},
                                   {"int8", add, 100, 27.5, near, overflow},
                                   {"int8", divide, 3, 2, near, inexact},
                                   {"int8", divide, 1, 2, near, underflow}}) {
    FlagCounts found;
    compute(operation, {a, b, 0}, parse_format(name), mode, 0, found);
    EXPECT_TRUE(found == expected) << name << ": " << a << ", " << b;
  }
}

TEST(ArrayArithmetic, SumsAreThoseOfDotProduct) {
  constexpr std::size_t m = 9;
  constexpr std::size_t n = 17;
  constexpr std::size_t k = 37;
  Engine engine(2);
  const auto draw = [&engine](std::size_t size) {
    std::vector<double> values(size);
    for (double& x : values) x = round(between(engine, -9999, 9999) / 999.0, formats::fp16);
    return values;
  };
  const std::vector<double> a = draw(2 * m * k);
  const std::vector<double> b = draw(2 * n * k);
  for (const char* name : {"fp16,unfused", "fp16,down", "fp32", "fp64", "e5m2,up,chunk=8",
                           "bf16,unfused,chunk=5,outer=fp32", "v100", "h100"}) {
    const auto plan = plan_accumulation(parse_accumulation(name), formats::fp16, formats::fp16);
    std::vector<double> whole(2 * m * n);
    std::vector<double> running(whole.size() * k);
    sum_terms(plan, {a, b, 2, m, n, k}, SumKind::whole, whole);
    sum_terms(plan, {a, b, 2, m, n, k}, SumKind::running, running);
    for (std::size_t e = 0; e < whole.size(); ++e) {
      const auto x = [&](std::size_t p) { return a[e / n * k + p]; };
      const auto y = [&](std::size_t p) { return b[(e / (m * n) * n + e % n) * k + p]; };
      ASSERT_PRED2(same, whole[e], dot_product(plan, k, x, y)) << name;
      ASSERT_EQ(running[e * k + e % k], dot_product(plan, e % k + 1, x, y)) << name;
    }
  }
}

TEST(ArrayArithmetic, BadArgumentsAreNamed) {
  std::vector<float> three(3);
  const std::vector<float> two(2);
  const auto with = [&](const std::vector<float>& b, const Format& format) {
    return complaint([&] { compute(ArrayOperation::add, {three, b}, std::span(three), format); });
  };
  EXPECT_THAT(with(two, formats::fp16), HasSubstr("operand b has 2 elements"));
  EXPECT_THAT(with(three, formats::mxfp4), HasSubstr("block format"));
  EXPECT_THAT(with(three, formats::fp64), HasSubstr("do not fit in a float"));
  std::vector<double> four(4);
  EXPECT_THAT(complaint([&] { sum_terms({}, {.a = four, .k = 4}, SumKind::whole, four); }),
              HasSubstr("the output has 4 elements"));
}

}  // namespace
}  // namespace halp::test
