// LIBSVM's and SVMlight's lines: a label, then `index:value` for each feature that is not zero.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <deque>
#include <utility>

#include "number_text.hpp"
#include "readers/file_examples.hpp"
#include "readers/limits.hpp"
#include "readers/text_reader.hpp"

namespace halp {
namespace {

/// Takes the next word off a line, unless it starts a comment.
std::string_view take_data(std::string_view& line) {
  return line.substr(count_blanks(line)).starts_with('#') ? "" : take_word(line);
}

struct Pair {
  std::string_view index;
  std::string_view value;
};

std::optional<Pair> split_pair(std::string_view word) {
  const std::size_t colon = word.find(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const std::string_view index = word.substr(0, colon);
  const bool digits =
      std::all_of(index.begin(), index.end(), [](char c) { return c >= '0' && c <= '9'; });
  if (index.empty() || (!digits && index != "qid")) return std::nullopt;
  return Pair{index, word.substr(colon + 1)};
}

/// The rows of one file, as sparse as it has them.
struct ListedRows {
  std::deque<std::uint32_t> indices;
  std::deque<double> values;
  std::vector<std::size_t> starts{0};
  bool has_zero = false;
  bool has_queries = false;
  std::size_t largest = 0;  // Of the indices.
};

class LibsvmParser {
 public:
  LibsvmParser(TextReader& text, const FileRequest& request, FileExamples& examples)
      : text_(text), classes_(request.classes), sparse_(request.sparse), examples_(examples) {}

  std::shared_ptr<const ListedRows> read() {
    examples_.path = text_.bytes().path();
    while (auto line = text_.next()) {
      column_ = 1;
      const std::string_view label = take_data(*line);
      if (label.empty()) continue;
      add_label(label);
      for (std::string_view word; !(word = take_data(*line)).empty();) {
        ++column_;
        // A comment may follow a value without a space.
        const std::size_t comment = word.find('#');
        add_pair(word.substr(0, comment));
        if (comment != std::string_view::npos) break;
      }
      rows_->starts.push_back(rows_->indices.size());
      require_within_limits(examples_.path, examples_.targets.size(), sparse_ ? 1 : rows_->largest);
      text_.bytes().watch_memory(12 * rows_->indices.size() + 32 * rows_->starts.size());
    }
    if (examples_.targets.empty()) text_.bytes().fail("has no examples");
    return rows_;
  }

 private:
  [[noreturn]] void fail(std::string_view cause) const { text_.fail(text_.line(), column_, cause); }

  double number(std::string_view word) const {
    const std::optional<double> value = read_double(word);
    if (!value) fail(number_fault(word));
    return *value;
  }

  void add_label(std::string_view word) {
    if (split_pair(word)) fail(fmt::format("the label is missing before {}", quote(word)));
    if (word.find(',') != std::string_view::npos) {
      fail(fmt::format("{} has a comma, but an example takes one label", quote(word)));
    }
    if (!classes_) return examples_.targets.push_back(number(word));
    examples_.add_label(word, [this] { return place_text(text_.line(), column_); });
  }

  void add_pair(std::string_view word) {
    const std::optional<Pair> pair = split_pair(word);
    if (!pair) {
      fail(fmt::format(
          "{} is not index:value{}", quote(word),
          examples_.targets.size() == 1 ? ". If the line is a title, see --skip-lines" : ""));
    }
    const double value = number(pair->value);
    if (pair->index == "qid") {
      rows_->has_queries = true;
      return;
    }
    std::size_t index = most_features + 1;  // It stays so if the digits overflow.
    std::from_chars(pair->index.data(), pair->index.data() + pair->index.size(), index);
    if (index > most_features) {
      fail(fmt::format("the index {} is above the limit of {} features", quote(pair->index),
                       most_features));
    }
    if (index >= last_line_.size()) last_line_.resize(index + 1);
    if (std::exchange(last_line_[index], text_.line()) == text_.line()) {
      fail(fmt::format("the index {} is on this line twice", index));
    }
    rows_->has_zero |= index == 0;
    rows_->largest = std::max(rows_->largest, index);
    rows_->indices.push_back(static_cast<std::uint32_t>(index));
    rows_->values.push_back(value);
  }

  TextReader& text_;
  bool classes_;
  bool sparse_;
  FileExamples& examples_;
  std::shared_ptr<ListedRows> rows_ = std::make_shared<ListedRows>();
  std::vector<std::size_t> last_line_;  // On which each index stood.
  std::size_t column_ = 0;              // In words.
};

void add_readers(FileExamples& examples, const std::shared_ptr<const ListedRows>& rows,
                 std::size_t first_index) {
  examples.read = [rows, first_index](std::size_t row, std::span<double> input) {
    std::fill(input.begin(), input.end(), 0);
    for (std::size_t i = rows->starts[row]; i < rows->starts[row + 1]; ++i) {
      input[rows->indices[i] - first_index] = rows->values[i];
    }
  };
  examples.read_sparse = [rows, first_index](std::size_t row, Nonzeros& input) {
    input.clear();
    for (std::size_t i = rows->starts[row]; i < rows->starts[row + 1]; ++i) {
      input.emplace_back(rows->indices[i] - first_index, rows->values[i]);
    }
    std::ranges::sort(input);
  };
  examples.nonzeros = rows->starts[examples.targets.size()];
}

}  // namespace

bool looks_like_libsvm(std::span<const std::string_view> lines) {
  // One line does not settle it: a table may have the title "Exported 12:30".
  std::size_t with_pairs = 0;
  std::size_t others = 0;
  for (std::string_view line : lines) {
    const std::string_view label = take_data(line);
    const std::string_view second = take_data(line);
    const bool cells = label.find_first_of(",;|") != std::string_view::npos;
    if (second.empty() && !cells) continue;  // A blank line, a comment, or a row of zeros.
    bool pairs = !second.empty() && (!cells || read_double(label, DecimalMark::comma));
    for (std::string_view word = second; pairs && !word.empty(); word = take_data(line)) {
      pairs = split_pair(word.substr(0, word.find('#'))).has_value();
      if (word.find('#') != std::string_view::npos) break;
    }
    ++(pairs ? with_pairs : others);
  }
  return with_pairs > 0 && with_pairs >= others;
}

FileData read_libsvm(TextReader& train, TextReader* test, const FileRequest& request) {
  FileData data{.format = DataFormat::libsvm};
  const auto train_rows = LibsvmParser(train, request, data.train).read();
  const auto test_rows = test ? LibsvmParser(*test, request, data.test).read() : train_rows;
  // LIBSVM counts from 1 and scikit-learn from 0, so one file may be shifted against the other.
  const std::optional<std::size_t> named = request.options.index_base;
  if (train_rows->has_zero != test_rows->has_zero && !named && request.edition > 1) {
    (train_rows->has_zero ? *test : train)
        .bytes()
        .fail(
            "has no index 0, but the other file has. Say where its indices start with --index-base "
            "0 or --index-base 1");
  }
  if (train_rows->has_zero && test_rows->has_zero && named == 1U) {
    train.bytes().fail("has the index 0, which does not fit --index-base 1");
  }
  const std::size_t base = named.value_or(train_rows->has_zero || test_rows->has_zero ? 0 : 1);
  const std::size_t train_base = train_rows->has_zero ? 0 : base;
  const std::size_t test_base = test_rows->has_zero ? 0 : base;
  data.example = {
      std::max(train_rows->largest + 1 - train_base, test_rows->largest + 1 - test_base)};
  if (data.example[0] == 0) train.bytes().fail("has no features");
  add_readers(data.train, train_rows, train_base);
  add_readers(data.test, test_rows, test_base);
  data.notes.push_back(fmt::format(
      "LIBSVM with indices {} to {}{}{}", train_base, data.example[0] - 1 + train_base,
      test_base != train_base ? fmt::format("; from {} in the test file", test_base) : "",
      train_rows->has_queries || test_rows->has_queries ? "; qid is not used" : ""));
  return data;
}

}  // namespace halp
