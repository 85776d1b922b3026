// Tensors in block and fixed-point formats.
#include "halp/emu/block_array.hpp"
#include "halp/emu/names.hpp"
#include "halp/numerics/reference_backend.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Values = std::vector<double>;

/// Numbers over many binades, so that it matters which of them share a block.
Values spread_numbers(Random& random, std::size_t count, double bound = 1) {
  Values values = random.numbers(count, bound);
  for (double& x : values) x = std::ldexp(x, -static_cast<int>(random.between(0, 9)));
  return values;
}

/// What the array functions make of these numbers, in float carriers.
Values rounded(Values values, const BlockLayout& layout, const Format& format) {
  round(values, values, layout, format);
  for (double& x : values) x = static_cast<float>(x);
  return values;
}

TEST(Blocks, AStoreRoundsOnceAlongTheRows) {
  static const Program program = Program::trace([](const Expr& x) {
    return std::array{x / 3, x / 7};
  });
  Engine engine(make_cpu_backend(1));
  Random random(1);
  for (const auto& [name, format, alias] : named_block_formats()) {
    const Shape shape{2, 3, 40};
    const Tensor x = tensor_of(engine, spread_numbers(random, shape.size()), fp32, shape);
    const Tensor thirds = engine.empty(shape, {format});
    const Tensor sevenths = engine.empty(shape, fp64);
    engine.map(program, {x}, {thirds, sevenths}, {});
    Values exact = engine.values(x);
    EXPECT_EQ(engine.values(sevenths).back(), exact.back() / 7) << name;
    for (double& value : exact) value /= 3;
    EXPECT_EQ(engine.values(thirds), rounded(exact, {6, 40, 1}, format)) << name;
  }
}

TEST(Blocks, ATensorScaleReachesBeyondTheBlockScales) {
  Engine engine(make_cpu_backend(1));
  const Values tiny{0x6p-300, 0x1p-301};
  EXPECT_EQ(engine.values(tensor_of(engine, tiny, scaled(formats::mxfp4))), tiny);
  EXPECT_EQ(engine.values(tensor_of(engine, tiny, {formats::mxfp4})), (Values{0, 0}));
}

TEST(Blocks, TheCpuEqualsTheReference) {
  static const Program program = Program::trace([](const Expr& x) {
    return std::array{narrow(x * x) - x, x + x};
  });
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    const auto run = [seed](std::unique_ptr<Backend> backend) {
      Engine engine(std::move(backend));
      Random random(seed);
      const Precision precision{
          parse_format(random.one_of({"mxfp4", "mxfp8_e5m2:scale=up", "mxint8:block=5", "nvfp4",
                                      "int32:block=8", "int8", "fp16:ftz"})),
          random.one_of({Rounding::near, Rounding::stoc, Rounding::up, parse_rounding("stoc-c3")}),
          random.one_of({Scaling::none, Scaling::tensor})};
      // Short rows, rows longer than a thread's piece, and both for the transposed factor.
      const Shape shape = seed % 20 == 0 ? random.one_of({Shape{2, 9000}, Shape{3000, 7}})
                                         : Shape{random.between(1, 70), random.between(1, 70)};
      Values numbers = spread_numbers(random, shape.size(), random.one_of({100.0, 1e-30, 1e25}));
      if (random.one_in(8)) numbers.back() = infinity;
      const Site site{"test", "store", RandomStream(seed)};
      const Tensor x = engine.from_values(numbers, shape, precision, Contents::values, site);
      const Tensor y = engine.empty(shape, precision);
      engine.map(program, {x}, {y, x}, site);
      const Tensor column = random_tensor(engine, random, {shape[0], 2}, precision);
      const Tensor sums = engine.gemm(x, column, {true, false}, Accumulation{}, site.random);
      Values all = engine.values(y);
      for (const Tensor& more : {x, sums}) {
        for (const double value : engine.values(more)) all.push_back(value);
      }
      return std::pair(all, engine.backend().take_overflow());
    };
    const auto [expected, expected_overflow] = run(std::make_unique<ReferenceBackend<double>>());
    const auto [actual, overflow] = run(make_cpu_backend(seed % 20 == 0 ? 3 : 1));
    EXPECT_TRUE(std::ranges::equal(actual, expected, same)) << "seed " << seed;
    EXPECT_EQ(overflow, expected_overflow) << "seed " << seed;
  }
}

/// A tensor in mxfp4 with blocks of 4, and in fp32 what a product that needs `layout` should see.
std::pair<Tensor, Tensor> factor(Engine& engine, Random& random, const Shape& shape,
                                 const BlockLayout& layout) {
  const Format format = formats::mxfp4.in_blocks(4);
  const Tensor stored = tensor_of(engine, spread_numbers(random, shape.size()), {format}, shape);
  return {stored, tensor_of(engine, rounded(engine.values(stored), layout, format), fp32, shape)};
}

TEST(Blocks, RunAlongTheSumsOfAMatrixProduct) {
  Engine engine(make_cpu_backend(1));
  Random random(2);
  const auto with_k = [&](bool last, std::size_t other) {
    return last ? factor(engine, random, {other, 10}, {other, 10, 1})
                : factor(engine, random, {10, other}, {1, 10, other});
  };
  for (const Transposes transposes : all_transposes) {
    const auto [a, a_seen] = with_k(!transposes.a, 6);
    const auto [b, b_seen] = with_k(transposes.b, 7);
    EXPECT_EQ(engine.values(engine.gemm(a, b, transposes, Accumulation{formats::fp32})),
              engine.values(engine.gemm(a_seen, b_seen, transposes, Accumulation{formats::fp32})));
  }
  // Rows of 5 that have been joined in pairs hold blocks of 4, 1, 4 and 1, not of 4, 4 and 2.
  const auto [a, a_seen] = factor(engine, random, {12, 5}, {6, 10, 1});
  const auto [b, b_seen] = with_k(false, 3);
  EXPECT_EQ(engine.values(engine.gemm(a.reshaped({6, 10}), b, {}, Accumulation{formats::fp32})),
            engine.values(
                engine.gemm(a_seen.reshaped({6, 10}), b_seen, {}, Accumulation{formats::fp32})));
}

