// An Engine under its caller's floating-point state and random stream, and across a fork.
#include "emu/caller_state.hpp"

#include <functional>
#include <latch>
#include <thread>

#include "halp/numerics/kernel.hpp"
#include "halp/numerics/normal.hpp"
#include "halp/numerics/pending_scalars.hpp"
#include "numerics/support.hpp"

namespace halp::test {
namespace {

TEST(CallerState, NoResultOfAnEngineOrItsThreadsDependsOnTheFloatingPointState) {
  const Shape shape{128, 128};  // Enough for the work to be split among threads.
  for (const double bound : {1.0, 0x1p-128, 0x1p-1024}) {
    const std::vector<double> numbers = Random(1).numbers(shape.size(), bound);
    expect_same_in_every_state([&](Results& results) {
      Engine engine(make_cpu_backend(3));
      for (const Precision& precision : {fp32, fp64, Precision{formats::bf16},
                                         scaled(formats::e4m3), Precision{formats::nvfp4}}) {
        const Tensor x = engine.from_values(numbers, shape, precision);
        const Tensor y = engine.empty(shape, precision);
        engine.map(Program::once([](auto v) { return exp(v) / 3 + v; }), {x}, {y}, {});
        for (const Tensor& result : {x, y, engine.gemm(x, y, {}, Accumulation{formats::fp32}),
                                     engine.gemm(x.slice(0, 8), y, {}, parse_accumulation("bf16")),
                                     engine.sum_pool(x.reshaped({1, 16, 16, 64}), 2),
                                     engine.max_pool(x.reshaped({1, 16, 16, 64}), 2).values}) {
          results.add(engine.values(result));
        }
        PendingScalars pending(engine.backend());
        pending.post(engine.total_squares(x));
        pending.post(engine.total_squares(y));
        results.add(pending.read(pending.since(0)));
        results.add(engine.squared_norm(y));
      }
      results.add(random_normal(100, RandomStream(2)));
    });
  }
}

TEST(CallerState, AnEngineThatIsGivenNoBitsDrawsFromTheThreadsStream) {
  Engine engine(make_cpu_backend(1));
  const std::vector<double> numbers = Random(3).numbers(256);
  const Tensor x = engine.from_values(numbers, {16, 16}, {formats::bf16});
  const std::vector<std::function<Tensor()>> ways{
      [&] {
        return engine.from_values(numbers, {256}, {formats::e4m3, Rounding::stoc});
      },
      [&] { return engine.gemm(x, x, {}, parse_accumulation("bf16,stoc")); }};
  for (const auto& way : ways) {
    seed_rounding(4);
    const std::vector<double> first = engine.values(way());
    EXPECT_NE(engine.values(way()), first);
    seed_rounding(4);
    EXPECT_EQ(engine.values(way()), first);
  }
}

std::uint64_t product_norm(Engine& engine) {
  Random random(5);
  const Tensor x = random_tensor(engine, random, {128, 128}, fp32);
  return std::bit_cast<std::uint64_t>(
      engine.squared_norm(engine.gemm(x, x, {}, Accumulation{formats::fp32})));
}

TEST(Fork, AChildCanUseAndDestroyItsParentsEngine) {
  auto engine = std::make_unique<Engine>(make_cpu_backend(3));
  const std::uint64_t expected = product_norm(*engine);
  for (const bool uses_it : {true, false}) {
    const auto in_the_child = [&] {
      const std::uint64_t result = uses_it ? product_norm(*engine) : expected;
      engine.reset();
      return result;
    };
    EXPECT_EQ(in_child(in_the_child), expected);
  }
}

TEST(Fork, AChildDoesNotWaitForAConstantThatAnotherThreadWasMaking) {
  std::latch begun(1), forked(1);
  const auto constant = [&](bool stalls) {
    return made_once([&] {
      if (stalls) {
        begun.count_down();
        forked.wait();
      }
      return std::uint64_t{7};
    });
  };
  const std::jthread maker(constant, true);
  begun.wait();
  EXPECT_EQ(in_child([&] { return constant(false); }), 7U);
  forked.count_down();
}

TEST(Fork, AChildCanUseAKernelThatAnotherThreadWasUsing) {
  const Kernel kernel([](auto a, auto b) { return a * b; });
  const auto inputs = [&] { return kernel.centered(1, DeltaRule::stable).center.input_count(); };
  const std::jthread user([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) inputs();
  });
  for (int i = 0; i < 30; ++i) ASSERT_EQ(in_child(inputs), 2U);
}

}  // namespace
}  // namespace halp::test
