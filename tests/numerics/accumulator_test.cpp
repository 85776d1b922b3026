// Products with emulated accumulators: against real GPUs, and against the scalar twin.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <cfenv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>

#include "cpu/sum_kernels.hpp"
#include "halp/emu/names.hpp"
#include "halp/emu/simd.hpp"
#include "halp/numerics/reference_backend.hpp"
#include "support.hpp"

namespace halp::test {
namespace {

using Numbers = std::vector<double>;

/// Each line of a file of fp32 bit patterns.
std::vector<Numbers> read_rows(const std::string& path) {
  std::vector<Numbers> rows;
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(path.c_str(), "rb"), gzclose);
  std::array<char, 1024> line{};
  while (file && gzgets(file.get(), line.data(), line.size()) != nullptr) {
    Numbers& row = rows.emplace_back();
    for (char* next = line.data(); *next != '\n' && *next != '\0';) {
      row.push_back(
          std::bit_cast<float>(static_cast<std::uint32_t>(std::strtoul(next, &next, 16))));
      next += std::strspn(next, " \r");
      if (row.size() > line.size()) return {};
    }
  }
  return rows;
}

/// Adds the rows' c and products in a tile of the SIMD kernel. Sum (i, i) is that of row i.
testing::AssertionResult kernel_matches(std::span<const Numbers> rows,
                                        const AccumulationPlan& plan) {
  using Tile = cpu::CoreTile;
  const std::size_t k = rows[0].size() / 2 - 1;
  static Tile tile{};
  tile.rows = tile.columns = Tile::column_multiple;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t p = 0; p < k; ++p) {
      tile.a.at(i * Tile::a_stride + p) = rows[i][p];
      tile.b.at(p * Tile::max_columns + i) = rows[i][k + p];
    }
    tile.sums.at(i * Tile::max_columns + i) = rows[i][2 * k];
  }
  cpu::add_blocks(tile, plan, {0, k});
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const double sum = tile.sums.at(i * Tile::max_columns + i);
    if (same(sum, rows[i].back())) continue;
    return testing::AssertionFailure()
           << fmt::format("{:a} is not {:a}, on {}", sum, rows[i].back(), simd_target());
  }
  return testing::AssertionSuccess();
}

/// A file is named for its GPU and its inputs, and lies in fp16-out/ if that is its output.
void check_measurements(const std::filesystem::path& file, std::span<const Numbers> rows) {
  const std::string name = file.stem().stem();
  const std::string gpu = name.substr(0, name.find('-'));
  const Format format = parse_format(name.substr(gpu.size() + 1));
  const std::map<std::string, std::string> twins{{"a100", "a2"}, {"ada", "l40s"}, {"h100", "h200"}};
  for (const std::string& model : {gpu, twins.contains(gpu) ? twins.at(gpu) : gpu}) {
    const bool halves = file.parent_path().filename() == "fp16-out";
    const AccumulationPlan plan = plan_accumulation(
        parse_accumulation(model + (halves ? ",output=fp16" : "")), format, format);
    for (const Numbers& row : rows) {
      const std::size_t k = row.size() / 2 - 1;
      ASSERT_PRED2(same,
                   dot_product(
                       plan, k, [&](std::size_t p) { return row[p]; },
                       [&](std::size_t p) { return row[k + p]; }, row[2 * k]),
                   row.back());
    }
    for_each_simd_target([&] {
      for (std::size_t first = 0; first < rows.size() && cpu::has_sum_kernels(); first += 5) {
        ASSERT_TRUE(kernel_matches(rows.subspan(first, 5), plan)) << first;
      }
    });
  }
}

TEST(TensorCores, MatchEveryMeasurementOfRealGpus) {
  const char* data = std::getenv("HALP_DATA_DIR");
  if (data == nullptr || *data == '\0') GTEST_SKIP() << "HALP_DATA_DIR is not set";
  std::size_t count = 0;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(fmt::format("{}/tensor-cores", data))) {
    if (entry.path().extension() != ".gz") continue;
    SCOPED_TRACE(entry.path().string());
    const auto rows = read_rows(entry.path());
    check_measurements(entry.path(), rows);
    count += rows.size();
  }
  EXPECT_EQ(count, 43500U);
}

/// An accumulator, and factors that it takes.
struct Setting {
  Accumulation accumulation;
  Precision a;
  Precision b;
};

