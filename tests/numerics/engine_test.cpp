// What a store does to a value, and the Engine's checks and memory.
#include <gmock/gmock.h>

#include <algorithm>

#include "halp/numerics/reference_backend.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Numbers = std::vector<double>;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

constexpr Precision fp16{formats::fp16};

const Program& copy() {
  static const Program program = Program::trace([](auto x) { return x; });
  return program;
}

const Program& multiply() {
  static const Program program = Program::trace([](auto a, auto b) { return a * b; });
  return program;
}

class OnCpu : public testing::Test {
 protected:
  Numbers stored(const Numbers& values, const Precision& precision) {
    return engine_.values(tensor_of(engine_, values, precision));
  }
  Tensor zeros(const Shape& shape) { return engine_.zeros(shape, fp32); }

  Engine engine_{make_cpu_backend(1)};
  Random random_{1};
};

using Scales = OnCpu;

TEST_F(Scales, NeverOverflowAndWasteNoBinade) {
  for (const Format& format : {formats::fp16, formats::bf16, formats::e4m3, formats::e4m3fn,
                               formats::e5m2fnuz, formats::e2m1fn}) {
    const double top = std::min(format.max(), 0x1p16);
    for (const Rounding mode : all_modes) {
      for (const int exponent : {-400, -140, -20, 0, 20, 140, 400}) {
        for (const double largest : {top, std::nextafter(top, infinity), -top * 1.99}) {
          const Tensor tensor =
              tensor_of(engine_, Numbers(40, std::ldexp(largest, exponent)), scaled(format, mode));
          Numbers elements(tensor.size());
          const int scale = engine_.backend().download(tensor, elements);
          ASSERT_EQ(scale, exponent + (largest == top ? 0 : 1));
          for (const double x : elements) ASSERT_LE(std::abs(x), top);
        }
      }
    }
  }
  EXPECT_EQ(engine_.backend().take_overflow(), std::nullopt);
}

TEST_F(Scales, KeepTinyValues) {
  const Numbers tiny{0x1.8p-200, -0x1.004p-210, 0};
  EXPECT_EQ(stored(tiny, scaled(formats::fp16)), tiny);
  EXPECT_THAT(stored(tiny, fp16), Each(0));
  const Tensor x = tensor_of(engine_, tiny, scaled(formats::fp16));
  engine_.map(multiply(), {x, -2.0}, {x}, {});
  EXPECT_THAT(engine_.values(x), ElementsAre(-0x1.8p-199, 0x1.004p-209, 0));
  EXPECT_EQ(engine_.squared_norm(x.slice(0, 1)), 0x1.2p-397);
}

TEST_F(Scales, KeepAMatrixProductOfDeltasBelowTheRangeOfFp32) {
  const Precision precision = scaled(formats::fp16);
  const Tensor delta = tensor_of(engine_, {0x3p-80, 0x4p-80}, precision);
  const Tensor sums = engine_.gemm(delta, delta, {.b = true}, Accumulation{formats::fp32});
  EXPECT_EQ(engine_.value(engine_.convert(sums, precision, {})), 25 * 0x1p-160);
}

TEST_F(Scales, KeepAnElementWiseProductOfDeltasThatWidenTheRegisters) {
  const Tensor delta = tensor_of(engine_, {0x3p-100}, scaled(formats::fp16));
  engine_.map(multiply(), {delta, delta}, {delta}, {});
  EXPECT_EQ(engine_.value(delta), 0x9p-200);
}

// Each factor alone suits `float` registers, in which the product would underflow.
TEST_F(Scales, KeepAnElementWiseProductOfDeltasThatFitTheRegisters) {
  const Tensor delta = tensor_of(engine_, {0x3p-80}, scaled(formats::fp16));
  engine_.map(multiply(), {delta, delta}, {delta}, {});
  EXPECT_EQ(engine_.value(delta), 0x9p-160);
}

// Zeros have the scale 2^0, which must not win as the greatest.
TEST_F(Scales, KeepTinyValuesThatAreJoinedToZeros) {
  const Precision precision = scaled(formats::fp16);
  const std::array parts{engine_.zeros({1}, precision), tensor_of(engine_, {0x1p-140}, precision)};
  EXPECT_THAT(engine_.values(engine_.concatenate(parts, 1)), ElementsAre(0, 0x1p-140));
}

using Stores = OnCpu;

