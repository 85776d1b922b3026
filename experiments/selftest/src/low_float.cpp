// LowFloat's native instructions, against the integer arithmetic that defines them.
#include <fmt/format.h>

#include "halp/emu/arithmetic.hpp"
#include "halp/emu/names.hpp"
#include "mirror.hpp"

namespace halp {
namespace {

/// Every code, each with two others. Half of the second ones are near the first, for the sake of
/// ties and cancellation.
std::vector<double> operands_in(const Format& format, std::size_t codes) {
  const RandomStream random(1);
  std::vector<double> operands(3 * codes);
  for (std::size_t i = 0; i < codes; ++i) {
    const std::uint32_t other = random.bits(i) >> 16;
    operands[i] = decode(i, format);
    operands[codes + i] = decode(i % 2 == 0 ? other : i ^ (other & 0x81FF), format);
    operands[2 * codes + i] = decode(random.bits(codes + i) >> 16, format);
  }
  return operands;
}

/// In the order of Baseline::calculate.
std::array<double, 9> expected_from(double a, double b, double c, const Format& format) {
  const double product = multiply(a, b, format);
  return {add(a, b, format),
          subtract(a, b, format),
          product,
          divide(a, b, format),
          sqrt(a, format),
          fma(a, b, c, format),
          add(product, c, format),
          product,
          (a < b ? 1.0 : 0.0) + (a <= b ? 2 : 0) + (a == b ? 4 : 0)};
}

}  // namespace

Agreement check_low_float(Engine& engine) {
  constexpr std::size_t codes = 1 << 16;
  Baseline* const device = engine.backend().baseline();
  if (device == nullptr) throw InputError("only a GPU has instructions of its own for LowFloat");
  Agreement agreement;
  for (const Format& format : {formats::fp16, formats::bf16}) {
    const std::vector<double> x = operands_in(format, codes);
    const Tensor results = engine.empty({9, codes}, {format});
    device->calculate(engine.from_values(x, {3, codes}, {format}), results);
    const std::vector<double> found = engine.values(results);
    std::vector<double> expected(found.size());
    for (std::size_t i = 0; i < codes; ++i) {
      const auto column = expected_from(x[i], x[codes + i], x[2 * codes + i], format);
      for (std::size_t row = 0; row < column.size(); ++row)
        expected[row * codes + i] = column.at(row);
    }
    try {
      require_same(fmt::format("the arithmetic of {}", format_name(format)), found, expected);
      agreement.exact += results.shape()[0];
    } catch (const Mismatch& mismatch) {
      agreement.failure = mismatch.what();
    }
  }
  return agreement;
}

}  // namespace halp
