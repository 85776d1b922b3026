// The CPU's products against their plain twins, bit for bit, on every SIMD target and thread count.
#include "twins.hpp"

namespace halp::test {
namespace {

/// The carriers of two factors, and the accumulator.
struct Widths {
  Precision a;
  Precision b;
  Accumulation accumulator;
};

constexpr Widths all_float{fp32, fp32, Accumulation{formats::fp32}};
constexpr Widths all_double{fp64, fp64, Accumulation{formats::fp64}};

Widths random_widths(Random& random) {
  return random.one_of<Widths>(
      {all_float,
       all_float,
       all_double,
       {scaled(formats::fp16), scaled(formats::e4m3), Accumulation{formats::fp32}},
       {fp32, fp32, Accumulation{formats::fp64}},
       {fp32, fp64, Accumulation{formats::fp32}},
       {fp64, scaled(formats::bf16), Accumulation{formats::fp32}}});
}

void multiply(Trial& trial, std::array<std::size_t, 3> sizes, Transposes transposes,
              const Widths& widths) {
  const auto [m, n, k] = sizes;
  const Tensor a = trial.maybe_slice(transposes.a ? Shape{k, m} : Shape{m, k}, widths.a);
  const Tensor b = trial.maybe_slice(transposes.b ? Shape{n, k} : Shape{k, n}, widths.b);
  trial.record(fmt::format("{}{} times {}{}", a.shape().text(), transposes.a ? "'" : "",
                           b.shape().text(), transposes.b ? "'" : ""),
               trial.engine.gemm(a, b, transposes, widths.accumulator));
}

using GemmTwins = Twins;

TEST_F(GemmTwins, AgreeOnSmallAndRaggedShapes) {
  Random random(5);
  for (std::size_t n = 1; n <= 81; ++n) {
    for (const Transposes transposes : all_transposes) {
      const std::array sizes{random.between(1, random.one_in(2) ? 9 : 55), n,
                             random.between(1, 20)};
      const Widths widths = random_widths(random);
      ASSERT_TRUE(
          agree(random.bits(), [&](Trial& trial) { multiply(trial, sizes, transposes, widths); }));
    }
  }
}

// Each shape is long in the directions in which it crosses blocks, and short in the others.
TEST_F(GemmTwins, AgreeAcrossBlocks) {
  Random random(6);
  for (const auto& sizes : std::initializer_list<std::array<std::size_t, 3>>{{100, 10, 784},
                                                                             {784, 10, 100},
                                                                             {10, 300, 100},
                                                                             {3200, 19, 5},
                                                                             {5, 64, 513},
                                                                             {1, 1, 1000},
                                                                             {26, 530, 257}}) {
    // Over the four transposes, both carriers and a mixture each meet every shape.
    std::array widths{all_float, all_double, all_float,
                      Widths{fp32, fp64, Accumulation{formats::fp32}}};
    std::rotate(widths.begin(), widths.begin() + random.between(0, 3), widths.end());
    for (std::size_t i = 0; i < 4; ++i) {
      ASSERT_TRUE(agree(random.bits(), [&](Trial& trial) {
        multiply(trial, sizes, all_transposes.at(i), widths.at(i));
      }));
    }
  }
  ASSERT_TRUE(agree(7, [](Trial& trial) { multiply(trial, {1540, 3, 260}, {}, all_float); }));
}

void convolve(Trial& trial, const Convolution& convolution, const Widths& widths) {
  const std::string name = fmt::format("of {} to {} channels, kernel {}, stride {}, padding {}",
                                       convolution.images.text(), convolution.outputs,
                                       convolution.kernel, convolution.stride, convolution.padding);
  const auto product = [&](const Shape& left, const Shape& right, ConvolutionProduct which) {
    const Tensor a = trial.maybe_slice(left, widths.a);
    const Tensor b = trial.maybe_slice(right, widths.b);
    return trial.engine.convolve(a, b, convolution, which, widths.accumulator);
  };
  const Shape x = convolution.images;
  const Shape w = convolution.weights();
  const Shape y = convolution.result();
  trial.record("y " + name, product(x, w, ConvolutionProduct::output));
  trial.record("dx " + name, product(y, w, ConvolutionProduct::input_gradient));
  trial.record("dw " + name, product(x, y, ConvolutionProduct::weight_gradient));
}

using ConvolutionTwins = Twins;

TEST_F(ConvolutionTwins, AgreeOnRandomGeometries) {
  Random random(8);
  for (int i = 0; i < 200; ++i) {
    const Convolution convolution = random_convolution(random);
    const Widths widths = random_widths(random);
    ASSERT_TRUE(agree(random.bits(), [&](Trial& trial) { convolve(trial, convolution, widths); }));
  }
}

TEST_F(ConvolutionTwins, AgreeAcrossBlocks) {
  for (const Convolution& convolution :
       {Convolution{{2, 6, 6, 32}, 33, 3, 1, 1}, Convolution{{3, 28, 28, 1}, 6, 5, 1, 0},
        Convolution{{2, 8, 8, 70}, 20, 1, 2, 0}, Convolution{{4, 32, 32, 16}, 2, 3, 2, 1}}) {
    ASSERT_TRUE(agree(9, [&](Trial& trial) { convolve(trial, convolution, all_float); }));
  }
}

/// Numbers in [-bound, bound), of which only about one in `spacing` is not a zero.
std::vector<double> sparse_numbers(Random& random, const Shape& shape, std::size_t spacing,
                                   double bound) {
  std::vector<double> values = random.numbers(shape.size(), bound);
  for (double& x : values) x = random.one_in(spacing) ? x : random.one_of({0.0, -0.0});
  return values;
}

// The CPU leaves out the zeros of such a dy. That must not show where a zero meets a factor that is
// not finite, nor where the products underflow and the zeros decide the sign of the sum.
TEST_F(ConvolutionTwins, AgreeWhereMostOfTheGradientIsZero) {
  Random random(10);
  for (int i = 0; i < 60; ++i) {
    const std::size_t kernel = random.between(1, 5);
    const Convolution convolution{{random.between(1, 7), kernel + random.between(0, 4),
                                   kernel + random.between(0, 35), random.between(1, 9)},
                                  random.one_of<std::size_t>({1, 6, 6, 16}),
                                  kernel,
                                  random.one_of<std::size_t>({1, 1, 2}),
                                  0};
    const double bound = i % 4 == 1 ? 0x1p-80 : 1;
    const auto dy = sparse_numbers(random, convolution.result(), random.between(4, 12), bound);
    auto x = random.numbers(convolution.images.size(), bound);
    auto w = random.numbers(convolution.weights().size(), bound);
    if (i % 4 == 2) {
      x[random.between(0, x.size() - 1)] = random.one_of({infinity, not_a_number});
      w[random.between(0, w.size() - 1)] = -infinity;
    }
    ASSERT_TRUE(agree(i, [&](Trial& trial) {
      using enum ConvolutionProduct;
      Engine& engine = trial.engine;
      const Tensor images = tensor_of(engine, x, fp32, convolution.images);
      const Tensor weights = tensor_of(engine, w, fp32, convolution.weights());
      const Tensor gradient = tensor_of(engine, dy, fp32, convolution.result());
      const auto sums = all_float.accumulator;
      trial.record("y", engine.convolve(images, weights, convolution, output, sums));
      trial.record("dx", engine.convolve(gradient, weights, convolution, input_gradient, sums));
      trial.record("dw", engine.convolve(images, gradient, convolution, weight_gradient, sums));
    }));
  }
}

// LeNet's shapes, split among threads; then each limit of that code, and one step past it.
TEST_F(ConvolutionTwins, AgreeAtTheLimitsOfSmallConvolutions) {
  Random random(11);
  for (const Convolution& convolution :
       {Convolution{{3, 32, 32, 3}, 6, 5, 1, 0}, Convolution{{4, 14, 14, 6}, 16, 5, 1, 0},
        Convolution{{2, 4, 5, 8}, 256, 2, 1, 0}, Convolution{{2, 4, 5, 8}, 257, 2, 1, 0},
        Convolution{{2, 9, 23, 8}, 6, 8, 1, 0}, Convolution{{2, 3, 18, 57}, 6, 3, 1, 0},
        Convolution{{1, 256, 256, 1}, 2, 1, 1, 0}, Convolution{{1, 1, 65537, 1}, 2, 1, 1, 0},
        Convolution{{2, 12, 14, 2}, 3, 2, 5, 0}}) {
    const auto dy = sparse_numbers(random, convolution.result(), 8, 1);
    ASSERT_TRUE(agree(12, [&](Trial& trial) {
      using enum ConvolutionProduct;
      Engine& engine = trial.engine;
      const Tensor x = trial.maybe_slice(convolution.images, fp32);
      const Tensor w = trial.maybe_slice(convolution.weights(), fp32);
      const Tensor gradient = tensor_of(engine, dy, fp32, convolution.result());
      const auto sums = all_float.accumulator;
      trial.record("y", engine.convolve(x, w, convolution, output, sums));
      trial.record("dx", engine.convolve(gradient, w, convolution, input_gradient, sums));
      trial.record("dw", engine.convolve(x, gradient, convolution, weight_gradient, sums));
    })) << convolution.images.text();
  }
}

}  // namespace
}  // namespace halp::test
