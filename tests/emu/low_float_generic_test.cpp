// Code that was written for float, run on LowFloat and Rounded.
#include <gtest/gtest.h>

#include <complex>
#include <numeric>
#include <sstream>
#include <unordered_set>

#include "halp/emu/low_float.hpp"
#include "halp/emu/low_float_fmt.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Half = LowFloat<5, 10>;
using Brain = LowFloat<8, 7>;
using Single = LowFloat<8, 23>;
using Fp8 = BasicFloat<formats::e4m3fn>;
using Up = Rounded<Half, Rounding::up>;
using Down = Rounded<Half, Rounding::down>;
using Noisy = Rounded<Half, Rounding::stoc>;

template <class A, class B>
concept Mixes = requires(A a, B b) {
  a + b;
}
|| requires(A a, B b) { a *= b; }
|| requires(A a, B b) { a < b; }
|| requires(A a, B b) { a == b; }
|| requires(A a, B b) { a = b; }
|| requires(A a, B b) { pow(a, b); };

// Nothing is evaluated in a wider type, and two formats or modes meet only through a cast.
static_assert(Mixes<Half, Half> && Mixes<Half, double> && Mixes<Half, long>);
static_assert(!Mixes<Half, Brain> && !Mixes<Half, Fp8> && !Mixes<Half, Up> && !Mixes<Up, Down>);
static_assert(!std::is_assignable_v<double&, Half> && !std::is_assignable_v<float&, Up>);
static_assert(std::is_same_v<decltype(2.0 * Half()), Half>);
static_assert(std::is_same_v<decltype(pow(2.0, Up())), Up>);
static_assert(std::is_same_v<Rounded<Up, Rounding::near>, Half>);
static_assert(sizeof(Noisy) == 2 && std::is_trivial_v<Noisy>);

static_assert((2 * Half(3) + 1).code() == 0x4700 && (Up(1) / 3).code() == 0x3556);
static_assert(Noisy(0.5).code() == 0x3800);
static_assert(std::numeric_limits<Up>::round_style == std::round_toward_infinity);
static_assert(std::numeric_limits<Noisy>::round_error() == 1);

template <class T>
std::vector<T> generic(T x, T y) {
  using std::fdim, std::frexp, std::hypot, std::ilogb, std::logb, std::lround, std::modf;
  using std::nearbyint, std::remainder, std::remquo, std::scalbn, std::sqrt, std::fpclassify;
  T s = 0;
  s += 2 * x + 1;
  s -= y / 3 - 0.1F;
  s *= 1.5F;
  s /= 7U;
  T t = x;
  const T before = t++;
  ++t;
  const T middle = t--;
  --t;
  int exponent = 0;
  const T fraction = frexp(x, &exponent);
  T whole = 0;
  const T part = modf(x, &whole);
  int quotient = 0;
  const T rest = remquo(x, y, &quotient);
  const bool is_finite = x - x == 0;
  return {s,
          before,
          middle,
          t,
          x > 0 ? sqrt(x) : 0,
          fraction,
          T(is_finite ? exponent : 0),
          whole,
          part,
          rest,
          T(ilogb(x)),
          logb(x),
          scalbn(x, -7),
          fdim(x, y),
          nearbyint(x),
          remainder(x, y),
          T(fpclassify(x)),
          std::max<T>(x, 1),
          T(1 <= y),
          T(x != 0),
          T(-100 < x && x < 100 ? lround(x) : 0)};
}

TEST(LowFloatGeneric, GivesTheBitsOfFloatInItsFormat) {
  Engine engine(1);
  std::vector<float> values = probes<float>(formats::fp32, engine, 2);
  values.insert(values.end(), {2.5F, -3.75F, 0.3F, 99.5F});
  for (const float x : values) {
    for (const float y : {0.75F, -3.0F, 0.0F, x}) {
      const std::vector<float> expected = generic(x, y);
      const std::vector<Single> actual = generic<Single>(x, y);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        ASSERT_PRED2(same, actual[i].value(), expected[i]) << i << " of " << x << ", " << y;
      }
    }
  }
}

TEST(LowFloatGeneric, APlainNumberIsRoundedFirst) {
  // In a double, the sum would be just over a tie.
  EXPECT_EQ((Half(2048) + 1.0001).value(), 2048);
  EXPECT_TRUE(Half(0.1) == 0.1);
  EXPECT_EQ((Up(0) + 0.1).code(), 0x2E67);
  EXPECT_EQ(Brain(std::int64_t{16973823}).value(), 16908288);
}

TEST(LowFloatGeneric, AnIntegerExponentIsNotRounded) {
  EXPECT_EQ(pow(Fp8(3), 2).value(), 9);
  EXPECT_EQ(pow(Fp8(-1), 17).value(), -1);
  EXPECT_EQ(pow(Half(9), 0.5).value(), 3);
  EXPECT_EQ(pow(2, Half(5)).value(), 32);
}

