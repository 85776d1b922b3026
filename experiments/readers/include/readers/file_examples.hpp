// What a data file of the user's holds, and the reader of each kind. None of them needs an engine.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "halp/experiments/data_file.hpp"
#include "halp/experiments/model_columns.hpp"
#include "readers/columns.hpp"

namespace halp {

class ByteReader;
class TextReader;

/// A label, and where it first stands: such as "line 7, column 3".
struct Label {
  std::string text;
  std::string place;
  std::size_t count = 0;
};

/// The columns and values of an example's nonzeros, by rising column.
using Nonzeros = std::vector<std::pair<std::size_t, double>>;

/// The examples of one file, or of one pair of arrays.
struct FileExamples {
  std::filesystem::path path;
  /// One for each example: a number, or for a classifier a place in `labels`.
  std::vector<double> targets;
  /// If an example has several targets: those of all, of which `targets` then holds the rows.
  std::vector<double> target_rows;
  std::vector<std::size_t> target;  ///< Their shape, for one example.
  std::vector<Label> labels;        ///< Each spelling once. Numbers have a decimal point.
  /// Writes all the input of one example.
  std::function<void(std::size_t index, std::span<double> input)> read;
  /// The same for its nonzeros alone, if the file lists those,
  std::function<void(std::size_t index, Nonzeros& input)> read_sparse;
  std::size_t nonzeros = 0;  ///< and how many it lists in all.

  /// Adds the target of one more example. `place` is called only for a new spelling.
  void add_label(std::string_view text, const std::function<std::string()>& place);

 private:
  std::map<std::string, std::size_t, std::less<>> places_;
};

/// The examples of a data file and of its test file.
struct FileData {
  DataFormat format = DataFormat::csv;
  std::vector<std::size_t> example;   ///< Features, or an image's height, width and channels.
  Columns columns;                    ///< Of a table.
  std::vector<std::size_t> features;  ///< The columns that a table's inputs come from.
  ModelColumns names;                 ///< What its header calls those, and the labels.
  FileExamples train;                 ///< At least one.
  FileExamples test;                  ///< May be empty.
  std::vector<std::string> notes;     ///< How the files were read, for people.
  std::vector<std::string> warnings;
  bool labelled = true;  ///< If not, every target is 0. See FileRequest::model.
};

/// What to read.
struct FileRequest {
  std::filesystem::path path;
  DataFileOptions options;
  bool classes = true;  ///< Whether the targets are classes, or else numbers.
  int edition = 2;      ///< As in DataOptions.
  std::function<void()> poll = [] {};
  bool as_given = false;  ///< As in DataOptions.
  bool sparse = false;    ///< Whether the zeros of a LIBSVM file need never be held.
  /// For predicting. A table gives these columns, and needs neither labels nor two classes.
  const ModelColumns* model = nullptr;
};

/// Reads the file, and any test file. \throws InputError naming the file and the place in it.
FileData read_data_files(const FileRequest& request);

/// `test` may be null.
FileData read_csv(TextReader& train, TextReader* test, const FileRequest& request);
FileData read_libsvm(TextReader& train, TextReader* test, const FileRequest& request);
FileData read_npz(ByteReader& train, ByteReader* test, const FileRequest& request);

/// Whether most of these lines are plainly a label and `index:value` pairs.
bool looks_like_libsvm(std::span<const std::string_view> lines);

/// Turns the targets from places in `labels` into classes, and returns the classes' names. Labels
/// that only the test examples have come last. They, and classes of one example, need room in
/// `outputs`, which is 0 if the user did not count the classes.
std::vector<std::string> number_classes(FileData& data, const FileRequest& request,
                                        std::size_t outputs);

/// \throws InputError if so many examples of so many features are above a limit.
void require_within_limits(const std::filesystem::path& path, std::size_t examples,
                           std::size_t features);

}  // namespace halp
