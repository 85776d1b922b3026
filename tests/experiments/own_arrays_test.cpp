// Loading the user's own examples: their order, their columns, and the caller's state.
#include <cfenv>
#include <numeric>
#include <set>

#include "halp/experiments/dataset.hpp"
#include "scratch.hpp"

namespace halp::test {
namespace {

using testing::ElementsAre;

/// 200 examples, sorted by class. Example i is (i / 2, i), so that its second column counts.
struct OwnArrays : testing::Test {
  OwnArrays() {
    for (int i = 0; i < 200; ++i) {
      inputs.insert(inputs.end(), {i / 2.0, 1.0 * i});
      targets.push_back(i < 100 ? 0 : 1);
    }
    const ExampleArrays all{std::span<const double>(inputs), targets};
    options.arrays = {{2}, all, all};
    options.file.ignore_columns = "2";
  }
  Dataset load() { return load_dataset(engine, options); }

  Engine engine{make_cpu_backend(1)};
  std::vector<double> inputs;
  std::vector<double> targets;
  DataOptions options{.name = "arrays", .batch_size = 200, .shuffle_seed = 1};
};

TEST_F(OwnArrays, ALimitTakesARandomSampleOfBothParts) {
  options.train_limit = options.test_limit = 80;
  const Dataset data = load();
  for (const Batch* batch : {&data.train.at(0), &data.test.at(0)}) {
    const std::vector<double> x = engine.values(batch->inputs);
    const std::vector<double> y = engine.values(batch->targets);
    EXPECT_EQ(std::set(x.begin(), x.end()).size(), 80);
    for (std::size_t i = 0; i < x.size(); ++i) EXPECT_EQ(y[i], x[i] >= 50);
    // Hypergeometric, with mean 40 and deviation 3.5.
    EXPECT_NEAR(std::accumulate(y.begin(), y.end(), 0.0), 40, 14);
  }
  options.shuffle_seed.reset();
  options.train_limit = 3;
  EXPECT_THAT(engine.values(load().train.at(0).inputs), ElementsAre(0, 0.5, 1));
}

TEST_F(OwnArrays, StandardisingUsesTheSample) {
  options.file.standardize = true;
  options.train_limit = 2;
  EXPECT_THAT(engine.values(load().train.at(0).inputs), testing::UnorderedElementsAre(-1, 1));
  inputs[14] = NAN;
  EXPECT_THAT([&] { load(); }, fails_with("example 7", "nan"));
}

TEST_F(OwnArrays, ACountingColumnMustBeDroppedOrKept) {
  EXPECT_EQ(load().example.text(), "[1]");
  options.file.ignore_columns = "";
  EXPECT_THAT([&] { load(); }, fails_with("column 2 counts the rows", "--keep-columns 2"));
  options.file.keep_columns = "last";
  EXPECT_EQ(load().example.text(), "[2]");
}

TEST_F(OwnArrays, TheCallersRoundingModeTakesNoPart) {
  options.file.standardize = true;
  const std::uint32_t checksum = load().checksum;
  std::fesetround(FE_UPWARD);
  EXPECT_EQ(load().checksum, checksum);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
}

TEST_F(OwnArrays, PollingAbandonsAnyLoad) {
  struct Stop {};
  options.poll = [] { throw Stop(); };
  EXPECT_THROW(load(), Stop);
  options.arrays.reset();
  options.file = {};
  const Scratch scratch;
  scratch.write("table.gz", gzipped("1.5,a\n2.5,b\n"));
  for (const std::string& name :
       {std::string("synthetic"), (scratch.path() / "table.gz").string()}) {
    options.name = name;
    EXPECT_THROW(load(), Stop);
  }
}

}  // namespace
}  // namespace halp::test