Format random_sum_format(Random& random) {
  Format format = parse_format(
      random.one_of({"fp16", "fp16", "bf16", "e6m9", "e5m2", "e4m3fn", "e4m3fnuz", "e2m1fn",
                     "binary8p4se", "e4m0", "e8m21", "e8m22", "e9m4", "e11m50", "fp32", "fp64",
                     "int8", "int16:frac=8", "int32:frac=12"}));
  if (format.is_integer()) return format;
  format.saturate = random.one_in(4);
  if (random.one_in(3)) format.subnormals = random.one_of({Subnormals::none, Subnormals::flush});
  Format shifted = format;
  shifted.bias += random.one_of({0, 0, 0, 0, -12, 5, -90, 90});
  return shifted.valid() ? shifted : format;
}

Setting random_steps(Random& random) {
  Accumulation accumulation{random_sum_format(random), all_modes.at(random.between(0, 6)),
                            !random.one_in(3), random.one_of({0U, 0U, 0U, 1U, 5U, 64U, 150U})};
  if (random.one_in(4)) {
    // With few bits, sums often fall exactly on a threshold.
    accumulation.rounding =
        few_bit(static_cast<StochasticVariant>(random.between(0, 2)), random.one_of({1, 2, 3, 23}));
  }
  if (accumulation.chunk != 0 && random.one_in(2)) accumulation.outer = random_sum_format(random);
  const auto factor = [&] {
    return Precision{random.one_of({formats::fp16, formats::fp16, formats::bf16, formats::e5m2,
                                    formats::e4m3fn, formats::fp32, formats::fp64}),
                     Rounding::near, random.one_in(6) ? Scaling::tensor : Scaling::none};
  };
  return {accumulation, factor(), factor()};
}

Setting random_cores(Random& random) {
  using Row = std::array<const char*, 3>;
  const Row row = random.one_of<Row>({{"v100", "fp16", "fp16"},
                                      {"a100", "bf16", "bf16"},
                                      {"a100", "tf32", "tf32"},
                                      {"a100,inputs=fp16", "e4m3fn", "int8"},
                                      {"h100", "fp16", "fp16"},
                                      {"h100", "e4m3fn", "e5m2"},
                                      {"h100", "e5m2", "e4m3"},
                                      {"h100,chunk=128,outer=fp32", "e4m3fn", "e4m3fn"},
                                      {"h200,output=fp16", "e4m3fn", "e5m2"},
                                      {"v100,chunk=12,outer=bf16", "fp16", "fp16"},
                                      {"a2,chunk=200,output=fp16", "fp16", "fp16"},
                                      {"ada", "e4m3fn", "e5m2"},
                                      {"l40s,output=fp16", "e5m2", "e5m2"},
                                      {"b200", "e5m2", "e4m3fn"},
                                      {"b200,chunk=96,outer=fp64,output=fp16", "e4m3fn", "e4m3fn"},
                                      {"b200", "bf16", "bf16"},
                                      {"b200", "tf32", "tf32"}});
  const auto factor = [&](const char* name) {
    return Precision{parse_format(name), Rounding::near,
                     random.one_in(3) ? Scaling::tensor : Scaling::none};
  };
  return {parse_accumulation(row[0]), factor(row[1]), factor(row[2])};
}

/// Factors that make ties, cancellation, small terms beside great ones, underflow and overflow.
Tensor hard_factor(Engine& engine, Random& random, const Shape& shape, const Precision& precision) {
  const int digits = random.one_of({1, 3, 6, 11, 53});
  const std::size_t spread = random.one_of({0, 2, 8, 24, 40});
  const int top =
      std::min(random.one_of({0, 0, 0, 3, 7, -8, -30, -66, 66}), precision.format.max_exponent());
  const bool special = random.one_in(6);
  const bool positive = random.one_in(4);
  Numbers values(shape.size());
  for (double& x : values) {
    x = std::ldexp(std::round(std::ldexp(random.uniform(positive ? 0 : -1), digits)),
                   top - digits - static_cast<int>(random.between(0, spread)));
    if (special && random.one_in(values.size() / 2 + 2)) {
      x = random.one_of({infinity, -infinity, not_a_number});
    }
  }
  return engine.from_values(values, shape, precision, Contents::values, {});
}

/// The engines last from case to case, so that stale scratch memory takes part.
class AccumulatorTwins : public testing::Test {
 protected:
  using Scenario = std::function<Tensor(Engine&, Random&, const Setting&)>;