TEST_F(Stores, RoundOnceFromFp64) {
  // A float would hold each as the tie itself, which goes the other way.
  const Numbers values{1 + 0x1p-11 + 0x1p-40, 1 + 0x3p-11 - 0x1p-40};
  EXPECT_THAT(stored(values, fp16), Each(1 + 0x1p-10));
  EXPECT_THAT(stored(values, scaled(formats::fp16)), Each(1 + 0x1p-10));
  EXPECT_THAT(stored({1 + 0x1p-40}, {formats::fp32, Rounding::up}), Each(1 + 0x1p-23));

  const Tensor sum = engine_.empty({}, fp16);
  engine_.map(Program::trace([](auto x) { return total(x); }),
              {tensor_of(engine_, {1, 0x1p-11, 0x1p-40}, fp32)}, {sum}, {});
  EXPECT_EQ(engine_.value(sum), 1 + 0x1p-10);
}

TEST_F(Stores, RoundOnlyAtTheEndUnlessNarrowed) {
  const Program program = Program::trace([](auto a, auto b) {
    return std::array{(a + b) - a, narrow(a + b) - a, narrow(b * b) / b};
  });
  for (const Precision& precision : {fp16, scaled(formats::fp16)}) {
    const std::array out{engine_.empty({}, precision), engine_.empty({}, precision),
                         engine_.empty({}, precision)};
    engine_.map(program, {tensor_of(engine_, {1}, precision), 0x1p-14}, {out[0], out[1], out[2]},
                {});
    EXPECT_EQ(engine_.value(out[0]), 0x1p-14);
    EXPECT_EQ(engine_.value(out[1]), 0);
    // With scaling, narrowing limits the precision but not the range.
    EXPECT_EQ(engine_.value(out[2]), precision == fp16 ? 0 : 0x1p-14);
  }
}

TEST_F(Stores, DrawIndependentlyForEachResultNarrowingAndSite) {
  constexpr std::size_t count = 40000;
  const Precision precision{formats::e4m3, Rounding::stoc};
  const Tensor midpoints = tensor_of(engine_, Numbers(count, 1.0625), fp32);
  const Program program = Program::trace([](auto x) {
    return std::array{x, x, narrow(x), narrow(abs(x))};
  });
  const auto draw = [&](std::uint64_t site) {
    std::array<Tensor, 4> out;
    for (Tensor& tensor : out) tensor = engine_.empty({count}, precision);
    engine_.map(program, {midpoints}, {out[0], out[1], out[2], out[3]},
                {"", "", RandomStream(1).fork(site)});
    std::vector<Numbers> result;
    result.reserve(out.size());
    for (const Tensor& tensor : out) result.push_back(engine_.values(tensor));
    return result;
  };
  std::vector<Numbers> draws = draw(0);
  EXPECT_EQ(draws, draw(0));
  for (Numbers& other : draw(1)) draws.push_back(std::move(other));
  draws.emplace_back(count, 1.0);  // Agreeing with this half of the time is being unbiased.
  for (std::size_t i = 0; i < draws.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      double agreements = 0;
      for (std::size_t e = 0; e < count; ++e) agreements += draws[i][e] == draws[j][e] ? 1 : 0;
      // Five standard deviations of a fair binomial: one seed in 50,000 fails any of the 36 pairs.
      EXPECT_NEAR(agreements, count / 2.0, 5 * std::sqrt(count) / 2) << i << " and " << j;
    }
  }
}

TEST_F(Stores, ReportTheFirstOverflowOnce) {
  const auto store = [&](double x, const Precision& precision, std::string_view owner) {
    engine_.from_values({&x, 1}, {}, precision, Contents::values, {owner, "weight"});
  };
  Backend& backend = engine_.backend();
  store(65519, fp16, "rounds down");
  store(1e9, {formats::fp16.saturating()}, "saturates");
  store(1e9, {formats::fp16, Rounding::zero}, "truncates");
  EXPECT_EQ(backend.take_overflow(), std::nullopt);
  store(65520, fp16, "first");
  store(infinity, fp16, "second");
  EXPECT_EQ(backend.take_overflow(), "first weight (fp16, largest value 65504)");
  EXPECT_EQ(backend.take_overflow(), std::nullopt);
  store(infinity, {formats::e2m1fn}, "clamped");
  EXPECT_THAT(backend.take_overflow(), Optional(HasSubstr("clamped")));
  store(not_a_number, scaled(formats::fp16), "undefined");
  EXPECT_THAT(backend.take_overflow(), Optional(HasSubstr("undefined")));
}

