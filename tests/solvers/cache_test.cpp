// The centre cache, and the memory that solvers take.
#include <gmock/gmock.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "solvers/support.hpp"

namespace {
std::atomic<std::size_t> allocations = 0;
}

// Each tensor's Storage comes from here too, so this also counts new tensors.
[[gnu::noinline]] void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size > 0 ? size : 1);
}
[[gnu::noinline]] void* operator new(std::size_t size) {
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept {
  std::free(memory);
}

namespace halp::test {
namespace {

TEST(Cache, GivesTheBitsOfComputingOnSite) {
  for (const char* solver : {"bc-sgd", "bc-svrg"}) {
    for (const std::size_t period : {1, 3, 5, 7, 12}) {
      SolverOptions options = stochastic_options(solver);
      options.period = period;
      options.lr_milestones = {1};
      const Record cached = Toy().run(options);
      options.on_site = true;
      const Record on_site = Toy().run(options);
      EXPECT_EQ(cached.numbers, on_site.numbers) << solver << ", T = " << period;
      EXPECT_TRUE(cached.states == on_site.states) << solver << ", T = " << period;
      EXPECT_TRUE(on_site.caches.empty());
    }
  }
}

/// The most bytes in tensors after any step.
struct Gauge final : Observer {
  explicit Gauge(const Engine& watched) : engine(watched) {}
  void on_step(const StepEvent& /*event*/) override {
    most = std::max(most, engine.bytes_in_use());
  }
  const Engine& engine;
  std::size_t most = 0;
};

TEST(Cache, IsMeasuredAheadAndGivenUpIfItDoesNotFit) {
  for (const char* solver : {"bc-sgd", "bc-svrg"}) {
    for (const std::size_t period : {0, 4}) {
      SolverOptions options = stochastic_options(solver);
      options.epochs = 1;
      options.period = period;
      const auto run = [&](std::size_t limit) {
        // Ten batches and a short one, with records of tens of kilobytes.
        Toy toy(Examples("logreg", 41000, 10, 4000));
        Gauge gauge(toy.engine);
        options.cache_limit = [limit] { return limit; };
        const Record record = toy.run(options, {}, &gauge);
        return std::pair(record, gauge.most);
      };
      const auto [on_site, on_site_bytes] = run(0);
      ASSERT_EQ(on_site.caches.size(), 1);
      const std::size_t estimate = on_site.caches[0].bytes;
      const auto [cached, cached_bytes] = run(estimate);
      EXPECT_TRUE(cached.caches.at(0).fits());
      EXPECT_EQ(run(estimate - 1).second, on_site_bytes);
      EXPECT_EQ(cached.numbers, on_site.numbers);
      // On site, one batch of at least four is held. The estimate also allows for handles.
      EXPECT_LE(cached_bytes - on_site_bytes, estimate);
      EXPECT_GE(cached_bytes - on_site_bytes, estimate * 2 / 3);
    }
  }
}

TEST(SteadyStep, AllocatesNothing) {
  // The first epoch meets every shape. The second is counted, from its first step to its last.
  struct Counter final : Observer {
    void on_step(const StepEvent& event) override {
      if (event.epoch == 1) (event.iteration == 0 ? first : last) = allocations;
    }
    std::size_t first = 0;
    std::size_t last = 0;
  };
  for (const char* solver : {"sgd", "svrg", "bc-sgd", "bc-svrg"}) {
    for (const bool on_site : {false, true}) {
      SolverOptions options = stochastic_options(solver);
      options.on_site = on_site;
      options.step_accuracy = true;
      Counter counter;
      const std::array<Observer*, 1> observers{&counter};
      train(Toy().problem(), options, observers);
      EXPECT_GT(counter.first, 0);
      EXPECT_EQ(counter.last, counter.first) << solver << (on_site ? " on site" : "");
    }
  }
}

}  // namespace
}  // namespace halp::test
