// Scalar conversion and arithmetic, against the oracle and the hardware.
#include <gtest/gtest.h>

#include <cfenv>
#include <sstream>

#include "halp/emu/arithmetic.hpp"
#include "oracle.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

enum class Operation : std::uint8_t { add, subtract, multiply, divide, fma, sqrt };
constexpr std::array operation_names{"add", "subtract", "multiply", "divide", "fma", "sqrt"};
constexpr std::array binary_operations{Operation::add, Operation::subtract, Operation::multiply,
                                       Operation::divide};
constexpr std::array all_operations{Operation::add,    Operation::subtract, Operation::multiply,
                                    Operation::divide, Operation::fma,      Operation::sqrt};

/// One operation and its operands.
struct Call {
  Operation operation;
  double a;
  double b = 0;
  double c = 0;

  double by_library(const Format& format, Rounding mode, std::uint32_t random) const {
    switch (operation) {
      case Operation::add: return add(a, b, format, mode, random);
      case Operation::subtract: return subtract(a, b, format, mode, random);
      case Operation::multiply: return multiply(a, b, format, mode, random);
      case Operation::divide: return divide(a, b, format, mode, random);
      case Operation::fma: return fma(a, b, c, format, mode, random);
      default: return sqrt(a, format, mode, random);
    }
  }

  oracle::Placed by_oracle(const Format& format) const {
    switch (operation) {
      case Operation::add: return oracle::add(a, b, format);
      case Operation::subtract: return oracle::add(a, -b, format);
      case Operation::multiply: return oracle::multiply(a, b, format);
      case Operation::divide: return oracle::divide(a, b, format);
      case Operation::fma: return oracle::fma(a, b, c, format);
      default: return oracle::sqrt(a, format);
    }
  }

  /// `volatile` keeps the operation between the two changes of mode.
  template <class T>
  double by_hardware(int mode) const {
    const volatile T x = static_cast<T>(a);
    const volatile T y = static_cast<T>(b);
    const volatile T z = static_cast<T>(c);
    volatile T result = 0;
    std::fesetround(mode);
    switch (operation) {
      case Operation::add: result = x + y; break;
      case Operation::subtract: result = x - y; break;
      case Operation::multiply: result = x * y; break;
      case Operation::divide: result = x / y; break;
      case Operation::fma: result = std::fma(x, y, z); break;
      case Operation::sqrt: result = std::sqrt(x); break;
    }
    std::fesetround(FE_TONEAREST);
    return result;
  }

  friend std::ostream& operator<<(std::ostream& out, const Call& call) {
    return out << operation_names.at(static_cast<std::size_t>(call.operation)) << " of "
               << std::hexfloat << call.a << ", " << call.b << ", " << call.c;
  }
};

struct Choice {
  Rounding mode;
  std::uint32_t random = 0;
};

/// The six deterministic modes, then the random words on each side of the one at which stochastic
/// rounding must change its answer: those two fix its odds exactly.
std::array<Choice, 8> choices(const oracle::Placed& exact) {
  const std::uint32_t threshold = 0U - 2 * exact.covered;
  return {{{Rounding::near},
           {Rounding::away},
           {Rounding::zero},
           {Rounding::up},
           {Rounding::down},
           {Rounding::odd},
           {Rounding::stoc, threshold - 1},
           {Rounding::stoc, threshold}}};
}

template <class Input, class Output>
AssertionResult mismatch(const Input& input, const Format& format, Choice choice, Output actual,
                         Output expected) {
  std::ostringstream text;
  text << std::hexfloat << input << " in " << format_name(format) << ", "
       << rounding_names.name(choice.mode) << " (random " << choice.random << ") gives " << actual
       << ", not " << expected;
  return AssertionFailure() << text.str();
}

AssertionResult computes_exactly(const Call& call, const Format& format) {
  const oracle::Placed exact = call.by_oracle(format);
  for (const Choice choice : choices(exact)) {
    const double actual = call.by_library(format, choice.mode, choice.random);
    const double expected = exact.value(choice.mode, choice.random);
    if (!same(actual, expected)) return mismatch(call, format, choice, actual, expected);
  }
  return AssertionSuccess();
}

template <class T>
AssertionResult converts_exactly(T x, const oracle::Placed& exact) {
  const Format& format = exact.format;
  for (const Choice choice : choices(exact)) {
    const double actual = round(x, format, choice.mode, choice.random);
    const double expected = exact.value(choice.mode, choice.random);
    if (!same(actual, expected)) return mismatch(x, format, choice, actual, expected);
    if (std::isnan(expected) && !format.has_nan()) continue;
    const std::uint64_t code = encode(x, format, choice.mode, choice.random);
    const std::uint64_t expected_code = exact.code(choice.mode, choice.random);
    if (code != expected_code) return mismatch(x, format, choice, code, expected_code);
  }
  return AssertionSuccess();
}

