// The CPU back end against its plain twin, bit for bit, on every SIMD target and thread count.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <set>
#include <string>

#include "halp/emu/simd.hpp"
#include "halp/numerics/reference_backend.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;

/// All that can be seen of a tensor.
struct Snapshot {
  std::string name;
  std::vector<double> elements;
  int scale;
  std::optional<std::string> overflow;
};

/// One run of a scenario on one back end.
struct Trial {
  void record(std::string name, const Tensor& tensor) {
    std::vector<double> elements(tensor.size());
    const int scale = engine.backend().download(tensor, elements);
    snapshots.push_back(
        {std::move(name), std::move(elements), scale, engine.backend().take_overflow()});
  }

  Tensor tensor(const Shape& shape, const Precision& precision, double bound = 1) {
    return random_tensor(engine, random, shape, precision, bound);
  }

  /// A tensor that, half of the time, starts inside a larger one and so is not aligned.
  Tensor maybe_slice(const Shape& shape, const Precision& precision, double bound = 1) {
    if (random.one_in(2)) return tensor(shape, precision, bound);
    return tensor(shape.with(0, shape[0] + 2), precision, bound).slice(1, shape[0]);
  }

  Engine& engine;
  Random random;
  std::vector<Snapshot> snapshots;
};

AssertionResult same_bits(const Snapshot& actual, const Snapshot& expected) {
  if (actual.scale != expected.scale) {
    return AssertionFailure() << fmt::format("{} has scale {}, not {}", expected.name, actual.scale,
                                             expected.scale);
  }
  if (actual.overflow != expected.overflow) {
    return AssertionFailure() << fmt::format("{} reports overflow in {}, not in {}", expected.name,
                                             actual.overflow.value_or("nothing"),
                                             expected.overflow.value_or("nothing"));
  }
  for (std::size_t i = 0; i < expected.elements.size(); ++i) {
    if (same(actual.elements.at(i), expected.elements[i])) continue;
    return AssertionFailure() << fmt::format("{} has {:a} at {}, not {:a}", expected.name,
                                             actual.elements[i], i, expected.elements[i]);
  }
  return testing::AssertionSuccess();
}

/// The engines last from case to case, so that stale memory and cached tables take part.
class Twins : public testing::Test {
 protected:
  /// Runs a scenario on the reference, whose record it leaves in `expected_`, and then on the rest.
  AssertionResult agree(std::uint64_t seed, const std::function<void(Trial&)>& scenario) {
    const auto run = [&](Engine& engine) {
      Trial trial{engine, Random(seed), {}};
      scenario(trial);
      return std::move(trial.snapshots);
    };
    expected_ = run(reference_);
    if (expected_.empty()) return AssertionFailure() << "the scenario records nothing";
    AssertionResult result = testing::AssertionSuccess();
    for_each_simd_target([&] {
      for (Engine& engine : engines_) {
        if (!result) return;
        const std::vector<Snapshot> actual = run(engine);
        for (std::size_t i = 0; result && i < expected_.size(); ++i) {
          result = same_bits(actual.at(i), expected_[i]);
        }
        if (!result) result << ", on " << engine.backend().description() << ", seed " << seed;
      }
    });
    return result;
  }

  std::vector<Snapshot> expected_;

 private:
  Engine reference_{std::make_unique<ReferenceBackend<double>>()};
  std::array<Engine, 3> engines_{Engine(make_cpu_backend(1)), Engine(make_cpu_backend(2)),
                                 Engine(make_cpu_backend(3))};
};

/// Most of these leave a call in `float` registers. With `wide`, some need `double` ones.
Precision random_precision(Random& random, bool wide) {
  Format format = random.one_of({formats::fp32, formats::fp16, formats::fp16, formats::bf16,
                                 formats::e4m3, formats::e4m3fn, formats::e5m2fnuz, formats::e3m2fn,
                                 formats::fp16.saturating(), Format::make(6, 15)});
  if (wide && random.one_in(2)) {
    format = random.one_of({formats::fp64, formats::fp64, Format::make(10, 4), Format::make(7, 16),
                            Format::make(8, 30)});
  }
  Rounding mode = all_modes.at(random.between(0, all_modes.size() - 1));
  if (random.one_in(4)) mode = Rounding::stoc;
  if (random.one_in(4) || (!wide && format == formats::fp32)) mode = Rounding::near;
  return {format, mode, random.one_in(2) ? Scaling::tensor : Scaling::none};
}