TEST(Blocks, RunAlongTheSumsOfAConvolution) {
  Engine engine(make_cpu_backend(1));
  Random random(3);
  const Convolution convolution{{5, 3, 3, 6}, 7, 2};
  const auto check = [&](ConvolutionProduct product, const auto& a, const auto& b) {
    EXPECT_EQ(engine.values(engine.convolve(a.first, b.first, convolution, product,
                                            Accumulation{formats::fp32})),
              engine.values(engine.convolve(a.second, b.second, convolution, product,
                                            Accumulation{formats::fp32})));
  };
  const auto x = [&](BlockLayout layout) { return factor(engine, random, {5, 3, 3, 6}, layout); };
  const auto w = [&](BlockLayout layout) { return factor(engine, random, {2, 2, 6, 7}, layout); };
  const auto dy = [&](BlockLayout layout) { return factor(engine, random, {5, 2, 2, 7}, layout); };
  check(ConvolutionProduct::output, x({45, 6, 1}), w({4, 6, 7}));
  check(ConvolutionProduct::input_gradient, dy({20, 7, 1}), w({24, 7, 1}));
  check(ConvolutionProduct::weight_gradient, x({1, 5, 54}), dy({1, 5, 28}));
}

TEST(Blocks, EachProductRoundsItsFactorsWithItsOwnBits) {
  Engine engine(make_cpu_backend(1));
  Random random(4);
  const Tensor a =
      tensor_of(engine, spread_numbers(random, 512), {formats::mxfp4, Rounding::stoc}, {32, 16});
  const auto square = [&](std::uint64_t seed) {
    return engine.values(engine.gemm(a, a, {true, false}, Accumulation{}, RandomStream(seed)));
  };
  const Values sums = square(1);
  EXPECT_EQ(sums, square(1));
  EXPECT_NE(sums, square(2));
  Values transposed(256);
  for (std::size_t i = 0; i < 256; ++i) transposed[i] = sums[i % 16 * 16 + i / 16];
  EXPECT_NE(sums, transposed) << "the two factors shared their bits";
}

TEST(Blocks, WhatHasMovedAwaitsRounding) {
  Engine engine(make_cpu_backend(1));
  const Tensor x = tensor_of(engine, {6, 0.5, 96, 8}, {formats::mxfp4}, {2, 1, 2});
  const Tensor joined = engine.concatenate(std::array{x, x}, 1);
  EXPECT_EQ(joined.contents(), Contents::accumulator);
  EXPECT_EQ(engine.values(joined), (Values{6, 0.5, 96, 8, 6, 0.5, 96, 8}));
  EXPECT_EQ(engine.swap_axes(x).contents(), Contents::accumulator);
  EXPECT_THAT(
      [&] {
        engine.map(Program::trace([](auto a) { return a; }), {x.slice(1, 1)}, {x.slice(0, 1)}, {});
      },
      refuses("a slice of a tensor in a block format"));
}

TEST(Blocks, TheCheckSeesElementsThatShareNoScale) {
  for (const Format& format : {formats::mxfp4, formats::nvfp4}) {
    Engine engine(make_cpu_backend(1));
    const Tensor x = tensor_of(engine, {2688, 448, 6, 0.5}, {format}, {2, 2});
    const PrecisionPolicy policy = PrecisionPolicy::uniform({format});
    const Engine::Check check(engine, &policy);
    EXPECT_NO_THROW(engine.convert(x.reshaped({4}), {format}, {}));
    EXPECT_NO_THROW(engine.convert(x.slice(1, 1), {format}, {}));
    engine.backend().upload(Values{0, 0, 6, 0.125}, 0, x);  // Each would do, in a block of its own.
    EXPECT_THAT([&] { engine.convert(x, {format}, {}); },
                testing::ThrowsMessage<std::logic_error>(testing::HasSubstr("at element 2")));
  }
}

TEST(Blocks, AnOverflowIsReportedUnderTheFormatsName) {
  Engine engine(make_cpu_backend(1));
  const Tensor x = tensor_of(engine, {1, 0}, {formats::mxfp4});
  engine.map(Program::trace([](auto a) { return 1 / a; }), {x}, {x}, {"layer", "weight"});
  EXPECT_EQ(engine.backend().take_overflow(), "layer weight (mxfp4, beyond any scale)");
}

TEST(Integers, AScaleUsesTheWholeRange) {
  Engine engine(make_cpu_backend(1));
  for (const int bits : {4, 8, 16, 24, 32}) {
    const double unit = std::ldexp(1, 1 - bits);
    const Values values{1 - unit, -unit};
    EXPECT_EQ(engine.values(tensor_of(engine, values, scaled(formats::integer(bits)))), values);
    EXPECT_EQ(engine.values(tensor_of(engine, {1, -unit}, scaled(formats::integer(bits)))),
              (Values{1, 0}));
  }
}

}  // namespace
}  // namespace halp::test