/// Formats of `least` to `most` bits, at most 8: every IEEE-style, named and P3109 one, and some
/// with each of the other options.
std::vector<Format> small_formats(int least, int most) {
  std::vector<Format> all{
      formats::e4m3fn.saturating(),
      formats::e5m2.saturating(),
      formats::e8m0.saturating(),
      Format::make(4, 3, {.subnormals = Subnormals::none}),
      Format::make(3, 2, {.bias = -5}),
      Format::make(4, 2, {.bias = 20, .specials = Specials::nan_only}),
      Format::make(4, 0, {.bias = 4}),
      Format::make(3, 0, {.specials = Specials::nan_only}),
      Format::make(1, 3, {.specials = Specials::none}),
      Format::make(4, 0, {.bias = 2, .specials = Specials::scale}),
      Format::make(2, 2, {.specials = Specials::p3109, .saturate = true}),
      Format::make(3, 1, {.specials = Specials::fnuz, .subnormals = Subnormals::none}),
      Format::make(2, 2, {.subnormals = Subnormals::none, .saturate = true}),
      Format::make(3, 2, {.bias = 1073}),
      Format::make(3, 2, {.bias = -1017}),
  };
  for (const NamedFormat& row : named_formats()) all.push_back(row.format);
  for (int bits = 2; bits <= 8; ++bits) {
    for (int e = 1; e < bits; ++e) {
      all.push_back(Format::make(e, bits - 1 - e));
      if (bits < 3) continue;
      all.push_back(formats::p3109(bits, bits - e, true));
      all.push_back(formats::p3109(bits, bits - e, false));
    }
  }
  std::vector<Format> result;
  for (const Format& format : all) {
    const bool seen = std::find(result.begin(), result.end(), format) != result.end();
    if (!seen && format.bits() >= least && format.bits() <= most) result.push_back(format);
  }
  return result;
}

/// Every IEEE-style format up to e10m23, some up to fp64, and some with random options.
std::vector<Format> wide_formats(Engine& engine) {
  std::vector<Format> result;
  for (int e = 1; e <= 10; ++e) {
    for (int m = 0; m <= 23; ++m) result.push_back(Format::make(e, m));
  }
  for (const int e : {1, 5, 8, 11}) {
    for (const int m : {24, 30, 31, 32, 33, 40, 51, 52}) result.push_back(Format::make(e, m));
  }
  for (const int m : {0, 1, 10, 23}) result.push_back(Format::make(11, m));
  for (int i = 0; i < 150; ++i) result.push_back(random_format(engine));
  return result;
}

std::vector<double> all_values(const Format& format) {
  std::vector<double> result;
  for (std::uint64_t code = 0; code >> format.bits() == 0; ++code) {
    result.push_back(oracle::decode(code, format));
  }
  return result;
}

/// Random bits, often with a long run of zeros or ones at the end, so that ties and carries occur.
std::uint64_t patterned_bits(Engine& engine) {
  const std::uint64_t run = ~std::uint64_t{0} >> between(engine, 1, 63);
  const std::uint64_t bits = engine();
  return one_of(engine, {bits, bits & ~run, bits | run, (bits & ~run) + 1});
}

/// Operands that often interact: exponents within reach of each other, sums that nearly cancel,
/// addends near minus the product, and special values.
Call random_call(Operation operation, const Format& format, Engine& engine) {
  const auto any = [&] {
    if (engine() % 16 == 0) {
      return round(one_of(engine, {0.0, -0.0, infinity, -infinity, not_a_number, format.max(),
                                   -format.min_positive(), format.min_normal()}),
                   format);
    }
    return oracle::decode(patterned_bits(engine) >> (64 - format.bits()), format);
  };
  const auto near_to = [&](double x) {
    const double factor = 1 + static_cast<double>(patterned_bits(engine) >> 12) * 0x1p-52;
    const int reach = 2 * format.mantissa_bits + 36;
    const double other = std::ldexp(x * factor, between(engine, -reach, reach));
    const double close = x * (1 + between(engine, -2, 2) * format.epsilon());
    return round(one_of(engine, {other, -other, close, -close}), format);
  };
  Call call{operation, any()};
  call.b = engine() % 2 == 0 ? any() : near_to(call.a);
  call.c = engine() % 4 == 0 ? any() : near_to(call.a * call.b);
  if (operation == Operation::sqrt && engine() % 8 != 0) call.a = std::fabs(call.a);
  return call;
}

