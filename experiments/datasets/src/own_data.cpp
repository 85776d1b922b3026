// A data file of the user's as a data set: its classes and its split.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "halp/emu/float_environment.hpp"
#include "halp/experiments/rows_to_predict.hpp"
#include "halp/numerics/permutation.hpp"
#include "loaders.hpp"
#include "readers/file_examples.hpp"
#include "readers/text_reader.hpp"
#include "support/text.hpp"

namespace halp {
namespace {

Examples examples_of(const FileExamples& file, bool sparse) {
  const auto read = [&file](std::size_t row, std::span<double> input) {
    file.read(row, input);
    return file.targets[row];
  };
  Examples examples{.count = file.targets.size(),
                    .read = read,
                    .target = example_shape(file.target),
                    .target_rows = file.target_rows};
  if (!sparse) return examples;
  examples.read_sparse = [&file](std::size_t row, Nonzeros& input) {
    file.read_sparse(row, input);
    return file.targets[row];
  };
  return examples;
}

/// A small or well filled matrix is quicker dense.
bool stays_sparse(const FileData& data, const DataOptions& options) {
  if (!data.train.read_sparse) {
    if (options.sparse == true) refuse_file(options.name, "is not LIBSVM, as --sparse yes needs");
    return false;
  }
  const std::size_t examples = data.train.targets.size() + data.test.targets.size();
  const std::size_t numbers = examples * data.example[0];
  const bool sparse = options.sparse.value_or(
      numbers > most_numbers || (numbers >= std::size_t{1} << 22 &&
                                 data.train.nonzeros + data.test.nonzeros <= numbers / 10));
  require_within_limits(options.name, examples, sparse ? 1 : data.example[0]);
  return sparse;
}

Examples subset(Examples all, std::vector<std::size_t> rows) {
  all.count = rows.size();
  if (all.read_sparse) {
    all.read_sparse = [read = all.read_sparse, rows](std::size_t i, Nonzeros& input) {
      return read(rows[i], input);
    };
  }
  all.read = [read = all.read, rows = std::move(rows)](std::size_t i, std::span<double> input) {
    return read(rows[i], input);
  };
  return all;
}

/// If every label is a class's number, makes each target that number, and returns true. A user's
/// model has given its outputs their meanings already, whichever classes a file happens to hold.
bool keep_numbers(FileData& data, const std::vector<std::string>& labels) {
  std::vector<double> numbers;
  for (const std::string& label : labels) {
    if (label.empty() ||
        (label != "-100" && label.find_first_not_of("0123456789") != std::string::npos))
      return false;
    numbers.push_back(parse_number(label));
  }
  for (FileExamples* file : {&data.train, &data.test}) {
    for (double& target : file->targets) target = numbers[static_cast<std::size_t>(target)];
  }
  return true;
}

/// Moves a share of the training examples to `test`, unless it has its own. Both keep their order.
/// Returns for each whether it was moved.
std::vector<bool> hold_out(FileData& data, const DataFileOptions& options, Examples& train,
                           Examples& test) {
  const double fraction = options.test_fraction.value_or(0.2);
  if (!data.test.targets.empty() && options.test_fraction) {
    throw InputError("--test-fraction and the test arrays of --arrays exclude each other");
  }
  if (!data.test.targets.empty() || fraction == 0) {
    if (options.split_seed)
      data.warnings.emplace_back("--split-seed has no effect without a split");
    return {};
  }
  const std::size_t count = data.train.targets.size();
  if (count < 2) refuse_file(data.train.path, "has one example, which cannot be split");
  const std::size_t held = std::clamp<std::size_t>(
      static_cast<std::size_t>(std::llround(fraction * static_cast<double>(count))), 1, count - 1);
  const std::uint64_t seed = options.split_seed.value_or(0);
  // A fork, or --shuffle with the same seed would draw the same bits.
  const std::vector<std::size_t> ranks = random_permutation(count, RandomStream(seed).fork(1));
  std::vector<std::size_t> kept;
  std::vector<std::size_t> taken;
  std::vector<bool> moved(count);
  for (std::size_t row = 0; row < count; ++row) {
    moved[row] = ranks[row] < held;
    (moved[row] ? taken : kept).push_back(row);
  }
  data.notes.push_back(fmt::format("{} of {} examples held out: --test-fraction {} --split-seed {}",
                                   held, count, fraction, seed));
  test = subset(train, std::move(taken));
  train = subset(train, std::move(kept));
  return moved;
}

RowsToPredict load_rows(Engine& engine, const DataOptions& options, const ModelColumns* model) try {
  const bool classifier = options.prediction == Prediction::classes;
  const FileRequest request{.path = options.name,
                            .options = options.file,
                            .classes = classifier,
                            .edition = options.edition,
                            .poll = options.poll,
                            .as_given = options.as_given,
                            .sparse = options.sparse != false,
                            .model = model};
  FileData data = read_data_files(request);
  const std::vector<std::size_t>& lengths = data.example;
  const Shape example = example_shape(lengths);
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
  if (classifier && data.labelled && data.train.target.empty()) {
    classes = number_classes(data, request,
                             options.classes.value_or(options.as_given ? most_classes : 0));
    data.notes.push_back(fmt::format("{} classes: {}", classes.size(), quote_all(classes)));
    if (options.as_given && !options.file.text_labels && keep_numbers(data, classes))
      classes.clear();
  }

  // No batch is smaller than in fp32. A sparse file or one of bytes grows most here.
  const std::size_t examples = data.train.targets.size() + data.test.targets.size();
  const std::size_t kept = std::min(examples, options.train_limit.value_or(examples));
  const bool sparse = stays_sparse(data, options);
  const std::size_t floats = sparse ? 3 * data.train.nonzeros : kept * example.size();
  require_free_memory(options.name, floats * sizeof(float) + 3 * examples * sizeof(std::size_t));
  Examples train = examples_of(data.train, sparse);
  Examples test = examples_of(data.test, sparse);
  data.columns.owner = fmt::format("data file '{}'", options.name);
  Preparation preparation;
  // Columns that a model names are its features, whatever they look like.
  const bool named = model != nullptr && !model->features.empty() && !data.columns.names.empty();
  const Shape input = named ? example
                            : choose_features(options, example, data.columns, data.features, train,
                                              test, data.notes, preparation);
  std::vector<bool> held_out;
  if (model == nullptr || (data.labelled && examples > 1))
    held_out = hold_out(data, options.file, train, test);
  Dataset result = load_examples(engine, options, input, std::move(train), std::move(test),
                                 std::move(data.notes), std::move(preparation));
  result.held_out = std::move(held_out);
  result.columns = std::move(data.names);
  result.class_names = std::move(classes);
  result.warnings = std::move(data.warnings);
  return {std::move(result), data.labelled};
} catch (const std::bad_alloc&) {
  refuse_file(options.name, "is too large for the memory that is free");
}

}  // namespace

Dataset load_file(Engine& engine, const DataOptions& options) {
  return load_rows(engine, options, nullptr).data;
}

RowsToPredict load_to_predict(Engine& engine, DataOptions options, const ModelColumns& model) {
  if (!is_data_file(options.name) || options.intake == Intake::text)
    return {load_dataset(engine, options)};
  const DefaultFloatEnvironment environment;
  require_valid(options);
  if (!options.poll) options.poll = [] {};
  return load_rows(engine, options, &model);
}

}  // namespace halp