using BadInput = OnCpu;

TEST_F(BadInput, ShapesAndViews) {
  constexpr std::size_t huge = (std::size_t{1} << 32) + 1;
  const Tensor x = zeros({4, 3});
  EXPECT_THAT([] { Shape({1, 1, 1, 1, 1}); }, refuses("at most 4 dimensions"));
  EXPECT_THAT([&] { zeros({2, 0}); }, refuses("[2, 0] has no elements"));
  EXPECT_THAT([&] { engine_.empty({huge, huge}, fp32); }, refuses("too many elements"));
  EXPECT_THAT([&] { tensor_of(engine_, {1, 2}, fp32, {3}); }, refuses("2 numbers do not fill"));
  EXPECT_THAT([&] { engine_.value(x); }, refuses("[4, 3] is not one number"));
  EXPECT_THAT([&] { x.reshaped({5, 2}); }, refuses("[4, 3] to [5, 2]"));
  EXPECT_THAT([&] { x.slice(3, 2); }, refuses("2 entries from 3"));
  EXPECT_THAT([&] { x.slice(SIZE_MAX, 2); }, refuses("2 entries"));
  EXPECT_THAT([&] { x.slice(0, 0); }, refuses("0 entries"));
}

TEST_F(BadInput, OperandsOfAMap) {
  const Tensor x = zeros({4, 3});
  const auto map = [&](const Tensor& b, const Tensor& out) {
    return [this, x, b, out] { engine_.map(multiply(), {x, b}, {out}, {}); };
  };
  EXPECT_THAT([&] { engine_.map(multiply(), {x}, {x}, {}); }, refuses("2 inputs and 1 results"));
  EXPECT_THAT([&] { engine_.map(multiply(), {1.0, x}, {x}, {}); }, refuses("its first input"));
  EXPECT_THAT(map(zeros({3, 4}), x), refuses("over [4, 3] is [3, 4]"));
  EXPECT_THAT(map(zeros({4}), x), refuses("over [4, 3] is [4]"));
  EXPECT_THAT(map({}, x), refuses("is no tensor"));
  EXPECT_THAT(map(x, zeros({3})), refuses("cannot be stored in [3]"));
  EXPECT_THAT(map(x, engine_.zeros({5, 3}, scaled(formats::fp16)).slice(0, 4)),
              refuses("slice of a scaled tensor"));
  const Tensor sums = engine_.gemm(zeros({5, 4}), x, {}, Accumulation{formats::fp32});
  EXPECT_THAT(map(x, sums.slice(0, 4)), refuses("slice of a scaled tensor"));

  const Program sum = Program::trace([](auto a) { return total(a); });
  EXPECT_THAT(
      [&] { engine_.map(sum, {0}, std::array{Operand(1)}, std::array{zeros({})}, fp32, {}); },
      refuses("no elements"));
}

TEST_F(BadInput, ResultsThatOverlapOtherElements) {
  const Tensor x = tensor_of(engine_, {1, 2, 3, 4}, fp32, {4, 1});
  EXPECT_THAT([&] { engine_.map(copy(), {x.slice(0, 3)}, {x.slice(1, 3)}, {}); },
              refuses("result 0 overlaps input 0"));
  EXPECT_THAT(
      [&] {
        engine_.map(multiply(), {x, x.slice(0, 1)}, {x}, {});
      },
      refuses("result 0 overlaps input 1"));
  const Program twice = Program::trace([](auto a) { return std::array{a, -a}; });
  EXPECT_THAT([&] { engine_.map(twice, {x}, {x, x}, {}); }, refuses("results 0 and 1"));
  engine_.map(twice, {x.slice(0, 2)}, {x.slice(2, 2), x.slice(0, 2)}, {});
  EXPECT_THAT(engine_.values(x), ElementsAre(-1, -2, 1, 2));
}

