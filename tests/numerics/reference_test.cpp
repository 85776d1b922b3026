// The reference back end against definitions that share no code with it.
#include <gmock/gmock.h>

#include <boost/multiprecision/cpp_bin_float.hpp>
#include <numeric>

#include "halp/numerics/reference_backend.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Big = boost::multiprecision::cpp_bin_float_50;
using Numbers = std::vector<double>;
using testing::ElementsAre;
using testing::IsNan;

class Reference : public testing::Test {
 protected:
  /// Integers so small that every sum of their products is exact in fp32.
  Tensor integers(const Shape& shape) {
    Numbers values(shape.size());
    for (double& x : values) x = static_cast<double>(random_.between(0, 16)) - 8;
    return tensor_of(engine_, values, fp32, shape);
  }

  double dot(const Tensor& a, const Tensor& b) {
    const Numbers x = engine_.values(a);
    const Numbers y = engine_.values(b);
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  }

  /// The one result of a function of a and b over a's shape, which has `size` elements.
  template <class Function>
  Numbers map(const Function& function, const Tensor& a, const Operand& b, std::size_t size = 0) {
    const Tensor out = engine_.empty({size > 0 ? size : a.size()}, fp64);
    engine_.map(Program::trace(function), {a, b}, {out}, {});
    return engine_.values(out);
  }

  Engine engine_{std::make_unique<ReferenceBackend<double>>()};
  Random random_{1};
};

TEST_F(Reference, ComparesAndChoosesAsDocumented) {
  const Tensor a = tensor_of(engine_, {1, 2, 0, not_a_number, -5});
  const Tensor b = tensor_of(engine_, {2, 2, -1, 4, not_a_number});
  EXPECT_THAT(map([](auto x, auto y) { return x < y; }, a, b), ElementsAre(1, 0, 0, 0, 0));
  EXPECT_THAT(map([](auto x, auto y) { return x >= y; }, a, b), ElementsAre(0, 1, 1, 0, 0));
  EXPECT_THAT(map([](auto x, auto y) { return equal(x, y); }, a, b), ElementsAre(0, 1, 0, 0, 0));
  EXPECT_THAT(map([](auto x, auto y) { return min(x, y); }, a, b),
              ElementsAre(1, 2, -1, IsNan(), IsNan()));
  EXPECT_THAT(map([](auto x, auto y) { return max(x, y); }, a, b),
              ElementsAre(2, 2, 0, IsNan(), IsNan()));
  EXPECT_THAT(map([](auto x, auto y) { return select(x, abs(x), y); }, a, b),
              ElementsAre(1, 2, -1, IsNan(), 5));
}

TEST_F(Reference, SpreadsAndReducesRowsAndColumns) {
  const Tensor a = tensor_of(engine_, {1, 3, 3, -4, -6, -2}, fp32, {2, 3});
  const auto add = [](auto x, auto y) { return x + y; };
  EXPECT_THAT(map(add, a, tensor_of(engine_, {10, 20, 30})), ElementsAre(11, 23, 33, 6, 14, 28));
  EXPECT_THAT(map(add, a, tensor_of(engine_, {10, 20}, fp32, {2, 1})),
              ElementsAre(11, 13, 13, 16, 14, 18));
  EXPECT_THAT(map(add, a, tensor_of(engine_, {10})), ElementsAre(11, 13, 13, 6, 4, 8));
  EXPECT_THAT(map([](auto, auto y) { return column() + y; }, a, 1), ElementsAre(1, 2, 3, 1, 2, 3));
  EXPECT_THAT(map([](auto x, auto) { return row_sum(x); }, a, 0),
              ElementsAre(7, 7, 7, -12, -12, -12));
  EXPECT_THAT(map([](auto x, auto) { return row_max(x); }, a, 0), ElementsAre(3, 3, 3, -2, -2, -2));
  EXPECT_THAT(map([](auto x, auto) { return row_argmax(x); }, a, 0), ElementsAre(1, 1, 1, 2, 2, 2));
}