/// One more instruction on earlier values, usually within its domain, since NaN would hide the
/// rest.
Expr random_step(Random& random, const std::vector<Expr>& values, bool rows) {
  const auto pick = [&] { return values[random.between(0, values.size() - 1)]; };
  const Expr a = random.one_in(2) ? values.back() : pick();
  const Expr b = pick();
  const Expr c = pick();
  const Expr positive = random.one_in(8) ? a : abs(a) + 0.125;
  const Expr moderate = random.one_in(8) ? a : min(a, 3);
  std::vector<Expr> steps{a + b,
                          a - b,
                          a * b,
                          b / positive,
                          a + b * c,
                          a - b * 0.3,
                          -a,
                          abs(a),
                          min(a, b),
                          max(a, b),
                          a < b,
                          a <= b,
                          equal(a, b),
                          sqrt(positive),
                          tanh(a),
                          select(a < 0, b, c),
                          exp(moderate),
                          expm1(moderate),
                          narrow(a),
                          select(a, b, Expr()),
                          log(positive),
                          log1p(positive),
                          a * narrow(0.1)};
  if (rows) steps.insert(steps.end(), {a + column(), row_sum(a), row_max(a), row_argmax(a)});
  return steps[random.between(0, steps.size() - 1)];
}

Program random_program(Random& random, bool rows) {
  const std::size_t inputs = random.between(1, 4);
  std::vector<Expr> values = detail::inputs(inputs);
  for (std::size_t i = random.between(0, 14); i > 0; --i) {
    values.push_back(random_step(random, values, rows));
  }
  std::vector<Expr> results;
  for (std::size_t j = random.between(1, 4); j > 0; --j) {
    const Expr x = j == 1 ? values.back() : values[random.between(0, values.size() - 1)];
    results.push_back(
        random.one_of({x, x, x, x, x, x, total(x), total_squares(x), rows ? column_sums(x) : x}));
  }
  return {results, inputs};
}

/// What the inputs of a random call hold.
enum class Inputs { ordinary, extreme, special };

Tensor random_input(Trial& trial, const Shape& shape, bool wide, Inputs numbers) {
  Random& random = trial.random;
  Precision precision = random_precision(random, wide);
  if (numbers == Inputs::special) {
    std::vector<double> values = random.numbers(shape.size());
    for (int i = 0; i < 3; ++i) {
      const std::size_t place = random.between(0, values.size() - 1);
      values[place] = random.one_of({0.0, -0.0, 1e-40, 240.0, 65519.0, -65520.0, 3e38,
                                     random.one_of({infinity, -infinity, not_a_number})});
    }
    return trial.engine.from_values(values, shape, precision);
  }
  int exponent = random.one_of({0, 0, 1, -8});
  if (numbers == Inputs::extreme) {
    // On each side of where registers widen, where `float` ends, and where scales are clamped.
    precision.scaling = Scaling::tensor;
    exponent = random.one_of({-520, -300, -150, -126, -100, -85, -70, 0, 70, 100, 115, 130, 510});
  }
  return trial.maybe_slice(shape, precision, std::ldexp(1, exponent));
}

