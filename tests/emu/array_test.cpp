// The array kernels against the scalar functions, on every SIMD target.
#include "halp/emu/array.hpp"

#include <gmock/gmock.h>

#include <set>
#include <sstream>
#include <string>

#include "halp/emu/error.hpp"
#include "halp/emu/scaled_array.hpp"
#include "halp/emu/simd.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using testing::AllOf;
using testing::AssertionResult;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::uint64_t segment_length = std::uint64_t{1} << 32;

template <class T>
std::uint64_t bits_of(T x) {
  if constexpr (std::floating_point<T>) {
    return std::bit_cast<Bits<T>>(x);
  } else {
    return x;
  }
}

template <class In, class Out>
AssertionResult same_bits(const std::vector<In>& in, const Out* actual,
                          const std::vector<Out>& expected) {
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (bits_of(actual[i]) == bits_of(expected[i])) continue;
    std::ostringstream text;
    text << "on " << simd_target() << ", element " << i << " of " << in.size() << " has bits "
         << std::hex << bits_of(in[i]) << " and gives " << bits_of(actual[i]) << ", not "
         << bits_of(expected[i]);
    return testing::AssertionFailure() << text.str();
  }
  return testing::AssertionSuccess();
}

std::string describe(const Format& format, Rounding mode) {
  return format_name(format) + ", " + std::string(rounding_names.name(mode));
}

template <class T>
std::vector<T> round_each(const std::vector<T>& in, const Format& format, Rounding mode,
                          const RandomBits& random) {
  std::vector<T> out(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) {
    out[i] = static_cast<T>(round(in[i], format, mode, random.stream->bits(random.first + i)));
  }
  return out;
}

/// Values spread over fp16's range and a little beyond, nearly all of them inexact.
template <class T>
std::vector<T> random_values(std::size_t size, Engine& engine) {
  std::vector<T> result(size);
  for (T& x : result) {
    const auto fraction = static_cast<T>(static_cast<std::int64_t>(engine())) * T{0x1p-63};
    x = std::ldexp(fraction, between(engine, -26, 17));
  }
  return result;
}

/// The probes, then values at and just under the point where their own random word turns the
/// result, which random values would almost never hit.
template <class T>
std::vector<T> hard_values(const Format& format, const RandomBits& random, Engine& engine) {
  std::vector<T> result = probes<T>(format, engine, 8);
  for (const Gap& gap : gaps(format, engine, 8)) {
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t draw = random.stream->bits(random.first + result.size()) / 2;
      const auto x = static_cast<T>(gap.low + (1 - draw * 0x1p-31) * gap.width);
      result.push_back(i % 2 == 0 ? x : -std::nextafter(x, T{0}));
    }
  }
  // One tiny value sends its whole vector to the scalar code, so each probe also gets a turn among
  // values of its own size.
  std::vector<T> sorted = result;
  std::sort(sorted.begin(), sorted.end(),
            [](T a, T b) { return bits_of(std::fabs(a)) > bits_of(std::fabs(b)); });
  result.insert(result.end(), sorted.begin(), sorted.end());
  result.insert(result.end(), 48, T{-0.0});
  return result;
}

template <class T, class Code>
void check_encode(std::vector<T> in, const Format& format, Rounding mode,
                  const RandomBits& random) {
  std::vector<Code> expected(in.size());
  for (std::size_t i = 0; i < in.size(); ++i) {
    if (std::isnan(in[i]) && !format.has_nan()) in[i] = 0;
    expected[i] =
        static_cast<Code>(encode(in[i], format, mode, random.stream->bits(random.first + i)));
  }
  for_each_simd_target([&] {
    std::vector<Code> codes(in.size(), 0x55);
    encode(std::span<const T>(in), std::span(codes), format, mode, random);
    EXPECT_TRUE(same_bits(in, codes.data(), expected)) << "encode to " << describe(format, mode);
  });
}

template <class T, class Code>
void check_decode(const std::vector<Code>& codes, const Format& format) {
  std::vector<T> expected;
  expected.reserve(codes.size());
  for (const Code code : codes) expected.push_back(static_cast<T>(decode(code, format)));
  for_each_simd_target([&] {
    std::vector<T> out(codes.size(), T{0.3F});
    decode(std::span(codes), std::span(out), format);
    EXPECT_TRUE(same_bits(codes, out.data(), expected)) << "decode " << format_name(format);
  });
}

