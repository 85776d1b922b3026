// The formats' published values, cases that are easy to get wrong, and names.
#include "halp/emu/format.hpp"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <string>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/error.hpp"
#include "oracle.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using testing::HasSubstr;
using testing::Not;

struct Row {
  const char* name;
  int bits;
  int bias;
  double max;
  double min_normal;
  double min_positive;
  std::vector<std::uint64_t> nan_codes;
  std::vector<std::uint64_t> infinite_codes;
  bool negative_zero;
  double overflow;
};

TEST(Formats, MatchTheirSpecifications) {
  const double inf = infinity;
  const double nan = not_a_number;
  const std::vector<std::uint64_t> e4m3_nans{0x79, 0x7A, 0x7B, 0x7C, 0x7D, 0x7E, 0x7F,
                                             0xF9, 0xFA, 0xFB, 0xFC, 0xFD, 0xFE, 0xFF};
  const std::vector<std::uint64_t> e5m2_nans{0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF};
  const std::vector<Row> rows{
      {"e4m3", 8, 7, 240, 0x1p-6, 0x1p-9, e4m3_nans, {0x78, 0xF8}, true, inf},
      {"e4m3fn", 8, 7, 448, 0x1p-6, 0x1p-9, {0x7F, 0xFF}, {}, true, nan},
      {"e5m2", 8, 15, 57344, 0x1p-14, 0x1p-16, e5m2_nans, {0x7C, 0xFC}, true, inf},
      {"e4m3fnuz", 8, 8, 240, 0x1p-7, 0x1p-10, {0x80}, {}, false, nan},
      {"e5m2fnuz", 8, 16, 57344, 0x1p-15, 0x1p-17, {0x80}, {}, false, nan},
      {"e4m3b11fnuz", 8, 11, 30, 0x1p-10, 0x1p-13, {0x80}, {}, false, nan},
      {"e3m2fn", 6, 3, 28, 0x1p-2, 0x1p-4, {}, {}, true, 28},
      {"e2m3fn", 6, 1, 7.5, 1, 0x1p-3, {}, {}, true, 7.5},
      {"e2m1fn", 4, 1, 6, 1, 0.5, {}, {}, true, 6},
      {"e8m0", 8, 127, 0x1p127, 0x1p-127, 0x1p-127, {0xFF}, {}, false, nan},
  };
  for (const Row& row : rows) {
    SCOPED_TRACE(row.name);
    const Format format = parse_format(row.name);
    EXPECT_EQ(format.bits(), row.bits);
    EXPECT_EQ(format.bias, row.bias);
    EXPECT_EQ(format.max(), row.max);
    EXPECT_EQ(format.min_normal(), row.min_normal);
    EXPECT_EQ(format.min_positive(), row.min_positive);
    EXPECT_EQ(format.has_nan(), !row.nan_codes.empty());
    EXPECT_EQ(format.has_infinity(), !row.infinite_codes.empty());
    EXPECT_EQ(format.has_negative_zero(), row.negative_zero);
    EXPECT_PRED2(same, round(2 * row.max, format), row.overflow);
    EXPECT_EQ(round(2 * row.max, format.saturating()), row.max);
    EXPECT_EQ(round(infinity, format.saturating()), row.max);

    std::vector<std::uint64_t> nan_codes;
    std::vector<std::uint64_t> infinite_codes;
    bool negative_zero = false;
    for (std::uint64_t code = 0; code >> row.bits == 0; ++code) {
      const double x = decode(code, format);
      if (std::isnan(x)) nan_codes.push_back(code);
      if (std::isinf(x)) infinite_codes.push_back(code);
      negative_zero = negative_zero || same(x, -0.0);
    }
    EXPECT_EQ(nan_codes, row.nan_codes);
    EXPECT_EQ(infinite_codes, row.infinite_codes);
    EXPECT_EQ(negative_zero, row.negative_zero);
  }
}

