/// \file
/// Data sets, by name or from a file, cut into batches.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "halp/experiments/data_file.hpp"
#include "halp/experiments/model_columns.hpp"
#include "halp/nn/models.hpp"

namespace halp {

/// A made-up problem. Its inputs, with a column of ones for the bias, have a second-moment matrix
/// whose eigenvalues fall geometrically from 1 to 1 / condition_number. That matrix is the Hessian
/// of `linreg`. Targets come from a random linear model.
struct SyntheticOptions {
  std::size_t samples = 4000;    ///< Training examples. A quarter as many again are for testing.
  std::size_t features = 64;     ///< The length of an input.
  double condition_number = 10;  ///< At least 1.
  double noise = 0.1;            ///< The standard deviation added to the linear model's outputs.
  std::uint64_t seed = 0;        ///< Picks the problem.

  /// Options are equal when all their fields are.
  bool operator==(const SyntheticOptions&) const = default;
};

/// Examples in the caller's memory, which must last until they have been loaded.
struct ExampleArrays {
  /// One example after another.
  std::variant<std::span<const float>, std::span<const double>> inputs;
  std::span<const double> targets;  ///< For each: classes, counted from 0, or numbers.
  /// If `inputs` holds only nonzeros: where each example's begin, and then the end,
  std::span<const double> row_starts{};
  std::span<const double> columns{};  ///< and the column of each, rising within an example.
};

/// A data set in the caller's memory. Its numbers are kept exactly, in doubles if need be.
struct ArrayData {
  Shape example;        ///< One input: features, or an image's height, width and channels.
  ExampleArrays train;  ///< At least one example.
  ExampleArrays test;   ///< May be empty.
  Shape target{};       ///< One example's targets. Several need DataOptions::as_given.
};

/// What --standardize does to one feature: x ↦ (x·scale - mean) / deviation.
struct FeatureScale {
  double mean;       ///< Of x·scale. For a constant feature, its least value.
  double deviation;  ///< Of x·scale. For a constant feature, 1.
  double scale;      ///< A power of two that keeps sums and squares within range.
  double top;        ///< Values from `mean` to this differ only by rounding, and all become 0.

  /// The standardised value.
  double operator()(double x) const {
    return x > mean && x <= top ? 0 : (x * scale - mean) / deviation;
  }
};

/// What was done to the user's examples, and so must be done to any others that the model is given.
struct Preparation {
  std::optional<Shape> given;        ///< The shape of one example, if columns were then dropped.
  std::vector<std::size_t> kept;     ///< The columns that were not.
  std::vector<FeatureScale> scales;  ///< For each feature, if they were standardised.
};

/// The edition of the defaults that new runs get. A run that was stored under an earlier one is
/// resumed and audited under that, so that it keeps its bits. CHANGELOG.md lists the differences.
inline constexpr int current_edition = 2;

/// Which data to load, and how to cut it.
struct DataOptions {
  std::string name = "mnist";              ///< As given to `--dataset`.
  std::filesystem::path directory;         ///< Holds a folder for each data set.
  std::size_t batch_size = 100;            ///< The last batch may be shorter.
  std::optional<std::size_t> train_limit;  ///< Use only this many: see `shuffle_seed`.
  std::optional<std::size_t> test_limit;   ///< The same for the test set.
  /// Shuffles the training examples. Of a file or arrays, the limits then take a random sample;
  /// otherwise they take the first examples.
  std::optional<std::uint64_t> shuffle_seed;
  Prediction prediction = Prediction::classes;  ///< What the model needs as targets.
  Intake intake = Intake::features;             ///< What it needs as inputs.
  bool paper = false;  ///< Lay text out as the original simulator does, sentences as steps.
  std::optional<std::size_t> classes;  ///< The model's outputs, if not the data's classes.
  SyntheticOptions synthetic;          ///< For the data set of that name.
  std::optional<ArrayData> arrays;     ///< If given, these are the data, and `name` is a label.
  int edition = current_edition;       ///< ResolvedRun copies RunSpec::edition here.
  DataFileOptions file;                ///< For a file. Arrays take `standardize` and the columns.
  /// If set, it is called about 50 times a second while loading, and may throw to abandon the load.
  std::function<void()> poll;