/// A random program on random operands. The ops that it used are added to `seen`.
void random_call(Trial& trial, const Shape& shape, Inputs numbers, std::set<Op>& seen) {
  Random& random = trial.random;
  const bool wide = random.one_in(3);
  const bool rows = !random.one_in(3);
  const Program program = random_program(random, rows);
  for (const auto& instruction : program.instructions()) seen.insert(instruction.op);

  std::vector<Tensor> tensors(program.input_count());
  std::vector<Operand> inputs;
  std::vector<Tensor> writable;
  for (Tensor& tensor : tensors) {
    const Shape own = random.one_of({shape, shape, shape, rows ? Shape{shape.columns()} : shape,
                                     rows ? Shape{shape.rows(), 1} : shape, Shape{1}});
    if (random.one_in(8)) {
      inputs.emplace_back(random.uniform());
      continue;
    }
    tensor = random_input(trial, own, wide, numbers);
    inputs.emplace_back(tensor);
    const bool whole = tensor.size() == tensor.storage().size;
    if (own == shape && (whole || tensor.precision().scaling == Scaling::none)) {
      writable.push_back(tensor);
    }
  }

  std::vector<Tensor> outputs;
  std::vector<Tensor> wholes;  // What lies around a slice must not change.
  for (const Program::Result& result : program.results()) {
    Shape own = result.reduction == Reduction::none ? shape : Shape{1};
    if (result.reduction == Reduction::columns) own = {shape.columns()};
    // Only in fp64 do the last bits of a sum, and so its order, show.
    const bool exact = result.reduction != Reduction::none && random.one_in(2);
    const Precision precision = exact ? fp64 : random_precision(random, wide);
    if (result.reduction == Reduction::none && !writable.empty() && random.one_in(2)) {
      outputs.push_back(writable.back());
      writable.pop_back();
    } else if (precision.scaling == Scaling::none && random.one_in(3)) {
      wholes.push_back(trial.tensor(own.with(0, own[0] + 2), precision));
      outputs.push_back(wholes.back().slice(1, own[0]));
    } else {
      outputs.push_back(trial.engine.empty(own, precision));
    }
  }

  trial.engine.backend().take_overflow();
  const Precision narrowing = random_precision(random, wide);
  trial.engine.map(program, shape, inputs, outputs, narrowing,
                   {"random", "program", RandomStream(random.bits())});
  for (std::size_t j = 0; j < outputs.size(); ++j) {
    trial.record(fmt::format("result {} over {}", j, shape.text()), outputs[j]);
  }
  for (const Tensor& whole : wholes) trial.record("the whole of a sliced result", whole);
  for (const Tensor& tensor : tensors) {
    if (tensor) trial.record("an input", tensor);
  }
}

/// Up to a few tiles.
Shape small_shape(Random& random) {
  const auto columns = random.one_of<std::size_t>({1, 2, 3, 7, 8, 10, 16, 17, 33, 100});
  return random.one_of({Shape{1}, Shape{columns}, Shape{random.between(1, 20), columns},
                        Shape{random.between(1, 1200 / columns), columns},
                        Shape{2, random.between(1, 4), 3, columns}});
}

class MapTwins : public Twins {
 protected:
  void check(std::uint64_t seed, const Shape& shape, Inputs numbers) {
    ASSERT_TRUE(agree(seed, [&](Trial& trial) { random_call(trial, shape, numbers, seen_); }));
    overflows_ += expected_[0].overflow ? 1 : 0;
  }

  std::set<Op> seen_;
  std::size_t overflows_ = 0;
};

TEST_F(MapTwins, AgreeOnRandomPrograms) {
  Random random(1);
  constexpr std::size_t cases = 800;
  for (std::size_t i = 0; i < cases; ++i) {
    ASSERT_NO_FATAL_FAILURE(check(random.bits(), small_shape(random), Inputs::ordinary));
  }
  for (const Op op : {Op::input, Op::constant, Op::column, Op::row_sum, Op::row_max, Op::row_argmax,
                      Op::narrow}) {
    EXPECT_TRUE(seen_.contains(op)) << static_cast<int>(op);
  }
#define HALP_EXPECT_SEEN(name, expression) EXPECT_TRUE(seen_.contains(Op::name));
  HALP_ELEMENT_OPS(HALP_EXPECT_SEEN)
#undef HALP_EXPECT_SEEN
  EXPECT_LT(overflows_, cases / 4) << "too many cases compare NaN with NaN";
}

TEST_F(MapTwins, AgreeAtExtremeScales) {
  Random random(2);
  for (int i = 0; i < 500; ++i) {
    ASSERT_NO_FATAL_FAILURE(check(random.bits(), small_shape(random), Inputs::extreme));
  }
}

TEST_F(MapTwins, AgreeOnSpecialValuesAndOverflow) {
  Random random(3);
  constexpr std::size_t cases = 500;
  for (std::size_t i = 0; i < cases; ++i) {
    ASSERT_NO_FATAL_FAILURE(check(random.bits(), small_shape(random), Inputs::special));
  }
  EXPECT_GT(overflows_, cases / 10);
  EXPECT_LT(overflows_, cases - cases / 10);
}