void check_every_pair(const Format& format) {
  const std::vector<double> values = all_values(format);
  for (const double a : values) {
    for (const double b : values) {
      for (const Operation operation : binary_operations) {
        ASSERT_TRUE(computes_exactly({operation, a, b}, format));
      }
    }
  }
}

void check_every_fma(const Format& format) {
  const std::vector<double> values = all_values(format);
  for (const double a : values) {
    for (const double b : values) {
      for (const double c : values)
        ASSERT_TRUE(computes_exactly({Operation::fma, a, b, c}, format));
    }
  }
}

TEST(Conversion, EveryCodeOfTheSmallFormatsDecodes) {
  for (const Format& format : small_formats(1, 8)) {
    ASSERT_TRUE(format.valid()) << format_name(format);
    const std::vector<double> values = all_values(format);
    for (std::uint64_t code = 0; code < values.size(); ++code) {
      ASSERT_PRED2(same, decode(code, format), values[code]) << format_name(format) << " " << code;
      ASSERT_PRED2(same, decode(code | ~std::uint64_t{0} << format.bits(), format), values[code]);
    }
  }
}

TEST(Conversion, EveryMidpointOfTheSmallFormats) {
  for (const Format& format : small_formats(1, 8)) {
    const std::vector<double> values = all_values(format);
    for (std::size_t code = 0; code + 1 < values.size(); ++code) {
      const double middle = values[code] + (values[code + 1] - values[code]) / 2;
      for (const double x :
           {values[code], std::nextafter(middle, 0), middle, std::nextafter(middle, 2 * middle)}) {
        ASSERT_TRUE(converts_exactly(x, oracle::convert(x, format)));
      }
    }
  }
}

template <class T>
void check_probes() {
  Engine engine(1);
  std::vector<Format> all = wide_formats(engine);
  for (const Format& format : small_formats(1, 8)) all.push_back(format);
  for (const Format& format : all) {
    for (const T x : probes<T>(format, engine, 16)) {
      ASSERT_TRUE(converts_exactly(x, oracle::convert(x, format)));
    }
  }
}

TEST(Conversion, FromFloat) { check_probes<float>(); }
TEST(Conversion, FromDouble) { check_probes<double>(); }

TEST(Conversion, From64BitIntegers) {
  Engine engine(2);
  for (const Format& format : wide_formats(engine)) {
    const std::uint64_t top_bit = std::uint64_t{1} << 63;
    std::vector<std::uint64_t> integers{0, 1, top_bit - 1, top_bit, ~std::uint64_t{0}};
    for (int length = 1; length <= 64; ++length) {
      const std::uint64_t x = (engine() | top_bit) >> (64 - length);
      const std::uint64_t half = std::uint64_t{1} << std::max(length - format.mantissa_bits - 2, 0);
      const std::uint64_t middle = (x & ~(half - 1)) | half;
      integers.insert(integers.end(), {x, middle - 1, middle, middle + 1});
    }
    for (const std::uint64_t x : integers) {
      ASSERT_TRUE(converts_exactly(x, oracle::convert(false, x, format)));
      if (x > top_bit) continue;
      ASSERT_TRUE(
          converts_exactly(static_cast<std::int64_t>(0 - x), oracle::convert(true, x, format)));
    }
  }
}

TEST(Conversion, FromNarrowIntegers) {
  EXPECT_EQ(round(std::int8_t{-128}, formats::e4m3fn), -128);
  EXPECT_EQ(round(std::uint8_t{255}, formats::e4m3fn), 256);
  EXPECT_EQ(round(std::numeric_limits<int>::min(), formats::bf16), -0x1p31);
  EXPECT_EQ(round(true, formats::e2m1fn), 1);
}

TEST(Arithmetic, EveryPairUpTo5Bits) {
  for (const Format& format : small_formats(1, 5)) check_every_pair(format);
}

TEST(ArithmeticExhaustive, EveryPairOf6And7Bits) {
  for (const Format& format : small_formats(6, 7)) check_every_pair(format);
}

TEST(ArithmeticExhaustive, EveryPairOf8Bits) {
  for (const Format& format : small_formats(8, 8)) check_every_pair(format);
}

TEST(Arithmetic, EveryFmaUpTo4Bits) {
  for (const Format& format : small_formats(1, 4)) check_every_fma(format);
}

