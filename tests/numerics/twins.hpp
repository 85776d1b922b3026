// Runs a scenario on the CPU back end and on its plain twin, and compares the bits.
#pragma once

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "halp/emu/simd.hpp"
#include "halp/numerics/reference_backend.hpp"
#include "support.hpp"

namespace halp::test {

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

inline AssertionResult same_bits(const Snapshot& actual, const Snapshot& expected) {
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

}  // namespace halp::test