TEST(LowFloatGeneric, FunctionsDoNotOverflowOnTheWay) {
  EXPECT_EQ(hypot(Half(200), Half(300), Half(600)).value(), 700);
  EXPECT_EQ(tgamma(Half(6)).value(), 120);
  EXPECT_EQ(lgamma(Half(101)).value(), 363.75);  // ln 100! = 363.739...
}

TEST(LowFloatGeneric, NextafterLeavesZeroInAFormatThatFlushes) {
  using Flushed = LowFloat<5, 10, FormatOptions{.subnormals = Subnormals::flush}>;
  EXPECT_EQ(nextafter(Flushed(0), 1).value(), 0x1p-14);
  EXPECT_EQ(nextafter(Flushed(0), -1).value(), -0x1p-14);
  EXPECT_EQ(nextafter(Flushed(0x1p-14), 0).code(), 0);
}

TEST(LowFloatGeneric, EqualNumbersHashAlike) {
  std::unordered_set<Fp8> all;
  for (std::uint64_t code = 0; code < 256; ++code) {
    if (const Fp8 x = Fp8::from_code(code); !isnan(x)) all.insert(x);
  }
  EXPECT_EQ(all.size(), 253U);  // Two NaNs, and two zeros that are one.
  EXPECT_EQ(std::hash<Fp8>()(0.0), std::hash<Fp8>()(-0.0));
}

template <class T>
double read(const char* text) {
  std::istringstream in(text);
  T x = 7;
  return in >> x ? x.value() : not_a_number;
}

TEST(LowFloatGeneric, TextIsRoundedOnce) {
  EXPECT_EQ(read<Half>("1.00048828125"), 1);
  EXPECT_EQ(read<Half>(" 1.000488281250000000000000000000000000000000001"), 1 + 0x1p-10);
  EXPECT_EQ(read<Half>("-1.00146484374999999999999999999999999999999999"), -1 - 0x1p-10);
  EXPECT_EQ(read<Up>("1e-9999"), 0x1p-24);
  EXPECT_EQ(read<Down>("-1e-9999"), -0x1p-24);
  EXPECT_EQ(read<Down>("0.25"), 0.25);
  EXPECT_EQ(read<Half>("1e9"), infinity);
  EXPECT_EQ((read<LowFloat<11, 52>>("0.1")), 0.1);
  EXPECT_PRED2(same, read<Half>("-0"), -0.0);
  for (const char* bad : {"", "x", "-", "1e"}) EXPECT_TRUE(std::isnan(read<Half>(bad))) << bad;

  std::istringstream in("1.5,2e1 3");
  Half a = 0, b = 0, c = 0;
  char comma = 0;
  EXPECT_TRUE(in >> a >> comma >> b >> c);
  EXPECT_EQ(fmt::format("{}{}{} {}", a, comma, b, Up(c)), "1.5,20 3");
  EXPECT_TRUE(in.eof());
  EXPECT_EQ(std::fegetround(), FE_TONEAREST);
}

TEST(LowFloatGeneric, Complex) {
  using Z = std::complex<Half>;
  const Z z(3, 4);
  EXPECT_EQ(z * Z(1, -2) + Half(1), Z(12, -2));
  EXPECT_EQ(Z(11, -2) / z, Z(1, -2));
  EXPECT_EQ(abs(z), 5);
  EXPECT_EQ(conj(z) * z, norm(z));
  EXPECT_EQ(sqrt(z), Z(2, 1));
  EXPECT_EQ(pow(z, 2), Z(-7, 24));
  EXPECT_EQ(pow(z, 0.5), pow(z, Half(0.5)));
  EXPECT_NE(pow(z, 0.5F), Z(1));
  EXPECT_EQ(arg(z), std::atan2(4, 3));
  EXPECT_EQ(exp(Z(0, 1)), Z(std::cos(1), std::sin(1)));
  // 47² = 2209 is rounded to 2208 before the subtraction.
  EXPECT_EQ((Z(47, 46) * Z(47, 48)).real(), 0);
}

/// Where the harmonic sum stops growing, and at which term.
template <class T>
std::pair<double, int> harmonic_limit() {
  T sum = 0;
  int i = 1;
  for (; sum + 1.0 / i != sum; ++i) sum += 1.0 / i;
  return {sum.value(), i};
}

TEST(LowFloatGeneric, HarmonicSumsAreHighamAndPraneshs) {
  EXPECT_EQ(harmonic_limit<Half>(), std::pair(7.0859375, 513));
  EXPECT_EQ(harmonic_limit<Brain>(), std::pair(5.0625, 65));
}