template <class T>
void check_format(const Format& format, Engine& engine) {
  const RandomBits random{RandomStream(engine()), engine()};
  const std::vector<T> in = hard_values<T>(format, random, engine);
  for (const Rounding mode : all_modes) {
    const std::vector<T> expected = round_each(in, format, mode, random);
    for_each_simd_target([&] {
      std::vector<T> out(in.size(), T{0.3F});
      round(in, out, format, mode, random);
      EXPECT_TRUE(same_bits(in, out.data(), expected)) << "round to " << describe(format, mode);
    });
    check_encode<T, std::uint64_t>(in, format, mode, random);
    if (testing::Test::HasFailure()) return;
  }
  if (!format.fits_in<T>()) return;

  std::vector<std::uint64_t> codes;
  const std::uint64_t binade = std::uint64_t{1} << format.mantissa_bits;
  for (const std::uint64_t code : {std::uint64_t{0}, binade, format.max_code()}) {
    for (std::uint64_t i = 0; i < 5; ++i) {
      codes.insert(codes.end(), {code + i - 2, (code + i - 2) ^ format.sign_bit()});
    }
  }
  while (codes.size() < 301) codes.push_back(engine());  // With junk above the format's width.
  check_decode<T>(codes, format);
}

void check_formats(const std::vector<Format>& all) {
  Engine engine(1);
  for (const Format& format : all) {
    ASSERT_TRUE(format.valid()) << format_name(format);
    check_format<float>(format, engine);
    check_format<double>(format, engine);
    if (testing::Test::HasFailure()) return;
  }
}

std::vector<Format> random_formats(std::size_t count, std::uint64_t seed) {
  Engine engine(seed);
  std::vector<Format> result(count);
  for (Format& format : result) format = random_format(engine);
  return result;
}

/// One format for each of the kernels' methods.
constexpr std::array representative_formats{formats::fp16,      formats::e4m3fnuz,   formats::bf16,
                                            Format::make(9, 3), Format::make(11, 4), formats::e8m0};

TEST(Simd, VisitsEachTargetOnceAndRestoresTheBest) {
  const std::string_view best = simd_target();
  std::vector<std::string_view> visited;
  for_each_simd_target([&visited] { visited.push_back(simd_target()); });
  ASSERT_FALSE(visited.empty());
  EXPECT_EQ(visited.front(), best);
  EXPECT_EQ(std::set(visited.begin(), visited.end()).size(), visited.size());
#ifdef __x86_64__
  EXPECT_GT(visited.size(), 1U);
#endif
  EXPECT_EQ(simd_target(), best);
}

TEST(Simd, RestoresTheBestTargetAfterAnException) {
  const std::string_view best = simd_target();
  std::string_view last;
  for_each_simd_target([&last] { last = simd_target(); });
  const auto fail_at_last = [last] {
    if (simd_target() == last) throw std::runtime_error("stop");
  };
  EXPECT_THROW(for_each_simd_target(fail_at_last), std::runtime_error);
  EXPECT_EQ(simd_target(), best);
}

TEST(ArrayEqualsScalar, NamedAndP3109Formats) {
  std::vector<Format> all;
  for (const NamedFormat& row : named_formats()) {
    all.insert(all.end(), {row.format, row.format.saturating()});
  }
  for (int precision = 1; precision < 8; ++precision) {
    all.insert(all.end(),
               {formats::p3109(8, precision, true), formats::p3109(8, precision, false)});
  }
  check_formats(all);
}

TEST(ArrayEqualsScalar, ExtremeWidths) {
  std::vector<Format> all;
  for (const int e : {1, 2, 7, 8, 9, 10, 11}) {
    for (const int m : {0, 1, 21, 22, 23, 24, 50, 51, 52}) {
      all.push_back(Format::make(e, m));
      if (e > 1) all.push_back(Format::make(e, m, {.subnormals = Subnormals::none}));
    }
  }
  check_formats(all);
}

TEST(ArrayEqualsScalar, RandomFormats) { check_formats(random_formats(500, 2)); }
TEST(ArrayExhaustive, ManyRandomFormats) { check_formats(random_formats(3000, 3)); }

