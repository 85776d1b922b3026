// The odds of stochastic rounding, and the independence of the random bits behind it.
#include <gtest/gtest.h>

#include <functional>
#include <set>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/array.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using testing::AssertionResult;

constexpr Rounding stoc = Rounding::stoc;
constexpr std::uint64_t trials = std::uint64_t{1} << 18;

/// Whether `count` is a plausible draw from the binomial distribution of `trials` and `p`.
///
/// With variance v, Bernstein's inequality bounds the chance of a deviation beyond t by
/// 2·exp(-t² / (2v + 2t/3)). The bound below solves that for a chance of 10^-9. This file checks
/// fewer than 10^5 counts, so an ideal generator would pass with all but one seed in 10^4.
AssertionResult is_binomial(std::uint64_t count, double p) {
  const double mean = trials * p;
  const double log_odds = std::log(2 / 1e-9);
  const double bound =
      log_odds / 3 + std::sqrt(log_odds * log_odds / 9 + 2 * log_odds * mean * (1 - p));
  if (std::fabs(static_cast<double>(count) - mean) <= bound) return testing::AssertionSuccess();
  return testing::AssertionFailure() << count << " is not within " << bound << " of " << mean;
}

/// Whether `draw` gives `outer` with probability `p`, and otherwise `inner`.
AssertionResult has_odds(const std::function<double(std::uint32_t)>& draw, double inner,
                         double outer, double p) {
  const RandomStream stream(std::bit_cast<std::uint64_t>(outer * p));
  std::uint64_t count = 0;
  for (std::uint64_t i = 0; i < trials; ++i) {
    const double x = draw(stream.bits(i));
    if (same(x, outer)) {
      ++count;
    } else if (!same(x, inner)) {
      return testing::AssertionFailure() << x << " is neither neighbour";
    }
  }
  return is_binomial(count, p);
}

struct Case {
  Format format;
  double inner;
  double outer;
};

/// Normal, at the end of a binade, subnormal, and below the least value, in several formats.
constexpr std::array cases{
    Case{formats::fp16, 1, 1 + 0x1p-10},
    Case{formats::fp16, -2 + 0x1p-10, -2},
    Case{formats::fp16, 5 * 0x1p-24, 6 * 0x1p-24},
    Case{formats::fp16, 0, 0x1p-24},
    Case{formats::fp16, -0.0, -0x1p-24},
    Case{formats::bf16, 256, 258},
    Case{formats::bf16, 0x1p-133, 0x1p-132},
    Case{formats::bf16, 0, 0x1p-133},
    Case{formats::e4m3fn, 416, 448},
    Case{formats::e4m3fn, 7 * 0x1p-9, 0x1p-6},
    Case{formats::e4m3fnuz, 0, -0x1p-10},
    Case{formats::e2m1fn, 0, 0.5},
    Case{formats::e8m0, 4, 8},
    Case{Format::make(4, 3, {.subnormals = Subnormals::none}), 0, 0x1p-6},
};

/// Each has few enough bits that every case's input is exact in a float.
constexpr std::array fractions{0x1p-10, 0.25, 0.5, 0.671875, 1 - 0x1p-10};

TEST(Stochastic, ConversionIsUnbiased) {
  for (const Case& c : cases) {
    for (const double p : fractions) {
      const double x = c.inner + p * (c.outer - c.inner);
      EXPECT_TRUE(
          has_odds([&](auto r) { return round(x, c.format, stoc, r); }, c.inner, c.outer, p))
          << x << " in " << format_name(c.format);
    }
  }
}

TEST(Stochastic, ArraysAreUnbiased) {
  std::uint64_t seed = 0;
  for (const Case& c : cases) {
    for (const double p : fractions) {
      std::vector<float> x(trials, static_cast<float>(c.inner + p * (c.outer - c.inner)));
      round(x, x, c.format, stoc, {RandomStream(++seed)});
      const auto outward = static_cast<std::uint64_t>(std::count(x.begin(), x.end(), c.outer));
      const auto inward = static_cast<std::uint64_t>(std::count(x.begin(), x.end(), c.inner));
      EXPECT_EQ(outward + inward, trials);
      EXPECT_TRUE(is_binomial(outward, p)) << c.outer << " in " << format_name(c.format);
    }
  }
}