TEST_F(Reference, SumsEveryElementOnceOverSeveralBands) {
  for (const Shape& shape : {Shape{1, 1}, Shape{5, 3}, Shape{2500, 7}, Shape{35, 515}}) {
    const Tensor a = integers(shape);
    const Numbers values = engine_.values(a);
    Numbers sums(shape.columns());
    for (std::size_t i = 0; i < values.size(); ++i) sums[i % sums.size()] += values[i];
    EXPECT_EQ(map([](auto x, auto) { return column_sums(x); }, a, 0, sums.size()), sums);
    EXPECT_THAT(map([](auto x, auto) { return total(x); }, a, 0, 1),
                ElementsAre(std::accumulate(sums.begin(), sums.end(), 0.0)));
    EXPECT_EQ(engine_.squared_norm(a), dot(a, a));
  }
}

// A chain of k fused multiply-adds errs by at most ku / (1 - ku) of Σ|a·b|.
TEST_F(Reference, MultipliesWithinTheBoundOfAChainOfSums) {
  constexpr std::size_t m = 3, n = 5, k = 40;
  for (const Transposes transposes : all_transposes) {
    for (const Accumulation& accumulator :
         {Accumulation{formats::fp32}, Accumulation{formats::fp64}}) {
      const Precision precision = scaled(formats::fp32);
      const Tensor a = random_tensor(engine_, random_, transposes.a ? Shape{k, m} : Shape{m, k},
                                     precision, 1e-25);
      const Tensor b = random_tensor(engine_, random_, transposes.b ? Shape{n, k} : Shape{k, n},
                                     precision, 1e-25);
      const Tensor product = engine_.gemm(a, b, transposes, accumulator);
      ASSERT_EQ(product.shape(), (Shape{m, n}));
      const auto entry = [&](const Tensor& matrix, bool transposed) {
        return [values = engine_.values(matrix), width = matrix.shape()[1], transposed](
                   std::size_t i, std::size_t j) {
          return Big(values[transposed ? j * width + i : i * width + j]);
        };
      };
      const auto left = entry(a, transposes.a);
      const auto right = entry(b, transposes.b);
      const auto actual = entry(product, false);
      const double ku = k * (accumulator == Accumulation{formats::fp32} ? 0x1p-24 : 0x1p-53);
      for (std::size_t e = 0; e < m * n; ++e) {
        Big sum = 0;
        Big magnitude = 0;
        for (std::size_t p = 0; p < k; ++p) {
          sum += left(e / n, p) * right(p, e % n);
          magnitude += abs(left(e / n, p) * right(p, e % n));
        }
        EXPECT_LE(abs(actual(e / n, e % n) - sum), ku / (1 - ku) * magnitude);
      }
    }
  }
}

TEST_F(Reference, MultipliesInOrderAndFused) {
  const auto product = [&](const Numbers& a, const Numbers& b, Accumulation accumulator) {
    return engine_.value(engine_.gemm(tensor_of(engine_, a, fp32), tensor_of(engine_, b, fp32),
                                      {.b = true}, accumulator));
  };
  EXPECT_EQ(product({1, 0x1p24, -0x1p24}, {1, 1, 1}, Accumulation{formats::fp32}), 0);
  EXPECT_EQ(product({1, 0x1p24, -0x1p24}, {1, 1, 1}, Accumulation{formats::fp64}), 1);
  EXPECT_EQ(product({-1, 1 + 0x1p-20}, {1, 1 - 0x1p-20}, Accumulation{formats::fp32}), -0x1p-40);
}

/// The definition, on an input that is padded first.
Numbers naive_convolution(const Convolution& convolution, const Numbers& x, const Numbers& w) {
  const auto& [images, outputs, kernel, stride, padding] = convolution;
  const std::size_t height = images[1] + 2 * padding;
  const std::size_t width = images[2] + 2 * padding;
  const std::size_t channels = images[3];
  const std::size_t line = images[2] * channels;
  Numbers y;
  for (std::size_t n = 0; n < images[0]; ++n) {
    Numbers padded(height * width * channels);
    for (std::size_t row = 0; row < images[1]; ++row) {
      std::copy_n(&x[(n * images[1] + row) * line], line,
                  &padded[((row + padding) * width + padding) * channels]);
    }
    for (std::size_t top = 0; top + kernel <= height; top += stride) {
      for (std::size_t left = 0; left + kernel <= width; left += stride) {
        Numbers sums(outputs);
        auto weight = w.begin();
        for (std::size_t row = top; row < top + kernel; ++row) {
          for (std::size_t i = 0; i < kernel * channels; ++i) {
            for (double& sum : sums) sum += padded[(row * width + left) * channels + i] * *weight++;
          }
        }
        y.insert(y.end(), sums.begin(), sums.end());
      }
    }
  }
  return y;
}

