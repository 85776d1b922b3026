// A data file of the user's as a data set: its classes, its split and its standardisation.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/file_examples.hpp"
#include "data/loaders.hpp"
#include "data/text_reader.hpp"
#include "halp/emu/error.hpp"
#include "halp/numerics/permutation.hpp"

namespace halp {
namespace {

Examples examples_of(const FileExamples& file, std::vector<std::size_t> rows) {
  const std::size_t count = rows.size();
  return {count, [&file, rows = std::move(rows)](std::size_t index, std::span<double> input) {
            file.read(rows[index], input);
            return file.targets[rows[index]];
          }};
}

std::vector<std::size_t> all_rows(const FileExamples& file) {
  std::vector<std::size_t> rows(file.targets.size());
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

/// The training and the test examples. Both keep the order of the file.
std::pair<Examples, Examples> split_examples(FileData& data, const DataFileOptions& options) {
  const double fraction = options.test_fraction.value_or(0.2);
  if (!data.test.targets.empty() && options.test_fraction) {
    throw InputError("--test-fraction and the test arrays of --arrays exclude each other");
  }
  if (!data.test.targets.empty() || fraction == 0) {
    if (options.split_seed)
      data.warnings.emplace_back("--split-seed has no effect without a split");
    return {examples_of(data.train, all_rows(data.train)),
            examples_of(data.test, all_rows(data.test))};
  }
  const std::size_t count = data.train.targets.size();
  if (count < 2) refuse_file(data.train.path, "has one example, which cannot be split");
  const std::size_t held = std::clamp<std::size_t>(
      static_cast<std::size_t>(std::llround(fraction * static_cast<double>(count))), 1, count - 1);
  const std::uint64_t seed = options.split_seed.value_or(0);
  // A fork, or --shuffle with the same seed would draw the same bits.
  const std::vector<std::size_t> ranks = random_permutation(count, RandomStream(seed).fork(1));
  std::vector<std::size_t> train;
  std::vector<std::size_t> test;
  for (std::size_t row = 0; row < count; ++row) (ranks[row] < held ? test : train).push_back(row);
  data.notes.push_back(fmt::format("{} of {} examples held out: --test-fraction {} --split-seed {}",
                                   held, count, fraction, seed));
  return {examples_of(data.train, std::move(train)), examples_of(data.train, std::move(test))};
}

/// x ↦ (x − mean) / deviation for each feature. A feature that never changes is only centred.
class Standardizer {
 public:
  /// Takes its statistics from the first `count` examples.
  Standardizer(const Examples& examples, std::size_t count, std::size_t features)
      : columns_(features) {
    std::vector<double> row(features);
    const auto pass = [&](auto visit) {
      for (std::size_t i = 0; i < count; ++i) {
        examples.read(i, row);
        for (std::size_t j = 0; j < features; ++j) visit(columns_[j], row[j]);
      }
    };
    pass([](Column& c, double x) {
      c.least = std::min(c.least, x);
      c.most = std::max(c.most, x);
    });
    for (Column& c : columns_) {
      const int exponent = std::ilogb(std::max({-c.least, c.most, 0x1p-1022}));
      c.scale = std::ldexp(1.0, -exponent);
    }
    const auto n = static_cast<double>(count);
    pass([](Column& c, double x) { c.mean += x * c.scale; });
    for (Column& c : columns_) c.mean /= n;
    pass([](Column& c, double x) {
      const double offset = x * c.scale - c.mean;
      c.deviation += offset * offset;
    });
    for (Column& c : columns_) {
      c.deviation = std::sqrt(c.deviation / n);
      if (c.least == c.most) c = {.scale = 1, .mean = c.least, .deviation = 1};
    }
  }

  Examples apply(Examples examples) const {
    examples.read = [this, read = std::move(examples.read)](std::size_t index,
                                                            std::span<double> input) {
      const double target = read(index, input);
      for (std::size_t j = 0; j < input.size(); ++j) {
        input[j] = (input[j] * columns_[j].scale - columns_[j].mean) / columns_[j].deviation;
      }
      return target;
    };
    return examples;
  }

 private:
  struct Column {
    double least = HUGE_VAL;
    double most = -HUGE_VAL;
    double scale = 1;  // A power of two that keeps sums and squares within range.
    double mean = 0;   // This and the deviation are of the scaled values.
    double deviation = 0;
  };
  std::vector<Column> columns_;
};

void warn_of_odd_classes(FileData& data, std::size_t classes, const DataOptions& options) {
  const std::vector<double>& targets = data.train.targets;
  if (classes > 20 && 4 * classes > targets.size()) {
    data.warnings.push_back(
        fmt::format("there are {} classes for {} examples. See --label-column and --model linreg",
                    classes, targets.size()));
  }
  std::size_t runs = 1;
  for (std::size_t i = 1; i < targets.size(); ++i) runs += targets[i] != targets[i - 1] ? 1 : 0;
  if (runs <= classes && targets.size() > options.batch_size && !options.shuffle_seed) {
    data.warnings.emplace_back("the examples are sorted by class, which slows SGD: add --shuffle");
  }
}

Dataset read_and_load(Engine& engine, const DataOptions& options) {
  const bool classifier = options.prediction == Prediction::classes;
  FileData data = read_data_files({options.name, options.file, classifier});
  const std::vector<std::size_t>& lengths = data.example;
  const Shape example =
      lengths.size() == 3 ? Shape{lengths[0], lengths[1], lengths[2]} : Shape{lengths[0]};
  if (options.intake == Intake::images && example.rank() != 3) {
    refuse_file(options.name,
                "holds vectors of numbers, but the model takes images. Use logreg, linreg or mlp");
  }
  if (options.intake == Intake::images && (lengths[0] == 1 || lengths[0] == 3) && lengths[1] > 4 &&
      lengths[1] == lengths[2]) {
    refuse_file(options.name, fmt::format("holds images {} high, {} wide and with {} channels. The "
                                          "channels must come last: save X.transpose(0, 2, 3, 1)",
                                          lengths[0], lengths[1], lengths[2]));
  }
  std::vector<std::string> classes;
  if (classifier) {
    classes = number_classes(data, options.file.text_labels, options.classes.value_or(0));
    data.notes.push_back(fmt::format("{} classes: {}", classes.size(), quote_all(classes)));
    warn_of_odd_classes(data, classes.size(), options);
  }

  // No batch is smaller than in fp32. A sparse file or one of bytes grows most here.
  const std::size_t examples = data.train.targets.size() + data.test.targets.size();
  const std::size_t kept = std::min(examples, options.train_limit.value_or(examples));
  require_free_memory(options.name,
                      kept * example.size() * sizeof(float) + 3 * examples * sizeof(std::size_t));
  auto [train, test] = split_examples(data, options.file);
  const std::size_t used = std::min(train.count, options.train_limit.value_or(train.count));
  std::optional<Standardizer> standardizer;
  if (options.file.standardize) {
    standardizer.emplace(train, used, example.size());
    train = standardizer->apply(std::move(train));
    test = standardizer->apply(std::move(test));
    data.notes.push_back(fmt::format("standardised over {} training examples", used));
  }
  Dataset result = load_examples(engine, options, example, std::move(train), std::move(test));
  result.class_names = std::move(classes);
  result.notes = std::move(data.notes);
  result.warnings = std::move(data.warnings);
  return result;
}

}  // namespace

Dataset load_file(Engine& engine, const DataOptions& options) {
  try {
    return read_and_load(engine, options);
  } catch (const std::bad_alloc&) {
    refuse_file(options.name, "is too large for the memory that is free");
  }
}

}  // namespace halp