TEST(Stochastic, ArithmeticIsUnbiased) {
  for (const Case& c : cases) {
    SCOPED_TRACE(testing::Message() << c.outer << " in " << format_name(c.format));
    const Format& f = c.format;
    const double gap = c.outer - c.inner;
    const double x = c.inner + gap / 8;
    const auto check = [&c](const std::function<double(std::uint32_t)>& draw, double p) {
      return has_odds(draw, c.inner, c.outer, p);
    };
    EXPECT_TRUE(check([&](auto r) { return add(c.inner, gap / 8, f, stoc, r); }, 0.125));
    EXPECT_TRUE(check([&](auto r) { return subtract(c.outer, gap / 8, f, stoc, r); }, 0.875));
    EXPECT_TRUE(check([&](auto r) { return multiply(x / 4, 4, f, stoc, r); }, 0.125));
    EXPECT_TRUE(check([&](auto r) { return divide(3 * c.inner + gap, 3, f, stoc, r); }, 1.0 / 3));
    EXPECT_TRUE(check([&](auto r) { return fma(gap, 0.3, c.inner, f, stoc, r); }, 0.3));
    if (x > 0) {
      EXPECT_TRUE(check([&](auto r) { return sqrt(x * x, f, stoc, r); }, 0.125));
    }
  }
}

TEST(Stochastic, HalfTheLeastSubnormalGoesEachWayEqually) {
  EXPECT_TRUE(
      has_odds([](auto r) { return round(0x1p-25, formats::fp16, stoc, r); }, 0, 0x1p-24, 0.5));
}

TEST(Stochastic, StickyBitsDoNotSkewTheOdds) {
  EXPECT_TRUE(has_odds([](auto r) { return add(1, 0x1p-12, formats::bf16, stoc, r); }, 1,
                       1 + 0x1p-7, 1.0 / 32));
  EXPECT_TRUE(has_odds([](auto r) { return add(1, 0x1p-100, formats::bf16, stoc, r); }, 1,
                       1 + 0x1p-7, 0x1p-93));
  EXPECT_TRUE(has_odds([](auto r) { return add(1, 0x1p-100, formats::fp64, stoc, r); }, 1,
                       1 + 0x1p-52, 0x1p-48));
}

TEST(Stochastic, ExactValuesNeverMove) {
  for (const Case& c : cases) {
    for (const std::uint32_t random : {0U, 0x80000000U, 0xFFFFFFFFU}) {
      EXPECT_EQ(round(c.outer, c.format, stoc, random), c.outer);
    }
  }
}

using Sequence = std::function<std::uint32_t(std::uint64_t)>;

Sequence words(RandomStream stream, std::uint64_t first = 0) {
  return [=](std::uint64_t i) { return stream.bits(first + i); };
}

/// Whether pairs of words fall evenly on a 16 × 16 grid. Their leading bits, which pick the cell,
/// are the ones that decide nearly every rounding.
AssertionResult independent(const Sequence& a, const Sequence& b) {
  std::array<std::uint64_t, 256> cells{};
  for (std::uint64_t i = 0; i < trials; ++i) ++cells[(a(i) >> 28) * 16 + (b(i) >> 28)];
  for (const std::uint64_t count : cells) {
    if (AssertionResult result = is_binomial(count, 1.0 / 256); !result) return result;
  }
  // Sums of cells show a weak but widespread dependence that no one cell would.
  for (unsigned mask = 1; mask < 256; ++mask) {
    std::uint64_t odd = 0;
    for (unsigned cell = 0; cell < 256; ++cell) odd += std::popcount(cell & mask) % 2 * cells[cell];
    if (AssertionResult result = is_binomial(odd, 0.5); !result) return result;
  }
  return testing::AssertionSuccess();
}

TEST(RandomStream, TheTestOfIndependenceCanFail) {
  const Sequence a = words(RandomStream(1));
  const Sequence b = words(RandomStream(2));
  EXPECT_FALSE(independent(a, a));
  EXPECT_FALSE(independent(a, [&](std::uint64_t i) { return i % 32 == 0 ? a(i) : b(i); }));
}

