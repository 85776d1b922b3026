// CIFAR-10, from its binary batches.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <limits>

#include "files.hpp"
#include "halp/emu/error.hpp"
#include "loaders.hpp"
#include "readers/cifar_batch.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t training_files = 5;

constexpr PixelScale normalized{.mean = {0.4914F, 0.4822F, 0.4465F},
                                .deviation = {0.2023F, 0.1994F, 0.2010F}};

/// The records of some files. All are checked, but only the first `limit` are kept.
class CifarSplit {
 public:
  explicit CifarSplit(std::optional<std::size_t> limit)
      : limit_(limit.value_or(std::numeric_limits<std::size_t>::max())) {}

  /// Reads one more file, adds it to `checksum`, and returns how many records it has.
  std::size_t append(const fs::path& path, std::uint32_t& checksum) {
    return cifar::read_batch(path, checksum, [this](std::vector<std::uint8_t> record) {
      if (records_.size() < limit_) records_.push_back(std::move(record));
    });
  }

  Examples examples() const {
    const auto read = [this](std::size_t index, std::span<std::uint8_t> input) {
      const std::uint8_t* const planes = &records_[index][1];
      std::uint8_t* const pixels = input.data();
      for (std::size_t pixel = 0; pixel < cifar::plane; ++pixel) {
        for (std::size_t c = 0; c < cifar::channels; ++c) {
          pixels[pixel * cifar::channels + c] = planes[c * cifar::plane + pixel];
        }
      }
      return records_[index][0];
    };
    return {.count = records_.size(), .read_bytes = read, .scale = normalized};
  }

 private:
  std::size_t limit_;
  std::vector<std::vector<std::uint8_t>> records_;
};

/// The files have no header, so only the others can show that one is cut between two records. A
/// smaller set in the same layout is welcome, and its test file may be of any length.
void require_even(std::span<const fs::path> paths, std::span<const std::size_t> counts) {
  const auto longest = std::max_element(counts.begin(), counts.begin() + training_files);
  const std::size_t compared = *longest == cifar::records_per_file ? counts.size() : training_files;
  for (std::size_t i = 0; i < compared; ++i) {
    if (counts[i] == *longest) continue;
    throw InputError(fmt::format("data file '{}' is cut short: it has {} images, but '{}' has {}",
                                 paths[i].string(), counts[i],
                                 paths[longest - counts.begin()].filename().string(), *longest));
  }
}

}  // namespace

Dataset load_cifar10(Engine& engine, const DataOptions& options) {
  const std::size_t outputs = outputs_for(cifar::classes, options);
  const fs::path folder = options.directory / "cifar-10-batches-bin";
  std::vector<fs::path> paths;
  for (std::size_t i = 1; i <= training_files; ++i) {
    paths.push_back(require_data_file(folder, fmt::format("data_batch_{}.bin", i), options));
  }
  paths.push_back(require_data_file(folder, "test_batch.bin", options));

  CifarSplit train(options.train_limit);
  CifarSplit test(options.test_limit);
  std::uint32_t checksum = 0;
  std::vector<std::size_t> counts;
  counts.reserve(paths.size());
  for (std::size_t i = 0; i < paths.size(); ++i) {
    options.poll();
    counts.push_back((i < training_files ? train : test).append(paths[i], checksum));
  }
  require_even(paths, counts);

  Dataset data = make_dataset(engine, options, {cifar::side, cifar::side, cifar::channels}, outputs,
                              train.examples(), test.examples());
  data.source = "from the data folder";
  data.folder = folder;
  data.checksum = checksum;
  return data;
}

}  // namespace halp