TEST_F(BadInput, FactorsOfAProduct) {
  const Tensor x = zeros({4, 3});
  EXPECT_THAT([&] { engine_.gemm(x, x, {}, {}); }, refuses("[4, 3] by [4, 3]"));
  EXPECT_THAT([&] { engine_.gemm(x, x, {true, true}, {}); }, refuses("[4, 3] transposed by"));
  const Shape images{1, 4, 4, 2};
  for (const Convolution& bad : {Convolution{images, 1, 7, 1, 1}, Convolution{images, 1, 0},
                                 Convolution{images, 1, 1, 0}, Convolution{x.shape()}}) {
    EXPECT_THAT([&] { bad.result(); }, refuses("does not fit"));
  }
  EXPECT_THAT(
      [&] {
        engine_.convolve(zeros(images), x, {images, 5, 3}, {}, {});
      },
      refuses("takes [1, 4, 4, 2] and [3, 3, 2, 5]"));
}

TEST_F(BadInput, OperandsOfAMove) {
  const Tensor x = zeros({4, 3});
  const Tensor images = zeros({1, 4, 4, 1});
  const Tensor two = indices_of(engine_, {0, 1});
  EXPECT_THAT([&] { engine_.max_pool(images, 5); }, refuses("does not fit"));
  EXPECT_THAT([&] { engine_.unpool(images, {}, images.shape(), 2); }, refuses("windows of 2"));
  EXPECT_THAT([&] { engine_.unpool(images, two, images.shape(), 1); }, refuses("16 indices"));
  EXPECT_THAT([&] { engine_.gather(x, zeros({2})); }, refuses("Contents::indices"));
  EXPECT_THAT([&] { engine_.gather(x, {}); }, refuses("Contents::indices"));
  EXPECT_THAT([&] { engine_.scatter_add(x, two, 5); }, refuses("4 indices"));
  EXPECT_THAT([&] { engine_.swap_axes(x); }, refuses("three dimensions"));
  EXPECT_THAT([&] { engine_.concatenate({}, 1); }, refuses("nothing to concatenate"));
  EXPECT_THAT([&] { engine_.concatenate(std::array{x, two}, 4); }, refuses("[2] with [4, 3]"));
  EXPECT_THAT(
      [&] {
        engine_.concatenate(std::array{x, engine_.zeros({4}, fp64)}, 4);
      },
      refuses("one carrier"));
}

TEST_F(BadInput, IndicesOutsideTheTableOnEachBackEnd) {
  Engine reference(std::make_unique<ReferenceBackend<double>>());
  for (Engine* engine : {&engine_, &reference}) {
    const Tensor rows = engine->zeros({2, 3}, fp32);
    for (const double index : {-1.0, 2.0, not_a_number}) {
      const Tensor indices = indices_of(*engine, {0, index});
      EXPECT_THAT([&] { engine->gather(rows, indices); }, refuses("outside a table of 2 rows"));
      EXPECT_THAT([&] { engine->scatter_add(rows, indices, 2); }, refuses("a table of 2 rows"));
    }
  }
}

TEST_F(BadInput, PoliciesAndThreads) {
  EXPECT_NO_THROW(require_valid(PrecisionPolicy::uniform({formats::e2m1fn}, formats::fp64)));
  EXPECT_THAT([] { require_valid(PrecisionPolicy::uniform({formats::e8m0})); },
              refuses("cannot train in e8m0"));
  EXPECT_THAT([] { require_valid(PrecisionPolicy::uniform(fp16, formats::fp16)); },
              refuses("fp32 or fp64, not fp16"));
  EXPECT_THAT([] { make_cpu_backend(-1); }, refuses("threads"));
}

using Memory = OnCpu;

TEST_F(Memory, IsCountedWhileAnyViewLivesAndThenReused) {
  Tensor view = zeros({1024}).slice(1, 1);
  const Storage* const storage = &view.storage();
  EXPECT_EQ(engine_.bytes_in_use(), 1024 * sizeof(float));
  const Tensor other = zeros({1024});
  EXPECT_NE(&other.storage(), storage);
  view = {};
  EXPECT_EQ(engine_.bytes_in_use(), 1024 * sizeof(float));
  // As many bytes in the other carrier will not do, but a slightly smaller size will.
  EXPECT_NE(&engine_.empty({512}, fp64).storage(), storage);
  EXPECT_EQ(&engine_.empty({1000}, fp16).storage(), storage);
}

TEST_F(Memory, CarriesNoScaleIntoItsNextUse) {
  const Storage* const storage =
      &tensor_of(engine_, {1e-30, 1e-30}, scaled(formats::fp16)).storage();
  const Tensor next = engine_.empty({2}, fp16);
  ASSERT_EQ(&next.storage(), storage);
  engine_.map(copy(), {tensor_of(engine_, {3})}, {next.slice(1, 1)}, {});
  EXPECT_EQ(engine_.value(next.slice(1, 1)), 3);
}