// ⟨y, dy⟩ = ⟨x, dx⟩ = ⟨w, dw⟩, exactly, since all are integers.
TEST_F(Reference, ConvolvesAsDefinedAndItsGradientsAreTheAdjoints) {
  for (int i = 0; i < 100; ++i) {
    const Convolution convolution = random_convolution(random_);
    const auto product = [&](const Tensor& a, const Tensor& b, ConvolutionProduct which) {
      return engine_.convolve(a, b, convolution, which, Accumulation{formats::fp32});
    };
    const Tensor x = integers(convolution.images);
    const Tensor w = integers(convolution.weights());
    const Tensor dy = integers(convolution.result());
    const Tensor y = product(x, w, ConvolutionProduct::output);
    ASSERT_EQ(engine_.values(y),
              naive_convolution(convolution, engine_.values(x), engine_.values(w)))
        << "case " << i;
    EXPECT_EQ(dot(x, product(dy, w, ConvolutionProduct::input_gradient)), dot(y, dy)) << i;
    EXPECT_EQ(dot(w, product(x, dy, ConvolutionProduct::weight_gradient)), dot(y, dy)) << i;
  }
}

TEST_F(Reference, PoolsWholeWindowsAndTakesTheFirstGreatest) {
  const Shape shape{1, 3, 5, 1};
  const Tensor images = tensor_of(engine_,
                                  {1, 4, -5, -6, 9,  //
                                   4, 2, -3, -1, 9,  //
                                   9, 9, 9, 9, 9},
                                  scaled(formats::fp16), shape);
  const auto [maxima, places] = engine_.max_pool(images, 2);
  EXPECT_EQ(maxima.shape(), (Shape{1, 1, 2, 1}));
  EXPECT_THAT(engine_.values(maxima), ElementsAre(4, -1));
  EXPECT_THAT(engine_.values(places), ElementsAre(1, 3));
  EXPECT_THAT(engine_.values(engine_.sum_pool(images, 2)), ElementsAre(11, -15));
  EXPECT_EQ(engine_.values(engine_.unpool(maxima, places, shape, 2)),
            (Numbers{0, 4, 0, 0, 0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(engine_.values(engine_.unpool(maxima, {}, shape, 2)),
            (Numbers{4, 4, -1, -1, 0, 4, 4, -1, -1, 0, 0, 0, 0, 0, 0}));
}

// Pooling is convolution with a window of ones that keeps the channels apart.
TEST_F(Reference, PoolsEachImageAndChannelApart) {
  for (std::size_t window = 1; window <= 3; ++window) {
    const Convolution convolution{{2, 7, 8, 3}, 3, window, window};
    Numbers identity(convolution.weights().size());
    for (std::size_t i = 0; i < identity.size(); ++i) identity[i] = i % 9 % 4 == 0 ? 1 : 0;
    const Shape& shape = convolution.images;
    const Tensor x = integers(shape);
    const Tensor dy = integers(convolution.result());
    const Tensor sums = engine_.sum_pool(x, window);
    EXPECT_EQ(engine_.values(sums), naive_convolution(convolution, engine_.values(x), identity));
    EXPECT_EQ(dot(x, engine_.unpool(dy, {}, shape, window)), dot(sums, dy));

    const auto [maxima, places] = engine_.max_pool(x, window);
    EXPECT_EQ(dot(x, engine_.unpool(dy, places, shape, window)), dot(maxima, dy));
    Numbers greatest(maxima.size(), -infinity);
    for (std::size_t tap = 0; tap < window * window; ++tap) {
      Numbers pick(identity.size());
      std::copy_n(identity.begin(), 9, &pick[tap * 9]);
      const Numbers picked = naive_convolution(convolution, engine_.values(x), pick);
      for (std::size_t i = 0; i < picked.size(); ++i)
        greatest[i] = std::max(greatest[i], picked[i]);
    }
    EXPECT_EQ(engine_.values(maxima), greatest);
  }
}

TEST_F(Reference, MovesRows) {
  const Tensor table = tensor_of(engine_, {1, 2, 3, 4, 5, 6}, scaled(formats::e4m3), {3, 2});
  const Tensor indices = indices_of(engine_, {2, 0, 2});
  EXPECT_THAT(engine_.values(engine_.gather(table, indices)), ElementsAre(5, 6, 1, 2, 5, 6));
  EXPECT_THAT(engine_.values(engine_.scatter_add(table, indices, 4)),
              ElementsAre(3, 4, 0, 0, 6, 8, 0, 0));
  const Tensor swapped = engine_.swap_axes(
      tensor_of(engine_, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}, fp32, {2, 3, 2}));
  EXPECT_EQ(swapped.shape(), (Shape{3, 2, 2}));
  EXPECT_EQ(engine_.values(swapped), (Numbers{0, 1, 6, 7, 2, 3, 8, 9, 4, 5, 10, 11}));

  const std::array parts{table, tensor_of(engine_, {64, 128, 512}, scaled(formats::e4m3), {3, 1})};
  EXPECT_THAT(engine_.values(engine_.concatenate(parts, 3)),
              ElementsAre(1, 2, 64, 3, 4, 128, 5, 6, 512));
  EXPECT_THAT(engine_.values(engine_.concatenate(parts, 1)),
              ElementsAre(1, 2, 3, 4, 5, 6, 64, 128, 512));
}

TEST(MultiprecisionReference, CarriesFiftyDigitsWhateverTheFormat) {
  Engine engine(std::make_unique<ReferenceBackend<Big>>());
  const auto& backend = static_cast<const ReferenceBackend<Big>&>(engine.backend());
  const Precision coarse = scaled(formats::e4m3);
  const auto of = [&](const auto& function, const Tensor& x, const Shape& shape) {
    Tensor out = engine.empty(shape, coarse);
    engine.map(Program::trace(function), {x}, {out}, {});
    return out;
  };
  // No result below takes more than 100 roundings of 2^-168 on numbers below 10.
  const auto expect_digits = [&](const Tensor& actual, const Big& expected) {
    EXPECT_LT(abs(backend.elements(actual)[0] - expected), 1000 * 0x1p-168) << expected;
  };
  const Tensor one = tensor_of(engine, {1}, coarse);
  expect_digits(of([](auto x) { return narrow(exp(x)); }, one, {}),
                Big("2.718281828459045235360287471352662497757247093699959574967"));
  expect_digits(of([](auto x) { return log1p(x); }, one, {}),
                Big("0.693147180559945309417232121458176568075500134360255254121"));
  expect_digits(of([](auto x) { return tanh(log(sqrt(2 * x))) + expm1(log(x + 1)); }, one, {}),
                Big(4) / 3);

  const Tensor thirds = of([](auto x) { return softmax(x); }, engine.zeros({3}, coarse), {3});
  expect_digits(of([](auto x) { return total_squares(x); }, thirds, {}), Big(1) / 3);
  expect_digits(engine.gemm(thirds, thirds, {.b = true}, Accumulation{formats::fp32}), Big(1) / 3);
  const Tensor pixel = thirds.reshaped({1, 1, 1, 3});
  expect_digits(engine.convolve(pixel, thirds.reshaped({1, 1, 3, 1}), {pixel.shape()},
                                ConvolutionProduct::output, Accumulation{formats::fp32}),
                Big(1) / 3);
  expect_digits(engine.scatter_add(thirds.reshaped({3, 1}), indices_of(engine, {0, 1, 0}), 2),
                Big(2) / 3);
  expect_digits(engine.concatenate(std::array{thirds, one}, 1), Big(1) / 3);
}

}  // namespace
}  // namespace halp::test
