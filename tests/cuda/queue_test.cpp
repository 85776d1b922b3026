// Jobs that share launches must give what they would in turn, and few launches.
#include "cuda/stand_in/machine.hpp"
#include "halp/experiments/selftest.hpp"
#include "halp/numerics/normal.hpp"
#include "numerics/support.hpp"

namespace halp::test {
namespace {

using stand_in::record;
using stand_in::settings;

class CudaQueue : public testing::Test {
  void SetUp() override { settings() = {}; }
};

/// Random work that overwrites, slices and drops a few tensors, and reads none until its end.
std::vector<std::vector<double>> tangle(Device device, std::uint64_t seed) {
  static const Program mix = Program::trace([](auto a, auto b) { return 0.75 * a - 0.5 * b + 1; });
  static const Program sums = Program::trace([](auto a) {
    return std::array{column_sums(a * 0.001), total_squares(a * 0.001), 0.5 * a};
  });
  const std::array precisions{Precision{formats::fp16}, scaled(formats::e4m3, Rounding::stoc)};
  Engine engine(make_backend(device, 1));
  const RandomStream random(seed);
  std::uint64_t draws = 0;
  const auto draw = [&](std::size_t limit) { return random.bits(draws++) % limit; };
  // One block, a tail, a launch of its own, and so many bands that a block sums its own.
  const Shape shape{std::array<std::size_t, 4>{4, 200, 900, 1600}.at(seed % 4), 16};
  const auto fresh = [&](const Shape& of) { return engine.empty(of, precisions.at(draw(2))); };
  std::vector<Tensor> x;
  x.reserve(6);
  for (std::size_t i = 0; i < 6; ++i) {
    x.push_back(engine.from_values(random_normal(shape.size(), random.fork(i)), shape,
                                   precisions.at(i % 2), Contents::values, {}));
  }
  Tensor row = engine.zeros({16}, {});
  Tensor number = engine.zeros({}, {});
  for (std::size_t step = 0; step < 40; ++step) {
    const Site site{"a test", "result", random.fork(100 + step)};
    const Tensor a = x[draw(x.size())];
    const Tensor b = std::array{x[draw(x.size())], row, number}.at(draw(3));
    Tensor& to = x[draw(x.size())];
    const std::size_t half = shape[0] / 2;
    switch (draw(7)) {
      case 0: engine.map(mix, {a, b}, {to}, site); break;
      case 1: engine.map(mix, {a, b}, {to = fresh(shape)}, site); break;
      case 2: engine.map(sums, {a}, {row = fresh({16}), number, to}, site); break;
      case 3: to = engine.swap_axes(a.reshaped({half, 2, 16})).reshaped(shape); break;
      case 4:
        to = engine.concatenate(std::array{a.slice(half, half), to.slice(0, half)}, 1)
                 .reshaped(shape);
        break;
      case 5:
        if (to.precision().scaling != Scaling::none || to.contents() == Contents::accumulator)
          break;
        engine.map(mix, {a.slice(half, half), row}, {to.slice(half, half)}, site);
        break;
      default:
        engine.map(Program::once([](auto p) { return 0.01 * p; }),
                   {engine.gemm(a.slice(1, 1), to.slice(0, 1), {.a = true}, {}).slice(3, 1)}, {row},
                   site);
    }
  }
  x.insert(x.end(), {row, number});
  std::vector<std::vector<double>> values;
  values.reserve(x.size());
  for (const Tensor& tensor : x) values.push_back(engine.values(tensor));
  return values;
}

TEST_F(CudaQueue, TangledWorkGivesTheBitsOfTheCpu) {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    ASSERT_TRUE(tangle(Device::cuda, seed) == tangle(Device::cpu, seed)) << seed;
  }
}

/// The launches that halve each of 30 tensors, and sum their squares.
std::size_t launches_of_an_update() {
  static const Program program = Program::trace([](auto w) {
    return std::array{0.5 * w, total_squares(w)};
  });
  Engine engine(make_cuda_backend());
  std::vector<Tensor> weights;
  std::vector<Tensor> norms;
  for (std::size_t i = 0; i < 30; ++i) {
    weights.push_back(tensor_of(engine, std::vector(2000, 8.0 * double(i)), {formats::fp16}));
    norms.push_back(engine.measurement());
  }
  std::size_t before = 0;
  for (const double factor : {64, 16, 4}) {  // At first its scratch memory has to grow.
    before = record().launches;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      engine.map(program, {weights[i]}, {weights[i], norms[i]}, {});
    }
    for (std::size_t i = 0; i < weights.size(); ++i) {
      EXPECT_EQ(engine.value(norms[i]), 2000 * factor * double(i * i));
    }
  }
  return record().launches - before;
}

TEST_F(CudaQueue, IndependentWorkAndItsSumsShareOneLaunch) {
  EXPECT_EQ(launches_of_an_update(), 1);
}

// count_launches prints the counts themselves.
TEST_F(CudaQueue, StepsTakeFewLaunches) {
  settings() = {.processors = 132, .memory = 80 << 10, .idle = true};
  for (const auto& [model, solver, most] : {std::tuple{"logreg", "halp", 26},
                                            {"lenet", "halp", 189},
                                            {"lstm", "lp-sgd", 204},
                                            {"resnet", "lp-sgd", 531}}) {
    Engine engine(make_cuda_backend());
    std::vector<std::size_t> counts;
    const std::size_t steps =
        take_steps(engine, model, solver, false, [&] { counts.push_back(record().launches); });
    EXPECT_LE(counts.at(2) - counts.at(1), most * steps) << model;
  }
}

}  // namespace
}  // namespace halp::test