TEST(RandomStream, EveryBitIsFair) {
  const RandomStream stream(1);
  for (int bit = 0; bit < 32; ++bit) {
    std::uint64_t ones = 0;
    for (std::uint64_t i = 0; i < trials; ++i) ones += stream.bits(i) >> bit & 1;
    EXPECT_TRUE(is_binomial(ones, 0.5)) << "bit " << bit;
  }
}

TEST(RandomStream, SeedsAndForksAreIndependent) {
  const RandomStream root(0);
  const std::array streams{root,
                           RandomStream(1),
                           RandomStream(std::uint64_t{1} << 32),
                           root.fork(0),
                           root.fork(1),
                           root.fork(0).fork(0),
                           root.fork(0).fork(1),
                           root.fork(1).fork(0),
                           RandomStream(1).fork(0),
                           RandomStream(1).fork(1)};
  for (std::size_t i = 0; i < streams.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      EXPECT_TRUE(independent(words(streams[i]), words(streams[j]))) << i << " and " << j;
    }
  }
}

TEST(RandomStream, IndicesAreIndependent) {
  const RandomStream stream(2);
  // Neighbours in a row or a column, and the same place in other segments. RandomStream does not
  // promise independence at multiples of 2^25 within a segment.
  std::vector<std::uint64_t> lags{3, 5, 7, 10, 784, 1000, 0x100000000, 0x200000000};
  for (int shift = 0; shift < 25; ++shift) lags.push_back(std::uint64_t{1} << shift);
  for (const std::uint64_t lag : lags) {
    // Runs of `lag` indices alternate between the two sequences, so no word is used twice.
    const auto index = [lag](std::uint64_t i) { return i / lag * 2 * lag + i % lag; };
    EXPECT_TRUE(independent([&](std::uint64_t i) { return stream.bits(index(i)); },
                            [&](std::uint64_t i) { return stream.bits(index(i) + lag); }))
        << "lag " << lag;
  }
}

TEST(RandomStream, OneElementIsIndependentFromStepToStep) {
  const RandomStream root(3);
  EXPECT_TRUE(independent([&](std::uint64_t i) { return root.fork(2 * i).bits(9); },
                          [&](std::uint64_t i) { return root.fork(2 * i + 1).bits(9); }));
  EXPECT_TRUE(independent([](std::uint64_t i) { return RandomStream(2 * i).bits(0); },
                          [](std::uint64_t i) { return RandomStream(2 * i + 1).bits(0); }));
}

TEST(RandomStream, NoTwoShortPathsGiveTheSameStream) {
  std::vector<RandomStream> streams;
  for (int seed = -16; seed < 16; ++seed) {
    const RandomStream root(static_cast<std::uint64_t>(seed));
    streams.push_back(root);
    for (int step = -16; step < 16; ++step) {
      const RandomStream child = root.fork(static_cast<std::uint64_t>(step));
      streams.push_back(child);
      for (std::uint64_t tensor = 0; tensor < 4; ++tensor) streams.push_back(child.fork(tensor));
    }
  }
  // Some 5,000 random 64-bit prints would coincide with a chance of 10^-12.
  std::set<std::uint64_t> prints;
  for (const RandomStream& s : streams) prints.insert(std::uint64_t{s.bits(0)} << 32 | s.bits(1));
  EXPECT_EQ(prints.size(), streams.size());
}

TEST(RandomStream, TwoTensorsRoundIndependently) {
  const RandomStream step = RandomStream(4).fork(0);
  std::vector<float> a(trials, 1 + 0x1p-8F);
  std::vector<float> b = a;
  round(a, a, formats::bf16, stoc, {step.fork(0)});
  round(b, b, formats::bf16, stoc, {step.fork(1)});
  std::uint64_t equal = 0;
  for (std::size_t i = 0; i < trials; ++i) equal += a[i] == b[i] ? 1 : 0;
  EXPECT_TRUE(is_binomial(equal, 0.5));
}

}  // namespace
}  // namespace halp::test