void check_p3109_table(const std::string& folder, const std::string& name) {
  SCOPED_TRACE(name);
  const Format format = parse_format(name);
  std::ifstream file(folder + "/" + name + ".csv");
  std::string line;
  ASSERT_TRUE(std::getline(file, line)) << "cannot read the table in " << folder;
  std::uint64_t rows = 0;
  for (; std::getline(file, line); ++rows) {
    char* end = nullptr;
    const std::uint64_t code = std::strtoull(line.c_str(), &end, 16);
    const double value = std::strtod(end + 1, nullptr);
    const bool subnormal = line.find('*') != std::string::npos;
    ASSERT_PRED2(same, decode(code, format), value) << line;
    ASSERT_PRED2(same, oracle::decode(code, format), value) << line;
    ASSERT_EQ(encode(value, format), code) << line;
    ASSERT_EQ(value != 0 && std::fabs(value) < format.min_normal(), subnormal) << line;
  }
  EXPECT_EQ(rows, std::uint64_t{1} << format.bits());
}

TEST(Formats, MatchTheP3109Tables) {
  const char* data = std::getenv("HALP_DATA_DIR");
  if (data == nullptr || *data == '\0') GTEST_SKIP() << "HALP_DATA_DIR is not set";
  for (const int bits : {4, 6, 8}) {
    for (int precision = 1; precision < bits; ++precision) {
      const std::string name = "Binary" + std::to_string(bits) + "p" + std::to_string(precision);
      check_p3109_table(std::string(data) + "/p3109", name + "se");
      check_p3109_table(std::string(data) + "/p3109", name + "sf");
    }
  }
}

TEST(Formats, FiniteP3109FormatsClamp) {
  EXPECT_EQ(round(-infinity, parse_format("binary8p4sf")), -240);
  EXPECT_EQ(round(-1e9, parse_format("binary8p4se")), -infinity);
}

TEST(Formats, AreValidUpToTheLimitsOfADouble) {
  for (const Format& format :
       {Format::make(1, 0), formats::fp64, Format::make(3, 2, {.bias = 1073}),
        Format::make(3, 2, {.bias = -1017})}) {
    EXPECT_TRUE(format.valid()) << format_name(format);
    EXPECT_NO_THROW(require_valid(format));
  }
  for (const Format& format :
       {Format::make(0, 3), Format::make(12, 3), Format::make(99, 3), Format::make(5, -1),
        Format::make(5, 53), Format::make(3, 2, {.bias = 1074}),
        Format::make(3, 2, {.bias = -1018}), Format::make(11, 3, {.specials = Specials::none}),
        Format::make(4, 1, {.specials = Specials::scale}),
        Format::make(1, 3, {.subnormals = Subnormals::none})}) {
    EXPECT_FALSE(format.valid()) << format_name(format);
    EXPECT_THROW(require_valid(format), InputError);
  }
}

TEST(KnownValues, NothingIsRoundedTwice) {
  EXPECT_EQ(round(-431.99999999999994, formats::e4m3fn), -416);
  EXPECT_EQ(round(16973823, formats::bf16), 16908288);
  EXPECT_EQ(round((std::int64_t{257} << 52) + 1, formats::bf16), 258 * 0x1p52);
}

TEST(KnownValues, OverflowIsTestedAfterRounding) {
  EXPECT_EQ(round(464, formats::e4m3fn), 448);
  EXPECT_TRUE(std::isnan(round(465, formats::e4m3fn)));
  EXPECT_EQ(round(465, formats::e4m3fn.saturating()), 448);
  EXPECT_EQ(round(std::nextafter(61440.0, 0.0), formats::e5m2), 57344);
  EXPECT_EQ(round(61440, formats::e5m2), infinity);
}

TEST(KnownValues, DirectedArithmetic) {
  const Format& f = formats::fp16;
  EXPECT_EQ(encode(multiply(decode(0x87FF, f), decode(0xE850, f), f, Rounding::up), f), 0x3450U);
}

TEST(KnownValues, SubnormalProducts) {
  EXPECT_PRED2(same, multiply(31 * 0x1p-11, 5 * 0x1p-11, Format::make(4, 5)), 0.0);
}

