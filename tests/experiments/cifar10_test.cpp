// CIFAR-10's binary batches.
#include <algorithm>
#include <numeric>

#include "halp/experiments/dataset.hpp"
#include "scratch.hpp"

namespace halp::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr std::size_t record_bytes = 3073;

/// Differs from one image, channel, row and column to the next, and takes every value.
std::uint8_t pixel(std::size_t image, std::size_t channel, std::size_t row, std::size_t column) {
  return static_cast<std::uint8_t>(7 * image + 85 * channel + 33 * row + column);
}

std::string records(std::size_t first, std::size_t count) {
  std::string bytes;
  for (std::size_t image = first; image < first + count; ++image) {
    bytes += static_cast<char>(image % 10);
    for (std::size_t i = 0; i < 3072; ++i) {
      bytes += static_cast<char>(pixel(image, i / 1024, i / 32 % 32, i % 32));
    }
  }
  return bytes;
}

class Cifar10 : public testing::Test {
 protected:
  Cifar10() {
    for (std::size_t i = 0; i < 5; ++i) write(training_file(i + 1), records(2 * i, 2));
    write("test_batch.bin", records(13, 3));
  }

  static std::string training_file(std::size_t number) {
    return "data_batch_" + std::to_string(number) + ".bin";
  }
  fs::path write(const std::string& name, std::string_view bytes) {
    return scratch.write("cifar-10-batches-bin/" + name, bytes);
  }
  Dataset load() { return load_dataset(engine, options); }
  auto loading() {
    return [this] { load(); };
  }

  Scratch scratch;
  Engine engine{make_cpu_backend(1)};
  DataOptions options{
      .name = "cifar10", .directory = scratch.path(), .batch_size = 4, .intake = Intake::images};
};

TEST_F(Cifar10, NormalizesInFp32AndPutsChannelsLast) {
  const Dataset data = load();
  ASSERT_EQ(data.train.size(), 3);
  EXPECT_EQ(data.example.text(), "[32, 32, 3]");
  EXPECT_EQ(data.train[1].inputs.shape().text(), "[4, 32, 32, 3]");
  EXPECT_THAT(engine.values(data.train[1].targets), ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(data.train[2].count, 2);
  EXPECT_THAT(engine.values(data.test.at(0).targets), ElementsAre(3, 4, 5));

  const std::array mean{0.4914F, 0.4822F, 0.4465F};
  const std::array deviation{0.2023F, 0.1994F, 0.2010F};
  const std::vector<double> values = engine.values(data.train[1].inputs);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float byte = pixel(4 + i / 3072, i % 3, i / 96 % 32, i / 3 % 32);
    ASSERT_EQ(values[i], (byte / 255 - mean[i % 3]) / deviation[i % 3]) << i;
  }
}

TEST_F(Cifar10, ALimitSpansFilesAndKeepsTheChecksum) {
  const std::uint32_t checksum = load().checksum;
  options.train_limit = 3;
  options.test_limit = 1;
  const Dataset data = load();
  EXPECT_THAT(engine.values(data.train.at(0).targets), ElementsAre(0, 1, 2));
  EXPECT_EQ(data.test_size, 1);
  EXPECT_EQ(data.checksum, checksum);
  write(training_file(5), records(0, 2));
  EXPECT_NE(load().checksum, checksum);
}

TEST_F(Cifar10, RefusesADamagedFileEvenBeyondTheLimit) {
  options.train_limit = 1;
  const std::string name = training_file(4);
  write(name, records(0, 2).substr(0, record_bytes + 100));
  EXPECT_THAT(loading(), fails_with(name, "cut short", "image 1 has 100"));
  write(name, records(0, 1));
  EXPECT_THAT(loading(), fails_with(name, "cut short", "has 1 images"));
  write(name, records(0, 2).replace(record_bytes, 1, 1, 10));
  EXPECT_THAT(loading(), fails_with(name, "image 1 the label 10"));
  const fs::path path = write(name, "");
  EXPECT_THAT(loading(), fails_with(name, "is empty"));
  fs::resize_file(path, 10000 * record_bytes + 1);
  EXPECT_THAT(loading(), fails_with(name, "goes on after the 10000 images"));
  fs::remove(path);
  EXPECT_THAT(loading(), fails_with(name, "is missing", "halp data fetch cifar10"));
}

TEST_F(Cifar10, AFullTrainingSetNeedsAFullTestFile) {
  options.train_limit = 1;
  for (std::size_t i = 1; i <= 5; ++i) {
    fs::resize_file(write(training_file(i), ""), 10000 * record_bytes);
  }
  EXPECT_THAT(loading(), fails_with("test_batch.bin", "cut short", "has 3 images"));
}

TEST_F(Cifar10, RealTestSetIsBalancedAndCentred) {
  options.directory = real_data("cifar-10-batches-bin");
  if (options.directory.empty()) GTEST_SKIP() << "HALP_DATA_DIR has no cifar-10-batches-bin/";
  options.train_limit = 1;
  options.batch_size = 100;
  std::array<int, 10> labels{};
  std::array<double, 3> means{};
  for (const Batch& batch : load().test) {
    for (const double label : engine.values(batch.targets)) ++labels.at(std::size_t(label));
    const std::vector<double> values = engine.values(batch.inputs);
    for (std::size_t i = 0; i < values.size(); ++i) means[i % 3] += values[i] / (10000 * 1024);
  }
  EXPECT_THAT(labels, Each(1000));
  // The constants are the training set's means. Red and blue swapped would be off by 0.2.
  EXPECT_THAT(means, Each(testing::DoubleNear(0, 0.03)));
}

}  // namespace
}  // namespace halp::test