  void expect_agreement(std::uint64_t seeds, const Scenario& scenario) {
    for (std::uint64_t seed = 0; seed < seeds && !HasFailure(); ++seed) {
      Random start(seed);
      const Setting setting = seed % 4 == 0 ? random_cores(start) : random_steps(start);
      const auto run = [&](Engine& engine) {
        Random random = start;
        return engine.values(scenario(engine, random, setting));
      };
      const Numbers expected = run(reference_);
      std::size_t turn = seed;
      for_each_simd_target([&] {
        Engine& engine = engines_.at(++turn % engines_.size());
        const Numbers actual = run(engine);
        for (std::size_t i = 0; i < expected.size(); ++i) {
          ASSERT_TRUE(same(actual.at(i), expected[i]))
              << fmt::format("{} has {:a} at {}, not {:a}, on {}, seed {}",
                             accumulation_name(setting.accumulation), actual[i], i, expected[i],
                             engine.backend().description(), seed);
        }
      });
    }
  }

  static Tensor gemm(Engine& engine, Random& random, const Setting& setting, std::size_t m,
                     std::size_t n, std::size_t k) {
    const Transposes transposes = all_transposes.at(random.between(0, 3));
    const Tensor a =
        hard_factor(engine, random, transposes.a ? Shape{k, m} : Shape{m, k}, setting.a);
    const Tensor b =
        hard_factor(engine, random, transposes.b ? Shape{n, k} : Shape{k, n}, setting.b);
    return engine.gemm(a, b, transposes, setting.accumulation, RandomStream(random.bits()));
  }

 private:
  Engine reference_{std::make_unique<ReferenceBackend<double>>()};
  std::array<Engine, 2> engines_{Engine(make_cpu_backend(1)), Engine(make_cpu_backend(3))};
};

// A later step often hides an earlier one's error, so short sums are the sharpest test of a step.
TEST_F(AccumulatorTwins, AgreeOnShortSums) {
  expect_agreement(5000, [](Engine& engine, Random& random, const Setting& setting) {
    return gemm(engine, random, setting, 12, 17, random.between(1, 6));
  });
}

TEST_F(AccumulatorTwins, AgreeOnLongSums) {
  expect_agreement(300, [](Engine& engine, Random& random, const Setting& setting) {
    const std::size_t m = random.between(1, 6);
    const std::size_t n = random.between(1, 9);
    return gemm(engine, random, setting, m, n, random.one_of({127, 128, 129, 700, 3001}));
  });
}

TEST_F(AccumulatorTwins, AgreeAcrossTiles) {
  expect_agreement(60, [](Engine& engine, Random& random, const Setting& setting) {
    const std::size_t m = random.one_of({47, 49, 101});
    const std::size_t n = random.one_of({33, 64, 67, 130});
    return gemm(engine, random, setting, m, n, random.between(3, 18));
  });
}

TEST_F(AccumulatorTwins, AgreeOnEachProductOfAConvolution) {
  using enum ConvolutionProduct;
  expect_agreement(300, [](Engine& engine, Random& random, const Setting& setting) {
    Convolution geometry = random_convolution(random);
    geometry.outputs = std::min<std::size_t>(geometry.outputs, 5);
    const ConvolutionProduct product = random.one_of({output, input_gradient, weight_gradient});
    const Tensor a = hard_factor(
        engine, random, product == input_gradient ? geometry.result() : geometry.images, setting.a);
    const Tensor b =
        hard_factor(engine, random,
                    product == weight_gradient ? geometry.result() : geometry.weights(), setting.b);
    return engine.convolve(a, b, geometry, product, setting.accumulation,
                           RandomStream(random.bits()));
  });
}

double dot(Engine& engine, const Numbers& a, const Numbers& b, const char* accumulator,
           const Precision& left = {formats::fp16}, const Precision& right = {formats::fp16}) {
  return engine.value(engine.gemm(tensor_of(engine, a, left, {1, a.size()}),
                                  tensor_of(engine, b, right, {b.size(), 1}), {},
                                  parse_accumulation(accumulator)));
}

TEST(Accumulators, RoundOnceOnEveryTarget) {
  Engine engine(make_cpu_backend(1));
  for_each_simd_target([&] {
    // 3·683 = 2049 is a tie in fp16. In a float, 2^-24 beside it would be lost.
    EXPECT_EQ(dot(engine, {0x1p-24, 3}, {1, 683}, "fp16"), 2050);
    EXPECT_EQ(dot(engine, {0x1p-24, 3}, {-1, 683}, "fp16,away"), 2048);
    EXPECT_EQ(dot(engine, {2048, 0x1p-24}, {1, -0x1p-24}, "fp16,zero"), 2047);
    EXPECT_EQ(dot(engine, {2048, 0x1p-24}, {1, 0x1p-24}, "fp16,odd"), 2050);
    EXPECT_EQ(std::fegetround(), FE_TONEAREST);
  });
}

