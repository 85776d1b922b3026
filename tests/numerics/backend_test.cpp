// The CPU's maps and moves against their plain twins, bit for bit, on every SIMD target and thread
// count.
#include <algorithm>
#include <set>

#include "twins.hpp"

namespace halp::test {
namespace {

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
  std::vector<Expr> steps{a + b,          a - b,           a * b,     b / positive,
                          a + b * c,      a - b * 0.3,     -a,        abs(a),
                          min(a, b),      max(a, b),       a < b,     a <= b,
                          equal(a, b),    sqrt(positive),  tanh(a),   select(a < 0, b, c),
                          exp(moderate),  expm1(moderate), narrow(a), select(a, b, Expr()),
                          log(positive),  log1p(positive), erfc(a),   a * uniform(),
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
    return trial.engine.from_values(values, shape, precision, Contents::values, {});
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
  for (const Op op : {Op::input, Op::constant, Op::column, Op::uniform, Op::row_sum, Op::row_max,
                      Op::row_argmax, Op::narrow}) {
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
