// LowFloat's quick ways to a code, against the oracle, in every mode and every state of the caller.
#include <gtest/gtest.h>

#include <thread>

#include "caller_state.hpp"
#include "halp/emu/low_float.hpp"
#include "oracle.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Code = std::uint64_t;
using Operator = Code (*)(int operation, Code a, Code b);

enum : std::uint8_t { plus, minus, times, over, fused, root, operation_count };

/// A LowFloat with its type erased, so that the checks are compiled once.
struct Subject {
  Format format;
  Code (*named)(int operation, Code a, Code b, Code c, Rounding mode, std::uint32_t random);
  Code (*convert)(double x, Rounding mode, std::uint32_t random);
  std::vector<std::pair<Rounding, Operator>> operators;
};

template <class X>
Code by_operator(int operation, Code a, Code b) {
  const X x = X::from_code(a);
  const X y = X::from_code(b);
  return (operation == plus    ? x + y
          : operation == minus ? x - y
          : operation == times ? x * y
                               : x / y)
      .code();
}

template <Format F, Rounding... Modes>
Subject subject() {
  using X = BasicFloat<F>;
  return {F,
          [](int operation, Code a, Code b, Code c, Rounding mode, std::uint32_t random) -> Code {
            const X x = X::from_code(a);
            const X y = X::from_code(b);
            switch (operation) {
              case plus: return add(x, y, mode, random).code();
              case minus: return subtract(x, y, mode, random).code();
              case times: return multiply(x, y, mode, random).code();
              case over: return divide(x, y, mode, random).code();
              case fused: return fma(x, y, X::from_code(c), mode, random).code();
              default: return sqrt(x, mode, random).code();
            }
          },
          [](double x, Rounding mode, std::uint32_t random) -> Code {
            return X(x, mode, random).code();
          },
          {{Rounding::near, by_operator<X>}, {Modes, by_operator<Rounded<X, Modes>>}...}};
}

template <Format F>
Subject in_every_mode() {
  using enum Rounding;
  return subject<F, away, zero, up, down, odd>();
}

oracle::Placed exactly(int operation, double x, double y, double z, const Format& format) {
  switch (operation) {
    case plus: return oracle::add(x, y, format);
    case minus: return oracle::add(x, -y, format);
    case times: return oracle::multiply(x, y, format);
    case over: return oracle::divide(x, y, format);
    case fused: return oracle::fma(x, y, z, format);
    default: return oracle::sqrt(x, format);
  }
}

/// Whether `compute(mode, random)` rounds as the oracle does in every mode. Rounding::stoc gets the
/// two draws on either side of its threshold.
template <class Compute>
bool agrees(const oracle::Placed& exact, std::uint32_t draw, const Compute& compute) {
  const bool is_nan = exact.kind == oracle::Placed::Kind::nan;
  const auto check = [&](Rounding mode, std::uint32_t random) {
    const Code code = compute(mode, random);
    return is_nan ? code == exact.format.nan_code()
                  : code == exact.code(mode, random) ||
                        (code == exact.format.nan_code() && std::isnan(exact.value(mode, random)));
  };
  const std::uint32_t threshold = 0 - 2 * exact.covered;
  using enum StochasticVariant;
  return std::ranges::all_of(all_modes, [&](Rounding mode) { return check(mode, threshold); }) &&
         check(Rounding::stoc, threshold - 1) && check(few_bit(a, 3), draw) &&
         check(few_bit(b, 1), draw) && check(few_bit(c, 1 + static_cast<int>(draw % 23)), draw);
}

void check(const Subject& subject, int operation, Code a, Code b, Code c, std::uint32_t draw) {
  const Format& f = subject.format;
  Format inputs = f;  // A format that flushes its subnormal results reads such codes as zeros.
  if (f.subnormals == Subnormals::flush) inputs.subnormals = Subnormals::none;
  const auto value = [&](Code code) { return oracle::decode(code, inputs); };
  const auto exact = exactly(operation, value(a), value(b), value(c), f);
  const auto named = [&](Rounding mode, std::uint32_t random) {
    return subject.named(operation, a, b, c, mode, random);
  };
  if (exact.kind == oracle::Placed::Kind::nan && !f.has_nan()) {
    ASSERT_THROW(named(Rounding::near, 0), std::domain_error);
    return;
  }
  bool right = agrees(exact, draw, named);
  if (operation <= over) {
    for (const auto& [mode, compute] : subject.operators) {
      // In a small format, the second call finds what the first remembered.
      for (int call = 0; call < 2; ++call) right &= compute(operation, a, b) == named(mode, 0);
    }
  }
  ASSERT_TRUE(right) << format_name(f) << ": operation " << operation << " on the codes " << a
                     << ", " << b << ", " << c;
}

constexpr Format make(int e, int m, FormatOptions options = {}) {
  return Format::make(e, m, options);
}

std::vector<Subject> small_formats() {
  return {in_every_mode<formats::e5m2>(),
          in_every_mode<formats::e4m3fn>(),
          subject<formats::e4m3fnuz>(),
          subject<formats::p3109(7, 3, true)>(),
          subject<formats::e8m0>(),
          subject<formats::e2m1fn>(),
          subject<make(3, 3, {.saturate = true})>(),
          subject<make(3, 2, {.subnormals = Subnormals::flush})>(),
          subject<make(3, 2, {.subnormals = Subnormals::none})>(),
          subject<make(6, 0, {.bias = 30})>()};
}