TEST(Rounded, EveryKindOfOperationTakesTheMode) {
  const auto results = []<class T>(T x) {
    return std::vector{T(0.1).code(),    T(Single(0.1)).code(),  (x / 7).code(),
                       sqrt(x).code(),   fma(x, 1e-4, x).code(), exp(x).code(),
                       pow(x, 9).code(), ldexp(x, -25).code()};
  };
  const auto low = results(Down(3));
  const auto high = results(Up(3));
  for (std::size_t i = 0; i < low.size(); ++i) EXPECT_EQ(low[i] + 1, high[i]) << i;
  EXPECT_TRUE(signbit(Down(1) - 1));
  EXPECT_EQ(Half(Up(0.1)).code(), 0x2E67);
}

TEST(Rounded, FunctionsTakeTheModeBeyondADoublesRange) {
  for (const Down huge :
       {exp(Down(1000)), exp2(Down(2000)), expm1(Down(1000)), cosh(Down(-800)),
        -Down(sinh(Up(-800))), tgamma(Down(200)), pow(Down(10), 400), pow(Down(10), 400.0)}) {
    EXPECT_EQ(huge.value(), 65504);
  }
  for (const Up tiny : {exp(Up(-1000)), erfc(Up(30)), pow(Up(10), -400)}) {
    EXPECT_EQ(tiny.value(), 0x1p-24);
  }
  for (const Down exact :
       {exp(Down(infinity)), tgamma(Down(0)), pow(Down(0), -1), pow(Down(2), infinity)}) {
    EXPECT_EQ(exact.value(), infinity);
  }
  for (const Up exact : {exp(Up(-infinity)), sinh(Up(0)), pow(Up(0), 2), pow(Up(2), -infinity)}) {
    EXPECT_EQ(exact.value(), 0);
  }
  EXPECT_EQ(exp(Up(1000)).value(), infinity);
  EXPECT_EQ(exp(Down(-1000)).value(), 0);
}

template <class T>
void expect_one_draw_for_each_operation() {
  using X = Rounded<T, Rounding::stoc>;
  const auto stoc = Rounding::stoc;
  seed_rounding(3);
  std::vector<double> actual(100);
  for (double& value : actual) value = sqrt((X(1.25) * 7 + 0.125 - 0.25) / 3).value();
  seed_rounding(3);
  for (const double value : actual) {
    double x = multiply(1.25, 7, T::format, stoc);
    x = subtract(add(x, 0.125, T::format, stoc), 0.25, T::format, stoc);
    ASSERT_EQ(value, sqrt(divide(x, 3, T::format, stoc), T::format, stoc));
  }
  EXPECT_NE(std::ranges::min(actual), std::ranges::max(actual));
}

TEST(Rounded, StochasticOperatorsDrawFromTheThreadsStream) {
  expect_one_draw_for_each_operation<Half>();
  expect_one_draw_for_each_operation<Fp8>();
}

TEST(Rounded, StochasticLiteralsAreUnbiased) {
  seed_rounding(4);
  int ups = 0;
  for (int i = 0; i < 4096; ++i) ups += Noisy(1 + 0x1p-12) > 1 ? 1 : 0;
  EXPECT_NEAR(ups, 1024, 5 * std::sqrt(4096 * 0.25 * 0.75));  // Five standard deviations.
}

// kernel_bits.hpp's streams, with this test in the place of shared memory and the GPU's registers.
TEST(Rounded, KernelThreadsHaveStreamsOfTheirOwn) {
  using detail::KernelStream, detail::KernelThread;
  const auto draws = [](KernelStream& stream, KernelThread thread, std::uint64_t time) {
    std::vector<std::uint32_t> bits(1000);
    for (std::uint32_t& word : bits) word = stream.draw(thread, [=] { return time; });
    return bits;
  };
  const auto seeded = [&](KernelThread thread, std::uint64_t seed, std::uint64_t time) {
    KernelStream stream = KernelStream::seeded(thread, seed);
    return draws(stream, thread, time);
  };
  EXPECT_EQ(seeded({1, 5}, 42, 100), seeded({2, 5}, 42, 200));

  std::vector all{seeded({1, 5}, 42, 0), seeded({1, 6}, 42, 0), seeded({1, 5}, 43, 0)};
  for (const auto& [launch, time] : {std::pair(2U, 0U), std::pair(3U, 0U), std::pair(3U, 1U)}) {
    KernelStream left_over = KernelStream::seeded({1, 5}, 42);
    all.push_back(draws(left_over, {launch, 5}, time));
  }
  std::unordered_set<std::uint32_t> distinct;
  for (const auto& bits : all) distinct.insert(bits.begin(), bits.end());
  EXPECT_GE(distinct.size(), 5999U);  // 6,000 random words hold 0.004 equal pairs on average.
}

}  // namespace
}  // namespace halp::test