TEST(KnownValues, TiesGoToEven) {
  EXPECT_EQ(round(0.25, formats::e2m1fn), 0);
  EXPECT_EQ(round(0.75, formats::e2m1fn), 1);
  EXPECT_EQ(round(1.25, formats::e2m1fn), 1);
  EXPECT_EQ(round(2.5, formats::e2m1fn), 2);
  EXPECT_EQ(round(5, formats::e2m1fn), 4);
}

TEST(KnownValues, TheScaleFormatTiesToEvenCodesAndCannotUnderflow) {
  EXPECT_EQ(encode(1.5, formats::e8m0), 128U);
  EXPECT_EQ(encode(3, formats::e8m0), 128U);
  EXPECT_EQ(round(1e-300, formats::e8m0, Rounding::down), 0x1p-127);
  EXPECT_EQ(encode(0, formats::e8m0), 0xFFU);
  EXPECT_EQ(encode(-1, formats::e8m0), 0xFFU);
}

TEST(KnownValues, ANanNeverPassesAsANumber) {
  for (const Format& format : {formats::e2m1fn, Format::make(5, 0)}) {
    EXPECT_THROW(encode(not_a_number, format), std::domain_error);
    EXPECT_TRUE(std::isnan(round(not_a_number, format)));
    EXPECT_TRUE(std::isnan(divide(0, 0, format)));
  }
}

TEST(KnownValues, RoundingKeepsTheSignAndPayloadOfANan) {
  const auto signalling = std::bit_cast<double>(std::uint64_t{0xFFF0000000000123});
  EXPECT_EQ(std::bit_cast<std::uint64_t>(round(signalling, formats::e4m3fnuz)), 0xFFF8000000000123);
}

std::string format_complaint(std::string_view name) {
  return complaint([name] { parse_format(name); });
}

TEST(Names, EveryRowOfTheTableRoundTrips) {
  for (const NamedFormat& row : named_formats()) {
    EXPECT_EQ(parse_format(row.name), row.format);
    EXPECT_EQ(format_name(row.format), row.name);
    if (row.alias.empty()) continue;
    EXPECT_EQ(parse_format(row.alias), row.format);
  }
}

TEST(Names, EveryIeeeStyleFormatRoundTrips) {
  for (int e = 1; e <= 11; ++e) {
    for (int m = 0; m <= 52; ++m) {
      if (e == 8 && m == 0) continue;  // That name belongs to the scale format.
      const Format format = Format::make(e, m);
      EXPECT_EQ(parse_format("e" + std::to_string(e) + "m" + std::to_string(m)), format);
      EXPECT_EQ(parse_format(format_name(format)), format);
    }
  }
}

TEST(Names, EveryFiniteFormatRoundTrips) {
  for (int e = 1; e <= 10; ++e) {
    for (int m = 0; m <= 52; ++m) {
      const std::string name = "e" + std::to_string(e) + "m" + std::to_string(m) + "fn";
      const Format format = parse_format(name);
      EXPECT_EQ(format_name(format), name);
      EXPECT_EQ(parse_format(format_spec(format)), format);
      EXPECT_EQ(std::isnan(decode(format.sign_bit() - 1, format)), 1 + e + m > 6) << name;
      EXPECT_FALSE(format.has_infinity());
    }
  }
  EXPECT_EQ(parse_format("e5m2fn").max(), 98304);
  EXPECT_EQ(parse_format("e2m2fn").max(), 7);
  EXPECT_EQ(format_spec(parse_format("e5m2fn")), "e5m2:specials=nan_only");  // As in checkpoints.
  EXPECT_THAT(format_complaint("e11m3fn"), HasSubstr("1 to 10 exponent bits"));
}

TEST(Names, EveryP3109FormatRoundTrips) {
  for (int bits = 3; bits <= 16; ++bits) {
    for (int precision = std::max(1, bits - 11); precision < bits; ++precision) {
      for (const bool infinities : {true, false}) {
        const std::string name = "binary" + std::to_string(bits) + "p" + std::to_string(precision) +
                                 (infinities ? "se" : "sf");
        EXPECT_EQ(parse_format(name), formats::p3109(bits, precision, infinities));
        EXPECT_EQ(format_name(parse_format(name)), name);
      }
    }
  }
}

