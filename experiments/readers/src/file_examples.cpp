#include "readers/file_examples.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "halp/emu/error.hpp"
#include "number_text.hpp"
#include "readers/limits.hpp"
#include "readers/text_reader.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

/// A file that has been opened, and whose kind is known.
struct OpenFile {
  OpenFile(const fs::path& path, const FileRequest& request) : bytes(path, request.poll) {
    const DataFileOptions& options = request.options;
    bytes.limit_to(most_file_bytes);
    const std::string start = bytes.peek(6);
    if (start.empty()) bytes.fail("is empty");
    refuse_other_kinds(start);
    const bool zip = start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06");
    format = options.format.value_or(zip ? DataFormat::npz : DataFormat::csv);
    if (format == DataFormat::npz) return;
    text.emplace(bytes, options.encoding, options.skip_lines.value_or(0));
    const fs::path name = lower_case(path.filename().string());
    const fs::path extension =
        (bytes.compressed() && name.stem().has_extension() ? name.stem() : name).extension();
    if (options.format || extension == ".csv" || extension == ".tsv") return;
    if (looks_like_libsvm(text->first_lines())) format = DataFormat::libsvm;
  }

  void refuse_other_kinds(std::string_view start) const {
    constexpr std::string_view instead = "save it as CSV or npz";
    for (const auto& [magic, kind, fix] : std::initializer_list<std::array<std::string_view, 3>>{
             {"\x93NUMPY", "a single array", "use numpy.savez(file, X=inputs, y=labels)"},
             {"PAR1\x15", "a Parquet file", instead},
             {"\x89HDF", "an HDF5 file", instead},
             {"\xd0\xcf\x11\xe0", "an Excel workbook", instead}}) {
      if (start.starts_with(magic)) bytes.fail(fmt::format("is {}: {}", kind, fix));
    }
  }

  ByteReader bytes;
  std::optional<TextReader> text;
  DataFormat format;
};

void warn_of_idle_flags(const FileRequest& request, FileData& data) {
  const DataFileOptions& options = request.options;
  const bool table = data.format == DataFormat::csv;
  const bool text = data.format != DataFormat::npz;
  if (!options.label_column.empty() && text && !table && request.edition > 1) {
    refuse_file(request.path,
                "is LIBSVM, whose labels always come first. Leave out --label-column");
  }
  for (const auto& [flag, idle] :
       {std::pair{"--index-base", options.index_base && data.format != DataFormat::libsvm},
        {"--delimiter", options.delimiter && !table},
        {"--decimal", options.decimal && !table},
        {"--header", options.header && !table},
        {"--skip-lines", options.skip_lines && !text},
        {"--encoding", !options.encoding.empty() && !text},
        {"--arrays", !options.arrays.empty() && text}}) {
    if (!idle) continue;
    data.warnings.push_back(fmt::format("{} has no effect on a file in the format {}", flag,
                                        data_format_names.name(data.format)));
  }
}

[[noreturn]] void refuse(const FileExamples& file, const Label& label, std::string_view cause) {
  refuse_file(file.path,
              fmt::format("at {}: the label {} {}", label.place, quote(label.text), cause));
}

/// With one plain space for each run of blanks.
std::string squeeze(std::string_view text) {
  std::string result;
  for (std::string_view word; !(word = take_word(text)).empty();)
    result.append(result.empty() ? "" : " ").append(word);
  return result;
}

/// What tells one class from another, and orders them: a whole number, or else text.
using ClassKey = std::pair<std::optional<std::int64_t>, std::string>;

/// Unless labels are to be taken as they are spelt, whatever may be a slip is refused.
ClassKey key_of(const FileExamples& file, const Label& label, bool text_labels) {
  if (label.text.empty()) refuse(file, label, "is missing");
  if (text_labels) return {std::nullopt, label.text};
  if (is_missing(label.text)) {
    refuse(file, label, "marks a missing value. If it is a class, add --text-labels");
  }
  if (label.text.find('\n') != std::string::npos) {
    refuse(file, label, "spans lines, as if a quote were left open. If not, add --text-labels");
  }
  const std::optional<double> number = read_double(label.text);
  if (!number) return {std::nullopt, lower_case(label.text)};
  if (*number != std::floor(*number) || std::abs(*number) >= 0x1p53) {
    refuse(file, label,
           "is not a whole number below 2^53. To predict numbers, use --model linreg; if it is a "
           "class, add --text-labels");
  }
  return {static_cast<std::int64_t>(*number), ""};
}

/// A few labels of one sort among many of the other are likely to be slips.
void require_one_sort(const FileExamples& file, std::span<const ClassKey> keys) {
  std::size_t numbers = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) numbers += keys[i].first ? file.labels[i].count : 0;
  const bool mostly_numbers = 2 * numbers >= file.targets.size();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].first.has_value() == mostly_numbers) continue;
    refuse(file, file.labels[i],
           fmt::format(
               "is {}. If all are classes, add --text-labels",
               mostly_numbers ? "text, but others are numbers" : "a number, but others are text"));
  }
}