template <class Code>
void check_code_type(const Format& format) {
  Engine engine(4);
  const RandomBits random{RandomStream(4), 17};
  // Longer than the strips that the conversion works in, and no multiple of them.
  const std::size_t size = 3333;
  for (const Rounding mode : {Rounding::near, Rounding::stoc}) {
    check_encode<float, Code>(random_values<float>(size, engine), format, mode, random);
    check_encode<double, Code>(random_values<double>(size, engine), format, mode, random);
  }
  std::vector<Code> codes(65536 + 7);
  for (std::size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<Code>(i * 0x10001);
  check_decode<float>(codes, format);
  check_decode<double>(codes, format);
}

TEST(ArrayEqualsScalar, EachCodeType) {
  check_code_type<std::uint8_t>(formats::e2m1fn);
  check_code_type<std::uint8_t>(formats::e4m3fn);
  check_code_type<std::uint8_t>(formats::e8m0);
  check_code_type<std::uint16_t>(formats::fp16);
  check_code_type<std::uint16_t>(formats::bf16);
  check_code_type<std::uint32_t>(formats::tf32);
  check_code_type<std::uint32_t>(formats::fp32);
}

/// Rounds `size` values to `offset` places into a buffer, from elsewhere and then in place, and
/// checks that the rest of the buffer is untouched.
template <class T>
void check_layout(std::size_t size, std::size_t offset, const Format& format, Rounding mode,
                  Engine& engine) {
  const RandomBits random{RandomStream(engine()), engine()};
  const T fence = T{0.3F};
  std::vector<T> in = random_values<T>(size, engine);
  for (std::size_t i = 5; i < size; i += 101) in[i] = std::numeric_limits<T>::min() / 3;
  const std::vector<T> expected = round_each(in, format, mode, random);
  for_each_simd_target([&] {
    for (const bool in_place : {false, true}) {
      std::vector<T> buffer(offset + size + 16, fence);
      const std::span<T> out(buffer.data() + offset, size);
      if (in_place) std::copy(in.begin(), in.end(), out.begin());
      round(in_place ? out : std::span(in), out, format, mode, random);
      ASSERT_TRUE(same_bits(in, out.data(), expected))
          << describe(format, mode) << ", offset " << offset << (in_place ? ", in place" : "");
      const auto intact = std::count(buffer.data(), out.data(), fence) +
                          std::count(buffer.end() - 16, buffer.end(), fence);
      ASSERT_EQ(static_cast<std::size_t>(intact), offset + 16);
    }
  });
}

TEST(ArrayEqualsScalar, AnyLengthAndAlignmentApartOrInPlace) {
  Engine engine(5);
  for (const Format& format : representative_formats) {
    for (const Rounding mode : {Rounding::near, Rounding::up, Rounding::stoc}) {
      // Long arrays start with a scalar head that aligns the output.
      for (std::size_t i = 0; i <= 33 && !HasFailure(); ++i) {
        for (const std::size_t size : {i, 1024 + 3 * i}) {
          check_layout<float>(size, i % 16, format, mode, engine);
          check_layout<double>(size, i % 16, format, mode, engine);
        }
      }
    }
  }
}

TEST(ArrayEqualsScalar, ArraysLargeEnoughForStreamingStores) {
  constexpr std::size_t bytes = (std::size_t{16} << 20) + 1000;
  Engine engine(6);
  check_layout<float>(bytes / sizeof(float), 1, formats::e4m3fn, Rounding::stoc, engine);
  check_layout<double>(bytes / sizeof(double), 3, Format::make(11, 4, {.bias = 1030}),
                       Rounding::down, engine);
}

template <class T>
void check_pieces(const Format& format, std::uint64_t first, Engine& engine) {
  const RandomStream stream(engine());
  const std::vector<T> in = random_values<T>(5000, engine);
  const std::vector<T> expected = round_each(in, format, Rounding::stoc, {stream, first});
  for_each_simd_target([&] {
    std::vector<T> whole(in.size());
    round(in, whole, format, Rounding::stoc, {stream, first});
    EXPECT_TRUE(same_bits(in, whole.data(), expected)) << format_name(format) << " at " << first;

    std::vector<T> pieces(in.size());
    for (std::size_t end = in.size(); end > 0;) {
      const std::size_t size = std::min<std::size_t>(end, 1 + engine() % 700);
      end -= size;
      round(std::span(in).subspan(end, size), std::span(pieces).subspan(end, size), format,
            Rounding::stoc, {stream, first + end});
    }
    EXPECT_TRUE(same_bits(in, pieces.data(), whole)) << format_name(format) << " at " << first;
  });
  check_encode<T, std::uint64_t>(in, format, Rounding::stoc, {stream, first});
}

TEST(ArrayInPieces, EqualsTheWholeEvenAcrossSegments) {
  Engine engine(7);
  for (const Format& format : representative_formats) {
    for (const std::uint64_t first : {std::uint64_t{0}, segment_length / 2 - 2501,
                                      segment_length - 2501, 7 * segment_length - 1}) {
      check_pieces<float>(format, first, engine);
      check_pieces<double>(format, first, engine);
    }
  }
}

TEST(Array, AResultBeyondFloatBecomesInfinity) {
  std::vector<float> values(40, std::numeric_limits<float>::max());
  round(values, values, Format::make(9, 3), Rounding::up);
  EXPECT_THAT(values, Each(HUGE_VALF));
}

TEST(ArrayErrors, LengthsMustMatch) {
  std::vector<float> three(3);
  std::vector<float> four(4);
  std::vector<std::uint8_t> codes(4);
  const auto names_both = [](const char* in, const char* out) {
    return ThrowsMessage<InputError>(AllOf(HasSubstr(in), HasSubstr(out)));
  };
  EXPECT_THAT([&] { round(three, four, formats::fp16); },
              names_both("input has 3", "output has 4"));
  EXPECT_THAT([&] { encode(three, std::span(codes), formats::e4m3); },
              names_both("input has 3", "output has 4"));
  EXPECT_THAT([&] { decode<std::uint8_t>(codes, three, formats::e4m3); },
              names_both("input has 4", "output has 3"));
}

TEST(ArrayErrors, TheFormatMustBeValid) {
  std::vector<double> values(3);
  std::vector<std::uint64_t> codes(3);
  const Format format = Format::make(12, 3);
  const auto refuses = ThrowsMessage<InputError>(HasSubstr("invalid format e12m3"));
  EXPECT_THAT([&] { round(values, values, format); }, refuses);
  EXPECT_THAT([&] { encode(values, std::span(codes), format); }, refuses);
  EXPECT_THAT([&] { decode<std::uint64_t>(codes, values, format); }, refuses);
}

// The first factor takes many values below the normal floats, where its product must round.
TEST(ScaledArrays, AreMultipliedTwiceAndThenRounded) {
  const RandomStream stream(3);
  std::vector<float> in(1003);
  for (std::size_t i = 0; i < in.size(); ++i) {
    in[i] = std::ldexp(static_cast<float>(static_cast<std::int32_t>(stream.bits(i))),
                       -30 - static_cast<int>(i % 32));
  }
  for (const Format& format :
       {formats::fp16, formats::e2m1fn, formats::bf16, formats::integer(8)}) {
    for (const Rounding mode : {Rounding::near, Rounding::stoc, Rounding::up}) {
      for_each_simd_target([&] {
        std::vector<float> out = in;
        round_scaled(out, {0x1p-120F, 0x1p127F}, out, format, mode, {stream, 7});
        for (std::size_t i = 0; i < in.size(); ++i) {
          const float scaled = in[i] * 0x1p-120F * 0x1p127F;
          ASSERT_EQ(out[i], round(scaled, format, mode, stream.bits(7 + i))) << i;
        }
      });
    }
  }
}

TEST(ArrayErrors, CodesMustBeWideEnough) {
  std::vector<float> values(3);
  std::vector<std::uint8_t> codes(3);
  const auto refuses = ThrowsMessage<InputError>(HasSubstr("e4m4 take 9 bits"));
  EXPECT_THAT([&] { encode(values, std::span(codes), Format::make(4, 4)); }, refuses);
  EXPECT_THAT([&] { decode<std::uint8_t>(codes, values, Format::make(4, 4)); }, refuses);
}

TEST(ArrayErrors, DecodingToFloatMustBeExact) {
  std::vector<float> values(3);
  const std::vector<std::uint32_t> codes(3);
  for (const Format& format :
       {Format::make(9, 3), Format::make(5, 24), Format::make(5, 10, {.bias = 141})}) {
    EXPECT_THAT([&] { decode(std::span(codes), values, format); },
                ThrowsMessage<InputError>(HasSubstr("decode to doubles")));
  }
}

TEST(ArrayErrors, ANanWithoutACodeIsReportedBeforeAnythingIsWritten) {
  std::vector<float> values(3000, 1);
  values[2999] = NAN;
  std::vector<std::uint8_t> codes(values.size(), 0x55);
  EXPECT_THAT([&] { encode(values, std::span(codes), formats::e2m1fn); },
              ThrowsMessage<std::domain_error>(HasSubstr("element 2999 is NaN, and e2m1fn")));
  EXPECT_THAT(codes, Each(0x55));
}

}  // namespace
}  // namespace halp::test