TEST(Names, CaseDoesNotMatter) {
  EXPECT_EQ(parse_format("BF16"), formats::bf16);
  EXPECT_EQ(parse_format("E5M10"), formats::fp16);
  EXPECT_EQ(parse_format("Float8_E4M3FN"), formats::e4m3fn);
  EXPECT_EQ(rounding_names.parse("STOC"), Rounding::stoc);
  const std::array<std::string_view, 2> gpus{"A100", "H100"};
  EXPECT_EQ(find_name("GPU", "H100", gpus), 1U);
  EXPECT_EQ(find_name("GPU", "h100", gpus), 1U);
}

TEST(Names, SayWhatSetsAFormatApart) {
  EXPECT_EQ(format_name(formats::e4m3fn.saturating()), "e4m3fn, saturating");
  EXPECT_EQ(format_name(Format::make(5, 10, {.subnormals = Subnormals::none})),
            "fp16 without subnormals");
  EXPECT_EQ(format_name(Format::make(4, 3, {.bias = 3, .specials = Specials::nan_only})),
            "e4m3 (bias 3, no infinity)");
  EXPECT_EQ(format_name(Format::make(8, 0)), "e8m0 (bias 127, IEEE specials)");
}

TEST(Names, AnUnknownFormatGetsASuggestion) {
  EXPECT_THAT(format_complaint("pf16"), HasSubstr("unknown format 'pf16': did you mean 'fp16'?"));
  EXPECT_THAT(format_complaint("bfloat"), HasSubstr("did you mean 'bfloat16'?"));
  EXPECT_THAT(format_complaint("E4M3FNZU"), HasSubstr("'E4M3FNZU': did you mean 'e4m3fnuz'?"));
  EXPECT_THAT(format_complaint("binary8p4"), HasSubstr("did you mean 'binary8p4se'?"));
  for (const char* name : {"", "e", "e5", "e5m", "m2", "e-5m2", "e5m2 ", "e99999999999m2"}) {
    EXPECT_THAT(format_complaint(name), HasSubstr("unknown format")) << name;
  }
}

TEST(Names, AFormatOutOfRangeGetsTheLimit) {
  for (const char* name : {"e0m3", "e12m3", "e5m53", "e40m3", "e65535m65535"}) {
    EXPECT_THAT(format_complaint(name), HasSubstr("1 to 11 exponent bits and 0 to 52")) << name;
  }
  for (const char* name :
       {"binary2p1se", "binary17p8se", "binary8p0se", "binary8p8sf", "binary16p4se"}) {
    EXPECT_THAT(format_complaint(name), HasSubstr("K from 3 to 16")) << name;
  }
}

TEST(Names, AnInvalidFormatIsShownWithoutPlaceholders) {
  const std::string message = complaint([] { require_valid(Format::make(0, 3)); });
  EXPECT_THAT(message, HasSubstr("invalid format e0m3"));
  EXPECT_THAT(message, Not(HasSubstr(std::to_string(FormatOptions::ieee_bias))));
}

TEST(Names, RoundingModes) {
  const std::array names{"near", "away", "zero", "up", "down", "odd", "stoc"};
  for (std::size_t i = 0; i < names.size(); ++i) {
    EXPECT_EQ(rounding_names.parse(names[i]), all_modes[i]);
    EXPECT_EQ(rounding_names.name(all_modes[i]), names[i]);
  }
  EXPECT_EQ(complaint([] { rounding_names.parse("stochastic"); }),
            "unknown rounding 'stochastic': did you mean 'stoc'? The choices are near, away, zero, "
            "up, down, odd, stoc");
  EXPECT_THAT(complaint([] { rounding_names.parse("dwon"); }), HasSubstr("did you mean 'down'?"));
}

}  // namespace
}  // namespace halp::test