  std::size_t context = 64;  ///< For Intake::text: the characters of a passage.
  /// The same: the character of each id, if a model's weights fix that. By default the text's own.
  std::vector<std::string> alphabet{};
  std::vector<FeatureScale> scales{};  ///< If given, own data are standardised with these.
  /// For a user's model. Own data keep their shape, and may have several targets for an example.
  /// Labels that are whole numbers are the classes themselves, and -100 stands for none.
  bool as_given = false;
  bool ids = false;  ///< With that: the inputs are whole numbers, which are held exactly.
  /// Whether batches hold only the nonzeros of a LIBSVM file or of sparse arrays. By default those
  /// arrays do, and a file of at least 2^22 numbers of which at most a tenth are listed.
  std::optional<bool> sparse{};
  std::optional<std::size_t> sparse_batch_size{};  ///< If they do, this replaces `batch_size`.
};

/// A data set on an engine.
///
/// A batch of images is [examples, height, width, channels]. For words an example is a sentence,
/// and a batch is word ids in [steps, sequences], padded with id 0 to its longest sentence. The
/// steps are the words of a sentence or, with DataOptions::paper, the sentences. The targets are
/// [steps · sequences, 1] in the same order, -1 at padding, and Batch::count is the real tokens.
/// For text an example is a passage: a batch is character ids in [passages, context], and the
/// targets, [passages · context, 1], are the characters that follow them.
struct Dataset {
  std::vector<Batch> train;      ///< One epoch.
  std::vector<Batch> test;       ///< Held out.
  std::size_t train_size = 0;    ///< The examples in `train`.
  std::size_t test_size = 0;     ///< The examples in `test`.
  Shape example;                 ///< The shape of one input: for words, of one id.
  std::size_t outputs = 0;       ///< What a model must give for each target.
  std::size_t vocabulary = 0;    ///< For words or text: how many ids there are, with any padding.
  std::string source;            ///< Where it came from, for people. It names no folder.
  std::uint32_t checksum = 0;    ///< The CRC-32 of its files, decompressed, or of its numbers.
  std::filesystem::path folder;  ///< Of a named data set. It is shown, but never stored.
  std::vector<std::string> class_names;  ///< For a data file or a text: the name of each class.
  std::vector<std::string> notes;        ///< How own data was read. It quotes only names.
  std::vector<std::string> warnings;     ///< What the user may not have meant.
  Shape target{};  ///< The shape of one example's targets, if own data have several.
  std::pair<double, double> id_range{};  ///< With DataOptions::ids: the least and the greatest.
  Preparation preparation{};             ///< Of own data.
  ModelColumns columns{};                ///< Of a table with a header.
  /// For each row of a file that was split: whether it is in `test`.
  std::vector<bool> held_out{};
};

/// An example's dimensions as a Shape. If it has more than that holds, it is seen as one row.
Shape example_shape(std::span<const std::size_t> dims);

/// Widens the range to hold these ids. \throws InputError for one that a float would not hold.
void widen_id_range(std::pair<double, double>& range, std::span<const double> ids);

/// Whether a DataOptions::name is a path: it is no data set's name, and has a slash or a dot or is
/// that of a file in `folder`, by default the working one.
bool is_data_file(std::string_view name, const std::filesystem::path& folder = {});

/// `halp` in the user's cache folder.
std::filesystem::path cache_directory();
/// `$HALP_DATA_DIR`, or else cache_directory().
std::filesystem::path default_data_directory();

/// Checks all that can be checked without opening a file.
/// \throws InputError for an unknown name, or a data set that does not fit the model.
void require_valid(const DataOptions& options);

/// Loads a data set. \throws InputError naming the file, if one is missing or damaged.
Dataset load_dataset(Engine& engine, const DataOptions& options);

}  // namespace halp