/// A slip in a label, a last line that is cut short, a footer or the wrong column makes classes of
/// one example. Only in a tiny file are they usual.
void require_no_lone_label(const FileExamples& file, std::span<const ClassKey> keys,
                           std::size_t outputs) {
  std::map<ClassKey, std::size_t> counts;
  for (std::size_t i = 0; i < keys.size(); ++i) counts[keys[i]] += file.labels[i].count;
  if (outputs > 0 || (file.targets.size() < 5 * counts.size() && counts.size() <= 20)) return;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (counts.at(keys[i]) > 1) continue;
    refuse(file, file.labels[i],
           fmt::format("is a class of one example. If that is meant, add --n-classes {}; else see "
                       "--label-column and --model linreg",
                       counts.size()));
  }
}

}  // namespace

void FileExamples::add_label(std::string_view text, const std::function<std::string()>& place) {
  auto found = places_.find(text);
  if (found == places_.end()) {
    labels.push_back({std::string(text), place()});
    if (labels.size() > most_classes) {
      refuse(*this, labels.back(),
             fmt::format("is above the limit of {} classes. To predict numbers, use --model linreg",
                         most_classes));
    }
    found = places_.emplace(text, labels.size() - 1).first;
  }
  ++labels[found->second].count;
  targets.push_back(static_cast<double>(found->second));
}

FileData read_data_files(const FileRequest& request) {
  OpenFile train(request.path, request);
  std::optional<OpenFile> test;
  if (!request.options.test_data.empty()) test.emplace(request.options.test_data, request);
  if (test && test->format != train.format) {
    test->bytes.fail(fmt::format("looks like {}, but the training file like {}. See --data-format",
                                 data_format_names.name(test->format),
                                 data_format_names.name(train.format)));
  }
  const auto read_text = train.format == DataFormat::csv ? read_csv : read_libsvm;
  FileData data = train.text ? read_text(*train.text, test ? &*test->text : nullptr, request)
                             : read_npz(train.bytes, test ? &test->bytes : nullptr, request);
  if (!request.sparse || !data.train.read_sparse) {
    require_within_limits(request.path, data.train.targets.size() + data.test.targets.size(),
                          std::accumulate(data.example.begin(), data.example.end(), std::size_t{1},
                                          std::multiplies()));
  }
  warn_of_idle_flags(request, data);
  return data;
}

std::vector<std::string> number_classes(FileData& data, const FileRequest& request,
                                        std::size_t outputs) {
  const bool text_labels = request.options.text_labels;
  std::map<ClassKey, std::size_t> classes;
  std::vector<std::string> names;
  for (FileExamples* file : {&data.train, &data.test}) {
    std::vector<ClassKey> keys;
    for (Label& label : file->labels) {
      if (request.edition > 1) label.text = normalized(label.text);
      if (!text_labels) label.text = squeeze(label.text);
      keys.push_back(key_of(*file, label, text_labels));
    }
    require_one_sort(*file, keys);
    if (file == &data.train && request.edition > 1) require_no_lone_label(*file, keys, outputs);

    std::map<ClassKey, const Label*> added;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const Label& label = file->labels[i];
      const auto known = classes.find(keys[i]);
      const std::string& spelling = known != classes.end()
                                        ? names[known->second]
                                        : added.emplace(keys[i], &label).first->second->text;
      if (keys[i].first || spelling == label.text) continue;
      refuse(*file, label,
             fmt::format("differs from {} only in case. If they are two classes, add --text-labels",
                         quote(spelling)));
    }
    if (file == &data.test && !added.empty() && names.size() + added.size() > outputs) {
      refuse(*file, *added.begin()->second,
             fmt::format("is not among the training labels. If that is meant, add --n-classes {}",
                         names.size() + added.size()));
    }
    // Text is in the order of its bytes, whichever case was folded to compare it.
    std::vector<std::pair<ClassKey, const Label*>> sorted(added.begin(), added.end());
    std::sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) {
      return std::tie(a.first.first, a.second->text) < std::tie(b.first.first, b.second->text);
    });
    for (const auto& [key, label] : sorted) {
      classes[key] = names.size();
      names.push_back(key.first ? std::to_string(*key.first) : label->text);
    }
    if (names.size() < 2 && request.model == nullptr) {
      refuse(*file, file->labels.front(),
             "is that of every example, but a classifier needs two classes. See --label-column");
    }
    for (double& target : file->targets) {
      target = static_cast<double>(classes.at(keys[static_cast<std::size_t>(target)]));
    }
  }
  return names;
}

void require_within_limits(const fs::path& path, std::size_t examples, std::size_t features) {
  if (examples > most_rows || features > most_features || examples * features > most_numbers) {
    refuse_file(path, fmt::format("is too large: {} examples of {} features are above the limit of "
                                  "{} examples, {} features or {} numbers",
                                  examples, features, most_rows, most_features, most_numbers));
  }
}

}  // namespace halp