/// Each has a method of its own, or lies at the limit of one.
std::vector<Subject> wide_formats() {
  return {in_every_mode<formats::fp16>(), subject<formats::bf16>(),
          subject<make(11, 4)>(),         subject<make(4, 11, {.specials = Specials::nan_only})>(),
          subject<make(7, 15)>(),         subject<formats::fp32>(),
          subject<make(8, 25)>(),         subject<make(8, 26)>()};
}

/// Triples whose second has an exponent within 60 of the first's, and whose third is near their
/// product. Mantissas are often nearly all ones or zeros, and exponents at the ends of the range.
std::vector<std::array<Code, 3>> triples(const Format& f, int count) {
  Engine engine(5);
  const int top = (1 << f.exponent_bits) - 1;
  const auto code = [&](int field) {
    const Code ones = (Code{1} << f.mantissa_bits) - 1;
    const Code mantissa =
        one_of<Code>(engine, {0, 1, ones, ones / 2 + 1, engine(), engine()}) & ones;
    const Code sign = engine() & f.sign_bit();
    return sign | static_cast<Code>(std::clamp(field, 0, top)) << f.mantissa_bits | mantissa;
  };
  std::vector<std::array<Code, 3>> all;
  for (int i = 0; i < count; ++i) {
    const int spread = std::min(top, one_of(engine, {1, f.mantissa_bits + 3, 60}));
    const int first = one_of(engine, {between(engine, 0, top), between(engine, 0, top), f.bias,
                                      f.bias / 2, f.bias + f.bias / 2, 1, top - 1});
    const int second = first + between(engine, -spread, spread);
    all.push_back({code(first), code(second),
                   code(first + second - f.bias + between(engine, -spread, spread))});
  }
  return all;
}

TEST(LowFloatCodes, EveryPairUpTo8BitsAgreesWithTheOracle) {
  Engine engine(6);
  for (const Subject& subject : small_formats()) {
    const Code count = Code{1} << subject.format.bits();
    for (Code pair = 0; pair < count * count; ++pair) {
      const Code b = pair % count;
      for (int operation = 0; operation < (b == 0 ? operation_count : root); ++operation) {
        check(subject, operation, pair / count, b, engine() % count,
              static_cast<std::uint32_t>(engine()));
        if (HasFatalFailure()) return;
      }
    }
  }
}

TEST(LowFloatCodes, WiderFormatsAgreeWithTheOracle) {
  Engine engine(7);
  for (const Subject& subject : wide_formats()) {
    for (const auto& [a, b, c] : triples(subject.format, 15000)) {
      for (int operation = 0; operation < operation_count; ++operation) {
        check(subject, operation, a, b, c, static_cast<std::uint32_t>(engine()));
        if (HasFatalFailure()) return;
      }
    }
  }
}

TEST(LowFloatCodes, ConversionsAgreeWithTheOracle) {
  Engine engine(8);
  for (const auto& subjects : {small_formats(), wide_formats()}) {
    for (const Subject& subject : subjects) {
      for (const double x : probes<double>(subject.format, engine, 50)) {
        if (std::isnan(x)) continue;
        ASSERT_TRUE(agrees(
            oracle::convert(x, subject.format), static_cast<std::uint32_t>(engine()),
            [&](Rounding mode, std::uint32_t random) { return subject.convert(x, mode, random); }))
            << format_name(subject.format) << ": " << x;
      }
    }
  }
}

// On x86 this compares the exception flags too, so it fails if any operation on doubles is inexact.
TEST(LowFloatCodes, IgnoreTheCallersState) {
  for (const auto& subjects : {small_formats(), wide_formats()}) {
    for (const Subject& subject : subjects) {
      if (!subject.format.has_nan()) continue;
      SCOPED_TRACE(format_name(subject.format));
      const auto operands = triples(subject.format, 2000);
      expect_same_in_every_state([&](Results& results) {
        for (const auto& [a, b, c] : operands) {
          for (int operation = 0; operation < operation_count; ++operation) {
            for (const Rounding mode : {Rounding::near, Rounding::down}) {
              results.add(subject.named(operation, a, b, c, mode, 0));
            }
          }
        }
      });
    }
  }
}

TEST(LowFloatCodes, ThreadsFillOneTableTogether) {
  using X = LowFloat<3, 4>;
  const auto multiply_all = [](int& wrong) {
    for (Code pair = 0; pair < 1 << 16; ++pair) {
      const X a = X::from_code(pair >> 8);
      const X b = X::from_code(pair);
      wrong += same((a * b).value(), multiply(a.value(), b.value(), X::format)) ? 0 : 1;
    }
  };
  std::array<int, 2> wrong{};
  std::thread other(multiply_all, std::ref(wrong[0]));
  multiply_all(wrong[1]);
  other.join();
  EXPECT_EQ(wrong, (std::array{0, 0}));
}

}  // namespace
}  // namespace halp::test
