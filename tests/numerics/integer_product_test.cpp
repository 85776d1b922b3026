// Products by integer instructions, against the plain twin's chains.
#include "cpu/integer_factors.hpp"
#include "summed_axes.hpp"
#include "twins.hpp"

namespace halp::test {
namespace {

using IntegerProducts = Twins;

constexpr Format int8 = formats::integer(8);

/// Which values of its format a factor holds. Between them, they reach every method.
enum class Values : std::uint8_t { any, positive, lowest, highest };

Tensor factor(Trial& trial, const Shape& shape, const Format& format, Values which) {
  std::vector<double> values = trial.random.numbers(shape.size(), 1.1 * format.max());
  for (double& x : values) {
    if (which == Values::positive) x = std::abs(x);
    if (which == Values::lowest) x = format.lowest();
    if (which == Values::highest) x = format.max();
  }
  const Tensor exact = tensor_of(trial.engine, values, fp32, shape);
  const Precision precision{format.saturating()};
  return trial.random.one_in(2) ? trial.engine.convert_compact(exact, precision, {})
                                : trial.engine.convert(exact, precision, {});
}

Tensor any_factor(Trial& trial, const Shape& shape) {
  const Format format = trial.random.one_of(
      {formats::e2m1fn, formats::e2m1fn, formats::integer(4, 3), formats::e2m3fn, int8});
  const Tensor whole = factor(trial, shape.with(0, shape[0] + 1), format,
                              trial.random.one_of({Values::any, Values::positive}));
  return whole.slice(trial.random.between(0, 1), shape[0]);
}

// 2^24 / 12² and 2^24 / 128².
TEST(ExactSums, EndWhereAChainCouldRound) {
  EXPECT_TRUE(cpu::sums_are_exact(formats::e2m1fn, formats::e2m1fn, 116508));
  EXPECT_FALSE(cpu::sums_are_exact(formats::e2m1fn, formats::e2m1fn, 116509));
  EXPECT_TRUE(cpu::sums_are_exact(int8, int8, 1024));
  EXPECT_FALSE(cpu::sums_are_exact(int8, int8, 1025));
  for (const Format& format : {formats::e4m3, formats::e3m2fn, formats::mxfp4, formats::mxint8}) {
    EXPECT_FALSE(cpu::sums_are_exact(format, formats::e2m1fn, 1));
  }
}

TEST(ExactSums, AreGivenToIntegerInstructions) {
  Engine engine(make_cpu_backend(1));
  cpu::ThreadPool pool(1);
  cpu::IntegerFactors integers(pool);
  const auto axes = summed_axes(1, 1, 4, {});
  const Tensor x = tensor_of(engine, {-6, 0.5, 0, 3}, {formats::e2m1fn});
  const Tensor broken = tensor_of(engine, {-6, not_a_number, 0, 3}, {formats::e2m1fn});
  std::size_t taken = 0;
  for_each_simd_target([&] {
    EXPECT_FALSE(integers(x, broken, axes, 4));
    const std::optional<cpu::QuadFactors> factors = integers(x, x, axes, 4);
    if (!factors) return;  // NEON, without dot products.
    ++taken;
    EXPECT_EQ(factors->quads.unit, 0.25);
    EXPECT_THAT(std::span(static_cast<const std::int8_t*>(factors->b.first), 4),
                testing::ElementsAre(-12, 1, 0, 6));
  });
  EXPECT_GT(taken, 0);
}

TEST_F(IntegerProducts, AgreeOnRaggedShapes) {
  Random random(1);
  for (std::size_t n = 9; n <= 81; n += n < 34 ? 1 : 5) {
    const std::size_t m = n < 12 ? 150 : random.between(41, 60);
    const std::size_t k = random.between(130, n % 8 == 2 ? 1000 : 170);
    const Transposes turned = all_transposes.at(random.between(0, 3));
    ASSERT_TRUE(agree(random.bits(), [&](Trial& trial) {
      const Tensor a = any_factor(trial, turned.a ? Shape{k, m} : Shape{m, k});
      const Tensor b = any_factor(trial, turned.b ? Shape{n, k} : Shape{k, n});
      trial.record(fmt::format("{}, {}, {}", m, n, k), trial.engine.gemm(a, b, turned, {}));
    }));
  }
}

TEST_F(IntegerProducts, AgreeOnStacksAndOnWideMatrices) {
  ASSERT_TRUE(agree(2, [](Trial& trial) {
    for (const Transposes turned : all_transposes) {
      const Tensor a = any_factor(trial, {3, 30, 30});
      const Tensor b = any_factor(trial, {3, 30, 30});
      trial.record("stacks", trial.engine.gemm_batch(a, b, turned, {}, RandomStream()));
    }
    const Tensor a = factor(trial, {26, 7}, formats::e2m1fn, Values::any);
    const Tensor b = factor(trial, {7, 4200}, formats::e2m1fn, Values::any);
    trial.record("wide", trial.engine.gemm(a, b, {}, {}));
  }));
}

// Sums of 16 bits would saturate or wrap round here, if anywhere. Past 1,024 terms of int8, an
// exact sum of 127² is no longer the chain's.
TEST_F(IntegerProducts, AgreeOnTheGreatestSums) {
  for (const auto& [format, k] : {std::pair<Format, std::size_t>{formats::e2m1fn, 904},
                                  {formats::integer(5), 1000},
                                  {formats::integer(7), 700},
                                  {int8, 1024},
                                  {int8, 1100}}) {
    ASSERT_TRUE(agree(3, [format = format, k = k](Trial& trial) {
      for (const Values left : {Values::lowest, Values::highest, Values::any}) {
        for (const Values right : {Values::lowest, Values::highest}) {
          const Tensor a = factor(trial, {18, k}, format, left);
          const Tensor b = factor(trial, {k, 17}, format, right);
          trial.record("sums", trial.engine.gemm(a, b, {}, {}));
        }
      }
    }));
  }
  EXPECT_NE(expected_[3].elements[0], 127 * 127 * 1100);
}

TEST_F(IntegerProducts, AgreeOnConvolutions) {
  Random random(4);
  for (int i = 0; i < 24; ++i) {
    Convolution convolution = random_convolution(random);
    convolution.images =
        convolution.images.with(0, random.between(3, 5)).with(3, random.between(3, 18));
    convolution.outputs = random.between(9, 20);
    ASSERT_TRUE(agree(random.bits(), [&](Trial& trial) {
      const Tensor x = any_factor(trial, convolution.images);
      const Tensor w = any_factor(trial, convolution.weights());
      const Tensor y = any_factor(trial, convolution.result());
      Engine& engine = trial.engine;
      trial.record("y", engine.convolve(x, w, convolution, ConvolutionProduct::output, {}));
      trial.record("dx",
                   engine.convolve(y, w, convolution, ConvolutionProduct::input_gradient, {}));
      trial.record("dw",
                   engine.convolve(x, y, convolution, ConvolutionProduct::weight_gradient, {}));
    }));
  }
}

}  // namespace
}  // namespace halp::test
