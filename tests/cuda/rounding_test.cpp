// The kernels' short form of rounding, against the scalar definition.
#include <gtest/gtest.h>

#include "cuda/kernels/access.hpp"
#include "halp/emu/names.hpp"

namespace halp::test {
namespace {

/// Values of the format, midpoints, their neighbours among floats, and any floats at all.
float awkward(const Format& format, RandomStream random) {
  if (random.bits(0) % 4 == 0) return std::bit_cast<float>(random.bits(1));
  const std::uint64_t span = random.bits(2) % 2 == 0 ? 4 : format.max_code();
  const std::uint64_t step = random.bits(3) % std::min(span, format.max_code());
  const std::uint64_t code = random.bits(4) % 2 == 0 ? step : format.max_code() - 1 - step;
  const double low = format.magnitude_value(code);
  const double x = low + (format.magnitude_value(code + 1) - low) * (random.bits(5) % 3) / 2;
  const std::uint32_t bits = std::bit_cast<std::uint32_t>(static_cast<float>(x));
  return std::bit_cast<float>((bits + random.bits(6) % 3 - 1) ^ (random.bits(7) & 0x80000000));
}

std::vector<Format> many_formats() {
  std::vector<Format> all;
  for (const char* name : {"int2", "int8", "int16", "int24", "e4m3fn", "e4m3fnuz", "e2m1fn", "e8m0",
                           "binary8p4se", "fp16:sat", "fp16:ftz", "e6m3:nosub"}) {
    all.push_back(parse_format(name));
  }
  for (int exponent = 2; exponent <= 8; ++exponent) {
    for (const int mantissa : {0, 1, 2, 7, 10, 22, 23})
      all.push_back(Format::make(exponent, mantissa));
  }
  for (const int bias : {-100, 127, 128, 140}) all.push_back(Format::make(4, 3, {.bias = bias}));
  return all;
}

TEST(CudaRounding, ShortFormsEqualTheDefinition) {
  RandomStream random(15);
  for (const Format& format : many_formats()) {
    for (const Rounding mode : {Rounding::near, Rounding::stoc, Rounding::up}) {
      const cuda::Rounder rounder(format, mode);
      for (int i = 0; i < 4000; ++i) {
        random = random.fork(0);
        const float x = awkward(format, random);
        // Stochastic rounding of a value or a midpoint turns on these words.
        constexpr std::array<std::uint32_t, 4> edges{0, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF};
        const std::uint32_t word = i % 2 == 0 ? random.bits(8) : edges.at(random.bits(8) % 4);
        const auto expected = static_cast<float>(round(x, format, mode, word));
        ASSERT_EQ(std::bit_cast<std::uint32_t>(cuda::round_to(x, rounder, word)),
                  std::bit_cast<std::uint32_t>(expected))
            << format_name(format) << ' ' << rounding_name(mode) << ' ' << std::hexfloat << x;
      }
    }
  }
}

TEST(CudaRounding, CommonFormatsHaveShortForms) {
  for (const char* name : {"fp16", "bf16", "tf32", "e4m3", "e4m3fn", "e5m2", "e2m1fn", "int8"}) {
    for (const Rounding mode : {Rounding::near, Rounding::stoc}) {
      EXPECT_GE(cuda::Rounder(parse_format(name), mode).short_up_to, 1) << name;
    }
  }
}

}  // namespace
}  // namespace halp::test