TEST(Accumulators, RaiseTheirRangeForScaledFactors) {
  Engine engine(make_cpu_backend(1));
  const Precision half = scaled(formats::fp16);
  const Numbers small(1024, 0x1.8p-40);
  for (const char* accumulator : {"fp16,chunk=32", "e4m10,chunk=32,unfused", "h100"}) {
    EXPECT_EQ(dot(engine, small, small, accumulator, half, half), 2304 * 0x1p-80) << accumulator;
    EXPECT_EQ(dot(engine, small, Numbers(1024, 0.125), accumulator, half), 192 * 0x1p-40);
  }
  // The greatest elements that a scale leaves, and no chunks: the sum stalls, but is finite.
  const Numbers greatest(4096, 65504);
  EXPECT_TRUE(std::isfinite(dot(engine, greatest, greatest, "fp16", half, half)));
  EXPECT_EQ(dot(engine, {256}, {256}, "fp16"), infinity);
  EXPECT_EQ(plan_product(parse_accumulation("bf16"), half, half, 4096).value().format,
            formats::bf16);
}

TEST(Accumulators, LeavePlainSumsToTheHardware) {
  EXPECT_FALSE(plan_product({}, fp32, fp32, 8));
  EXPECT_FALSE(plan_product({formats::fp64}, fp32, fp32, 8));
  Engine engine(make_cpu_backend(1));
  EXPECT_EQ(dot(engine, {1, 0x1p-40}, {1, 1}, "fp32", fp32, fp32), 1);
  EXPECT_EQ(dot(engine, {1, 0x1p-40}, {1, 1}, "fp32", fp64, fp32), 1 + 0x1p-40);
  EXPECT_EQ(dot(engine, {1, 0x1p-40}, {1, 1}, "fp32,up", fp64, fp32), 1 + 0x1p-23);
  EXPECT_THAT([&] { dot(engine, {1}, {1}, "h100", fp32, fp32); }, refuses("the h100 model takes"));
}

/// A back end with only the functions that it must have, which knows nothing of plans.
class PlainBackend final : public Backend {
 public:
  std::string description() const override { return "plain"; }
  std::unique_ptr<Storage> allocate(std::size_t capacity, bool wide) override {
    return cpu_->allocate(capacity, wide);
  }
  void upload(std::span<const double> elements, int scale, const Tensor& to) override {
    cpu_->upload(elements, scale, to);
  }
  int download(const Tensor& from, std::span<double> elements) override {
    return cpu_->download(from, elements);
  }
  void map(const MapCall& call) override { cpu_->map(call); }
  void gemm(const GemmCall& call) override {
    cpu_->gemm({call.a, call.b, call.transposes, call.out, call.m, call.n, call.k});
  }
  void convolve(const ConvolutionCall& call) override {
    cpu_->convolve({call.a, call.b, call.convolution, call.product, call.out});
  }
  void move(const MoveCall& call) override { cpu_->move(call); }
  void concatenate(const ConcatenateCall& call) override { cpu_->concatenate(call); }
  std::optional<std::string> take_overflow() override { return cpu_->take_overflow(); }

 private:
  std::unique_ptr<Backend> cpu_ = make_cpu_backend(1);
};

TEST(Accumulators, AreRefusedByABackEndThatKnowsNoPlans) {
  Engine engine(std::make_unique<PlainBackend>());
  EXPECT_EQ(dot(engine, {2048, 1}, {1, 1}, "fp32"), 2049);
  EXPECT_THAT([&] { dot(engine, {2048, 1}, {1, 1}, "fp16"); }, refuses("'plain' cannot emulate"));
  const Convolution geometry{{1, 1, 1, 1}, 1, 1, 1, 0};
  const Tensor image = engine.zeros(geometry.images, {formats::fp16});
  const Tensor weights = engine.zeros(geometry.weights(), {formats::fp16});
  EXPECT_THAT(
      [&] {
        engine.convolve(image, weights, geometry, ConvolutionProduct::output,
                        parse_accumulation("h100"));
      },
      refuses("cannot emulate the accumulator 'h100'"));
}

}  // namespace
}  // namespace halp::test
