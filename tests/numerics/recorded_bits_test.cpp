// Checksums of results that were recorded on x86-64, which every processor must reproduce. A kernel
// and its twin could both differ from them, and so could a function that is only held to a few ulp.
//
// This file is optimised as a user's program is, so that the compiler may fuse and vectorise what
// it inlines. No call has two arguments that draw numbers: their order depends on the processor.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <sstream>

#include "halp/emu/array_arithmetic.hpp"
#include "halp/emu/low_float.hpp"
#include "halp/emu/names.hpp"
#include "halp/emu/simd.hpp"
#include "halp/numerics/normal.hpp"
#include "halp/numerics/permutation.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

/// FNV-1a, over the bytes of 64-bit words.
class Checksum {
 public:
  void add(std::unsigned_integral auto bits) {
    for (int i = 0; i < 64; i += 8) {
      sum_ = (sum_ ^ (std::uint64_t{bits} >> i & 0xFF)) * 0x100000001B3;
    }
  }
  /// All NaNs count as one: for 0/0, x86 sets the sign and Arm does not.
  void add(double x) { add(std::bit_cast<std::uint64_t>(std::isnan(x) ? not_a_number : x)); }
  template <class T>
  void add(const std::vector<T>& values) {
    for (const T x : values) add(x);
  }
  std::string text() const { return fmt::format("{:016x}", sum_); }

 private:
  std::uint64_t sum_ = 0xCBF29CE484222325;
};

void expect_recorded(const std::string& recorded, void (*compute)(Checksum&)) {
  for_each_simd_target([&] {
    Checksum sum;
    compute(sum);
    EXPECT_EQ(sum.text(), recorded) << "on " << simd_target();
  });
}

/// Special values, numbers of every magnitude, and many in the range of narrow formats.
template <class T>
std::vector<T> operands(std::uint64_t seed) {
  using Limits = std::numeric_limits<T>;
  Random random(seed);
  std::vector<T> result;
  for (int i = 0; i < 1000; ++i) {
    const T special = random.one_of<T>(
        {0, 1, Limits::denorm_min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()});
    const int reach = i % 4 == 1 ? Limits::max_exponent - 1 : 10;
    const int exponent = static_cast<int>(random.between(0, 2 * std::size_t(reach))) - reach;
    const T x = i % 4 == 0 ? special : std::ldexp(static_cast<T>(random.uniform(0, 1)), exponent);
    result.push_back(random.one_in(2) ? x : -x);
  }
  return result;
}

TEST(RecordedBits, RandomStreams) {
  expect_recorded("8bc07757cd598838", [](Checksum& sum) {
    const RandomStream stream = RandomStream(42).fork(7).fork(~std::uint64_t{0});
    for (std::uint64_t i = 0; i < 1000; ++i) sum.add(stream.bits(i * i * i * i * i));
    sum.add(random_normal(1000, stream));
    sum.add(random_permutation(1000, stream));
    seed_rounding(42);
    for (int i = 0; i < 100; ++i) sum.add(fresh_stream().bits(0));
  });
}

template <class T>
void add_functions(Checksum& sum) {
  for (const T x : operands<T>(1)) {
    sum.add(std::vector{math::exp(x), math::expm1(x), math::log(x), math::log1p(x), math::tanh(x),
                        math::erfc(x)});
  }
}

TEST(RecordedBits, ElementaryFunctions) {
  expect_recorded("94fa3ba3f6cfc54f", add_functions<float>);
  expect_recorded("010c3a9c5a304d54", add_functions<double>);
}

/// Goes by way of codes, so here a NaN's sign counts.
template <class T>
void add_arrays(Checksum& sum) {
  const std::vector<T> a = operands<T>(2), b = operands<T>(3), c = operands<T>(4);
  const RandomBits random{RandomStream(5)};
  std::vector<T> out(a.size());
  std::vector<std::uint32_t> codes(a.size());
  for (const Rounding mode : all_modes) {
    for (const char* name : {"int8", "int24:frac=20", "e2m1fn", "mxfp4", "mxint8", "nvfp4"}) {
      round(a, out, parse_format(name), mode, random);
      sum.add(out);
    }
    for (const char* name : {"fp32", "bf16:ftz", "fp16", "e4m3fn", "e5m2fnuz"}) {
      const Format format = parse_format(name);
      using enum ArrayOperation;
      for (const auto operation : {convert, sqrt, add, subtract, multiply, divide, fma}) {
        const FlagCounts flags = compute(operation, {a, b, c}, out, format, mode, random);
        encode(std::span<const T>(out), std::span(codes), format);
        sum.add(codes);
        sum.add(std::vector{flags.inexact, flags.underflow, flags.overflow, flags.invalid});
      }
    }
  }
}

TEST(RecordedBits, ArraysAndTheirNans) {
  expect_recorded("b9ee9104b4f8843b", add_arrays<float>);
  expect_recorded("69259e223be45fb9", add_arrays<double>);
}

template <class X>
void add_low_floats(Checksum& sum) {
  X b = 1;
  for (const double x : operands<double>(6)) {
    const X a(x);
    for (const X y : {a + b, a - b, a * b, a / b, a * b + a, sqrt(a), fma(a, b, a), rint(a)}) {
      sum.add(y.code());
    }
    // Text is read by way of a long double, which has 64 digits on x86 and 113 on Arm.
    X read = 0;
    std::istringstream(fmt::format("{:.25e}", std::isfinite(x) ? x : 0)) >> read;
    sum.add(read.code());
    b = a;
  }
}

TEST(RecordedBits, LowFloatsAndTheirNans) {
  expect_recorded("cb624b3a98111ff6", add_low_floats<LowFloat<4, 3>>);
  expect_recorded("b51c7f2f5193e260", add_low_floats<LowFloat<5, 10>>);
  expect_recorded("10c8326a5348d09b", add_low_floats<LowFloat<11, 52>>);
}

TEST(RecordedBits, MapsAndProductsOfAnEngine) {
  expect_recorded("7470c2aed27ecb1a", [](Checksum& sum) {
    // The place of a narrowing in its program chooses its random bits.
    const Program program =
        Program::trace([](auto x, auto y) { return narrow(softmax(x * y)) + narrow(tanh(x)) * y; });
    Engine engine(make_cpu_backend(2));
    Random random(7);
    const RandomStream stream(8);
    for (const Precision& precision :
         {fp64, fp32, Precision{formats::bf16, Rounding::stoc}, scaled(formats::e2m1fn),
          scaled(formats::e4m3, Rounding::stoc), scaled(parse_format("int8"), Rounding::stoc),
          Precision{formats::nvfp4}}) {
      const Tensor x = random_tensor(engine, random, {32, 48}, precision, 3);
      const Tensor y = random_tensor(engine, random, {32, 48}, precision);
      const Tensor z = engine.empty({32, 48}, precision);
      engine.map(program, {x, y}, {z}, {"", "", stream});
      sum.add(engine.values(z));
      sum.add(engine.squared_norm(z));
      for (const char* name : {"fp32", "bf16,stoc", "fp16,chunk=8"}) {
        sum.add(engine.values(engine.gemm(x, z, {false, true}, parse_accumulation(name), stream)));
      }
      const Convolution convolution{{2, 4, 4, 48}, 3, 3, 1, 1};
      const Tensor weights = random_tensor(engine, random, convolution.weights(), precision);
      sum.add(engine.values(engine.convolve(x.reshaped({2, 4, 4, 48}), weights, convolution,
                                            ConvolutionProduct::output, Accumulation{formats::fp32},
                                            stream)));
    }
  });
}

}  // namespace
}  // namespace halp::test