TEST_F(MapTwins, AgreeOverSeveralBandsAndOnRowsWiderThanATile) {
  constexpr std::size_t tile = Tiling::tile_target;
  constexpr std::size_t tiles = Tiling::tiles_per_band;
  Random random(4);
  for (const Shape& shape : {Shape{tiles, tile}, Shape{tiles * tile + 1, 1},
                             Shape{3 * tiles * tile / 10 + 7, 10}, Shape{2 * tiles + 3, tile + 5},
                             Shape{3 * tiles + 1, tile / 2 + 1}, Shape{2, 3 * tile + 1}}) {
    for (int i = 0; i < 8; ++i) {
      const Inputs numbers = i < 6 ? Inputs::ordinary : Inputs::special;
      ASSERT_NO_FATAL_FAILURE(check(random.bits(), shape, numbers));
    }
  }
}

/// The carriers of two factors, and the accumulator.
struct Widths {
  Precision a;
  Precision b;
  Accumulator accumulator;
};

constexpr Widths all_float{fp32, fp32, Accumulator::fp32};
constexpr Widths all_double{fp64, fp64, Accumulator::fp64};

Widths random_widths(Random& random) {
  return random.one_of<Widths>({all_float,
                                all_float,
                                all_double,
                                {scaled(formats::fp16), scaled(formats::e4m3), Accumulator::fp32},
                                {fp32, fp32, Accumulator::fp64},
                                {fp32, fp64, Accumulator::fp32},
                                {fp64, scaled(formats::bf16), Accumulator::fp32}});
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
    std::array widths{all_float, all_double, all_float, Widths{fp32, fp64, Accumulator::fp32}};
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

void move_every_way(Trial& trial, const Shape& shape, std::size_t window) {
  Engine& engine = trial.engine;
  Random& random = trial.random;
  const Precision precision = random_precision(random, true);
  const Tensor images = trial.maybe_slice(shape, precision);
  const auto [maxima, places] = engine.max_pool(images, window);
  trial.record("max_pool", maxima);
  trial.record("max_pool's places", places);
  trial.record("sum_pool", engine.sum_pool(images, window));
  trial.record("unpool", engine.unpool(maxima, places, shape, window));
  trial.record("spread", engine.unpool(maxima, {}, shape, window));
  trial.record("swap_axes",
               engine.swap_axes(images.reshaped({shape[0] * shape[1], shape[2], shape[3]})));

  std::vector<double> rows(random.between(1, 2 * shape.rows()));
  for (double& row : rows) row = static_cast<double>(random.between(0, shape.rows() - 1));
  const Tensor indices = indices_of(engine, rows);
  const Tensor gathered = engine.gather(images, indices);
  trial.record("gather", gathered);
  trial.record("scatter_add", engine.scatter_add(trial.tensor(gathered.shape(), precision), indices,
                                                 shape.rows()));
}

using MoveTwins = Twins;

TEST_F(MoveTwins, AgreeOnEveryMove) {
  Random random(10);
  for (int i = 0; i < 100; ++i) {
    const std::size_t window = random.between(1, 4);
    const Shape shape{random.between(1, 4), window + random.between(0, 6),
                      window + random.between(0, 6), random.between(1, 19)};
    ASSERT_TRUE(agree(random.bits(), [&](Trial& trial) { move_every_way(trial, shape, window); }));
  }
  // Enough work for three threads.
  ASSERT_TRUE(agree(11, [](Trial& trial) { move_every_way(trial, {7, 25, 24, 18}, 2); }));
}

TEST_F(MoveTwins, AgreeOnConcatenation) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    ASSERT_TRUE(agree(seed, [](Trial& trial) {
      Random& random = trial.random;
      const std::size_t rows = random.between(1, 5);
      const Precision precision = random_precision(random, true);
      std::vector<Tensor> parts(random.between(1, 4));
      for (Tensor& part : parts) {
        const Shape shape{rows, random.between(1, 40)};
        const double bound = std::ldexp(1, random.one_of({0, 0, -3, -40, -140, -160}));
        part = trial.maybe_slice(shape, precision, bound);
      }
      trial.record("side by side", trial.engine.concatenate(parts, rows));
      trial.record("end to end", trial.engine.concatenate(parts, 1));
    }));
  }
}

}  // namespace
}  // namespace halp::test