TEST_F(Memory, OutlivesItsEngine) {
  const Tensor survivor = [] {
    Engine brief(make_cpu_backend(1));
    return tensor_of(brief, {1, 2});
  }();
  EXPECT_THAT(engine_.values(survivor), ElementsAre(1, 2));
}

class Representability : public OnCpu {
 protected:
  static auto fails(const std::string& breach) {
    return testing::ThrowsMessage<std::logic_error>(
        AllOf(HasSubstr("representability check failed"), HasSubstr(breach)));
  }

  /// A tensor that claims to be in fp16.
  Tensor forged(double element, int scale = 0, Contents contents = Contents::values) {
    Tensor tensor = engine_.empty({1, 1}, fp16, contents);
    engine_.backend().upload({&element, 1}, scale, tensor);
    return tensor;
  }

  PrecisionPolicy policy_ = PrecisionPolicy::uniform(fp16);
};

TEST_F(Representability, PassesWorkInTheFormatAndCountsIt) {
  const Tensor x = random_tensor(engine_, random_, {3, 3}, fp16);
  const Engine::Check check(engine_, &policy_);
  engine_.convert(engine_.gemm(x, x, {}, Accumulation{formats::fp32}), fp16, {});
  EXPECT_EQ(engine_.checks_passed(), 3);
}

TEST_F(Representability, FailsOnEachBreachInEachOperation) {
  const Tensor good = forged(1);
  const Tensor bad = forged(1 + 0x1p-11);
  const Tensor wide = zeros({1, 1});
  const Tensor pixel = bad.reshaped({1, 1, 1, 1});
  const Engine::Check check(engine_, &policy_);
  const Site site{"linear", "gradient"};
  EXPECT_THAT([&] { engine_.convert(bad, fp16, site); }, fails("at linear gradient: element 0"));
  EXPECT_THAT([&] { engine_.convert(wide, fp16, site); }, fails("fp32, which is not a working"));
  EXPECT_THAT([&] { engine_.convert(good, fp32, site); }, fails("fp32, which is not a working"));
  EXPECT_THAT([&] { engine_.convert(forged(1, 3), fp16, site); }, fails("scaling is off"));
  EXPECT_THAT([&] { engine_.gemm(bad, good, {}, {}); }, fails("left factor"));
  EXPECT_THAT([&] { engine_.gemm(good, bad, {}, {}); }, fails("right factor"));
  EXPECT_THAT([&] { engine_.gemm(engine_.gemm(good, good, {}, {}), good, {}, {}); }, fails("fp32"));
  EXPECT_THAT([&] { engine_.convolve(pixel, pixel, {pixel.shape()}, {}, {}); }, fails("factor"));
  EXPECT_THAT([&] { engine_.max_pool(pixel, 1); }, fails("source"));
  EXPECT_THAT([&] { engine_.concatenate(std::array{good, bad}, 1); }, fails("part"));
}

TEST_F(Representability, LetsDataBeRoundedButNotUsedRaw) {
  const Tensor data = engine_.from_values(Numbers{0.1}, {1}, fp32, Contents::data);
  const Engine::Check check(engine_, &policy_);
  const Tensor rounded = engine_.convert(data, fp16, {});
  EXPECT_THAT(
      [&] {
        engine_.map(multiply(), {data, 1.0}, {rounded}, {});
      },
      fails("not a value of fp16"));
}

TEST_F(Representability, IsSuspendedAndRestoredByNesting) {
  const Engine::Check outer(engine_, &policy_);
  {
    const Engine::Check inner(engine_, nullptr);
    EXPECT_NO_THROW(zeros({1}));
  }
  EXPECT_THAT([&] { zeros({1}); }, fails("fp32"));
}

TEST_F(Representability, FollowsIndicesAndSumsThroughAConcatenation) {
  const Tensor index = indices_of(engine_, {0});
  const Tensor x = forged(3);
  const Engine::Check check(engine_, &policy_);
  EXPECT_THAT(engine_.values(engine_.gather(x, engine_.concatenate(std::array{index, index}, 1))),
              ElementsAre(3, 3));
  const Tensor sums = engine_.gemm(x, x, {}, {});
  EXPECT_EQ(engine_.concatenate(std::array{sums, sums}, 1).contents(), Contents::accumulator);
}

}  // namespace
}  // namespace halp::test