TEST(ArithmeticExhaustive, EveryFmaOf5Bits) {
  for (const Format& format : small_formats(5, 5)) check_every_fma(format);
}

TEST(Arithmetic, RandomFmaOf6To8Bits) {
  Engine engine(3);
  for (const Format& format : small_formats(6, 8)) {
    for (int i = 0; i < 2000; ++i) {
      ASSERT_TRUE(computes_exactly(random_call(Operation::fma, format, engine), format));
    }
  }
}

TEST(Arithmetic, EverySquareRootUpTo8Bits) {
  for (const Format& format : small_formats(1, 8)) {
    for (const double a : all_values(format)) {
      ASSERT_TRUE(computes_exactly({Operation::sqrt, a}, format));
    }
  }
}

TEST(Arithmetic, RandomOperandsOfWideFormats) {
  Engine engine(4);
  for (const Format& format : wide_formats(engine)) {
    for (const Operation operation : all_operations) {
      for (int i = 0; i < 100; ++i) {
        ASSERT_TRUE(computes_exactly(random_call(operation, format, engine), format));
      }
    }
  }
}

TEST(Arithmetic, OperandsNeedNotBeInTheFormat) {
  Engine engine(5);
  for (const Format& format : wide_formats(engine)) {
    Format finer = format;
    finer.specials = Specials::ieee;
    finer.mantissa_bits = 52;
    for (const Operation operation : all_operations) {
      for (int i = 0; i < 40; ++i) {
        const Format& source = i % 2 == 0 && finer.valid() ? finer : formats::fp64;
        ASSERT_TRUE(computes_exactly(random_call(operation, source, engine), format));
      }
    }
  }
}

TEST(Arithmetic, RootsAtAndBesidePerfectSquares) {
  Engine engine(6);
  for (int i = 0; i < 2000; ++i) {
    const auto root = static_cast<double>(engine() >> between(engine, 38, 63) | 1);
    const double square = std::ldexp(root * root, 2 * between(engine, -537, 480));
    for (const double a : {std::nextafter(square, 0), square, std::nextafter(square, infinity)}) {
      ASSERT_TRUE(computes_exactly({Operation::sqrt, a}, formats::fp64));
      ASSERT_TRUE(computes_exactly({Operation::sqrt, a}, Format::make(11, 24)));
    }
  }
}

constexpr std::array<std::pair<Rounding, int>, 4> hardware_modes{{{Rounding::near, FE_TONEAREST},
                                                                  {Rounding::zero, FE_TOWARDZERO},
                                                                  {Rounding::up, FE_UPWARD},
                                                                  {Rounding::down, FE_DOWNWARD}}};

template <class T>
void check_against_hardware(const Format& format) {
  Engine engine(7);
  for (const Operation operation : all_operations) {
    for (int i = 0; i < 20000; ++i) {
      const Call call = random_call(operation, format, engine);
      for (const auto& [mode, flag] : hardware_modes) {
        ASSERT_PRED2(same, call.by_library(format, mode, 0), call.by_hardware<T>(flag))
            << call << ", " << rounding_names.name(mode);
      }
    }
  }
}

TEST(Hardware, AgreesOnFp32Arithmetic) { check_against_hardware<float>(formats::fp32); }
TEST(Hardware, AgreesOnFp64Arithmetic) { check_against_hardware<double>(formats::fp64); }

template <class To, class From>
Bits<To> cast_by_hardware(From x, int mode) {
  const volatile From source = x;
  std::fesetround(mode);
  const volatile To result = static_cast<To>(source);
  std::fesetround(FE_TONEAREST);
  return std::bit_cast<Bits<To>>(To{result});
}

TEST(Hardware, AgreesOnConversions) {
  Engine engine(8);
  for (const auto& [mode, flag] : hardware_modes) {
    for (const double x : probes<double>(formats::fp32, engine, 2000)) {
      if (std::isnan(x)) continue;
      ASSERT_EQ(encode(x, formats::fp32, mode), cast_by_hardware<float>(x, flag)) << x;
      ASSERT_EQ(encode(x, formats::fp64, mode), std::bit_cast<std::uint64_t>(x)) << x;
    }
    for (int i = 0; i < 20000; ++i) {
      const auto x = static_cast<std::int64_t>(patterned_bits(engine)) >> between(engine, 0, 40);
      ASSERT_EQ(encode(x, formats::fp32, mode), cast_by_hardware<float>(x, flag)) << x;
      ASSERT_EQ(encode(x, formats::fp64, mode), cast_by_hardware<double>(x, flag)) << x;
    }
  }
}

}  // namespace
}  // namespace halp::test
