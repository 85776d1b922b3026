// Tables of delimited text: their rows, as numbers and labels.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "csv_layout.hpp"
#include "number_text.hpp"
#include "readers/file_examples.hpp"

namespace halp {
namespace {

struct PlacedCell {
  std::string text;
  std::size_t line = 0;
  std::size_t column = 0;
};

/// Reads the numbers of one file, which must agree on a decimal mark. Unless that is given, it is
/// the first one seen.
class NumberReader {
 public:
  NumberReader(TextReader& text, std::optional<DecimalMark> given, Delimiter delimiter)
      : text_(text),
        given_(given.has_value()),
        usual_(delimiter == Delimiter::semicolon ? DecimalMark::comma : DecimalMark::point),
        mark_(given) {}

  std::optional<double> read(std::string_view cell, std::size_t line, std::size_t column) {
    if (given_ || (mark_ && !doubt_)) return read_double(cell, *mark_, given_);
    const auto at =
        std::find_if(cell.begin(), cell.end(), [](char c) { return c == '.' || c == ','; });
    if (at == cell.end()) return read_double(cell);
    const DecimalMark mark = mark_.value_or(*at == '.' ? DecimalMark::point : DecimalMark::comma);
    const std::optional<double> value = read_double(cell, mark);
    if (!value) return value;
    if (mark == usual_ || !read_double(cell, other(mark), true)) {
      doubt_.reset();
    } else if (!mark_) {
      doubt_ = {std::string(cell), line, column};
    }
    mark_ = mark;
    return value;
  }

  /// Why a cell was not read.
  std::string fault(std::string_view cell) const {
    if (!is_value(cell)) return number_fault(cell);
    if (given_) {
      return fmt::format("{} does not fit --decimal {}", quote(cell),
                         decimal_mark_names.name(*mark_));
    }
    return fmt::format(
        "{} groups its thousands, or has another decimal mark than the numbers before it. Add "
        "--decimal point or --decimal comma",
        quote(cell));
  }

  /// If every mark was the unusual one, and stood before three digits, they may all part thousands.
  DecimalMark settle() const {
    if (doubt_) {
      text_.fail(doubt_->line, doubt_->column,
                 fmt::format("{} may have a fraction or thousands, and no other number tells "
                             "which. Add --decimal point or --decimal comma",
                             quote(doubt_->text)));
    }
    return mark_.value_or(DecimalMark::point);
  }

 private:
  static DecimalMark other(DecimalMark mark) {
    return mark == DecimalMark::point ? DecimalMark::comma : DecimalMark::point;
  }

  TextReader& text_;
  bool given_;
  DecimalMark usual_;
  std::optional<DecimalMark> mark_;
  std::optional<PlacedCell> doubt_;
};

/// Whether a spreadsheet's row of totals may be called so.
bool names_a_total(std::string_view cell) {
  constexpr std::array<std::string_view, 7> words{"total", "totals", "grand total", "subtotal",
                                                  "sum",   "mean",   "average"};
  if (cell.ends_with(':')) cell.remove_suffix(1);
  return std::find(words.begin(), words.end(), lower_case(cell.substr(0, 12))) != words.end();
}

class CsvTable {
 public:
  CsvTable(TextReader& text, const FileRequest& request, const TableLayout* training)
      : text_(text),
        request_(request),
        delimiter_(request.options.delimiter ? *request.options.delimiter
                                             : guess_delimiter(text, request.edition)),
        records_([&text] { return text.next(); }, delimiter_, text.line()),
        numbers_(text, request.options.decimal, delimiter_) {
    constexpr std::size_t enough_records = 100;
    constexpr std::size_t enough_cells = std::size_t{1} << 20;
    std::size_t cells = 0;
    for (Record record; head_.size() < enough_records &&
                        (head_.size() < 4 || cells < enough_cells) && records_.next(record);) {
      cells += record.cells.size();
      text.bytes().watch_memory(held_ += bytes_of(record));
      head_.push_back(record);
    }
    layout_ = find_layout(head_, text, request, delimiter_, training);
  }

  const TableLayout& layout() const { return layout_; }

  /// Reads the rows, and says how in `data`.
  void read(FileExamples& examples, std::string_view which, FileData& data) {
    examples.path = text_.bytes().path();
    for (; !head_.empty(); head_.pop_front()) add(head_.front(), examples);
    for (Record record; records_.next(record);) add(record, examples);
    examples.read = [values = values_](std::size_t row, std::span<double> input) {
      std::copy_n(values->begin() + static_cast<std::ptrdiff_t>(row * input.size()), input.size(),
                  input.begin());
    };
    const DecimalMark mark = numbers_.settle();
    if (!request_.options.header) require_sound_header(examples);
    describe(mark, which, data);
    if (request_.edition > 1) require_no_total();
  }

 private:
  static std::size_t bytes_of(const Record& record) {
    std::size_t bytes = 0;
    for (const std::string& cell : record.cells) bytes += sizeof(std::string) + cell.size();
    return bytes;
  }

  void require_shape(const Record& record) {
    if (!record.fault.empty()) text_.fail(record.line, record.fault_column, record.fault);
    const std::size_t width = layout_.uses.size();
    if (record.cells.size() < width || record.filled > width) {
      const std::size_t count = record.filled > width ? record.filled : record.cells.size();
      text_.fail(record.line, std::min(count, width) + 1,
                 fmt::format("the row has {} columns, but line {} has {} (the delimiter is {})",
                             count, layout_.line, width, delimiter_names.name(delimiter_)));
    }
    for (std::size_t c = 0; c < width; ++c) {
      if (layout_.uses[c] != TableLayout::Use::blank || record[c].empty()) continue;
      text_.fail(layout_.line, c + 1,
                 fmt::format("the {} is missing, though line {} has {} there",
                             layout_.names.empty() ? "value" : "column's name", record.line,
                             quote(record[c])));
    }
  }

  void look_for_total(const Record& record) {
    for (std::size_t c = 0; c < layout_.uses.size(); ++c) {
      if (layout_.uses[c] == TableLayout::Use::feature || !names_a_total(record[c])) continue;
      if (c == layout_.label && request_.options.text_labels) continue;
      const auto [cell, first] =
          totals_.emplace(record[c], PlacedCell{std::string(record[c]), record.line, c + 1});
      if (!first) cell->second.reset();
    }
  }

  /// Whether each feature of the last row is the sum of the others, and not by the chance of small
  /// numbers that cancel.
  bool last_row_adds_up() const {
    const std::size_t width = layout_.features.size();
    const std::size_t last = values_->size() - width;
    bool stands_out = false;
    for (std::size_t c = 0; c < width; ++c) {
      double sum = 0;
      double largest = 0;
      for (std::size_t i = c; i < last; i += width) {
        sum += (*values_)[i];
        largest = std::max(largest, std::abs((*values_)[i]));
      }
      // The total may have been rounded for show.
      if (!(std::abs(sum - (*values_)[last + c]) <= 1e-3 * largest)) return false;
      stands_out |= std::abs(sum) > largest;
    }
    return stands_out;
  }

  void require_no_total() const {
    for (const auto& [word, cell] : totals_) {
      if (!cell) continue;
      text_.fail(
          cell->line, cell->column,
          quote(word) + " names a row of totals. Delete the row, or rename it if it is an example");
    }
    // Among very few rows, as in 1, 2, 3, a sum is no sign.
    if (values_->size() > 4 * layout_.features.size() && last_row_adds_up()) {
      text_.fail(
          last_line_, 1,
          "the last row is the sum of the others. Delete it, or move it up if it is an example");
    }
  }

  double number(const Record& record, std::size_t column) {
    const std::string_view cell = record[column];
    if (const auto value = numbers_.read(cell, record.line, column + 1)) return *value;
    if (const auto truth = read_truth(cell)) return *truth;
    std::string cause = numbers_.fault(cell);
    if (!layout_.names.empty()) cause += ", under " + quote(layout_.names[column]);
    if (values_->size() <= layout_.features.size() && !is_value(cell) && !is_missing(cell)) {
      cause += column == layout_.label ? ". To predict classes, use --model logreg"
                                       : fmt::format(
                                             ". If the column holds labels or names, add "
                                             "--label-column {0} or --ignore-columns {0}",
                                             column + 1);
      if (layout_.names.empty()) cause += "; if the row is a header, --header yes";
    }
    text_.fail(record.line, column + 1, cause);
  }

  void add(const Record& record, FileExamples& examples) {
    require_shape(record);
    look_for_total(record);
    last_line_ = record.line;
    for (const std::size_t column : layout_.features) values_->push_back(number(record, column));
    const std::string_view label = layout_.labelled() ? record[layout_.label] : std::string_view();
    const auto place = [&] { return place_text(record.line, layout_.label + 1); };
    if (!layout_.labelled()) {
      examples.targets.push_back(0);
    } else if (!request_.classes) {
      examples.targets.push_back(number(record, layout_.label));
    } else if (const auto value = request_.options.text_labels
                                      ? std::nullopt
                                      : numbers_.read(label, record.line, layout_.label + 1);
               value && read_double(label) != value) {
      examples.add_label(fmt::format("{}", *value), place);
    } else {
      examples.add_label(label, place);
    }
    require_within_limits(examples.path, examples.targets.size(), layout_.features.size());
    if (examples.labels.size() > counted_labels_) {
      ++counted_labels_;
      held_ += 2 * label.size();
    }
    text_.bytes().watch_memory(held_ + 8 * values_->size() + 16 * examples.targets.size());
  }

  /// A header's label never comes again below it, and an example's nearly always does.
  void require_sound_header(const FileExamples& examples) const {
    if (examples.labels.empty()) return;
    const Label& first = examples.labels.front();
    const bool header = !layout_.names.empty();
    const std::string& label = header ? layout_.names[layout_.label] : first.text;
    // A class may share its column's name, so the features must also be all one word, such as None.
    const auto same = [&](std::size_t c) {
      return layout_.names[c] == layout_.names[layout_.features[0]];
    };
    const bool doubt = header ? std::ranges::all_of(layout_.features, same) &&
                                    std::ranges::count(examples.labels, label, &Label::text) > 0
                              : first.count == 1 && !is_value(label) && !is_missing(label) &&
                                    examples.targets.size() >= 3 * examples.labels.size();
    if (doubt) {
      text_.fail(
          layout_.line, layout_.label + 1,
          fmt::format(
              "{} other row has the label {}, so this may be {}. Add --header yes or --header no",
              header ? "some" : "no", quote(label), header ? "an example" : "a header"));
    }
  }

  void describe(DecimalMark mark, std::string_view which, FileData& data) const {
    data.notes.push_back(fmt::format(
        "{} with delimiter {}, decimal {}, {}; {}", which, delimiter_names.name(delimiter_),
        decimal_mark_names.name(mark),
        fmt::format("{} line {}", layout_.names.empty() ? "no header, from" : "header on",
                    layout_.line),
        layout_.labelled() ? "labels in " + layout_.text(layout_.label) : "no labels"));
    std::vector<std::string> ignored;
    for (std::size_t c = 0; c < layout_.uses.size(); ++c) {
      if (layout_.uses[c] != TableLayout::Use::ignored) continue;
      const bool unnamed = layout_.names.empty() || layout_.names[c].empty();
      ignored.push_back(unnamed ? std::to_string(c + 1) : layout_.names[c]);
    }
    if (!ignored.empty()) data.notes.push_back("columns not used: " + quote_all(ignored));
  }

  TextReader& text_;
  const FileRequest& request_;
  Delimiter delimiter_;
  RecordReader records_;
  NumberReader numbers_;
  std::deque<Record> head_;
  TableLayout layout_;
  // A deque grows without a second copy of what it holds.
  std::shared_ptr<std::deque<double>> values_ = std::make_shared<std::deque<double>>();
  std::size_t held_ = 0;  // The bytes of the head and of the labels.
  std::size_t counted_labels_ = 0;
  std::size_t last_line_ = 0;
  // Where each word for a total stands. One that recurs is a value, such as an average rating.
  std::map<std::string, std::optional<PlacedCell>> totals_;
};

/// Nothing, unless a header tells all the columns apart.
ModelColumns names_of(const TableLayout& layout) {
  if (!layout.labelled() ||
      std::set(layout.names.begin(), layout.names.end()).size() < layout.count)
    return {};
  ModelColumns model{.inputs = layout.features.size(), .label = layout.names[layout.label]};
  for (const std::size_t column : layout.features) model.features.push_back(layout.names[column]);
  return model;
}

}  // namespace

FileData read_csv(TextReader& train, TextReader* test, const FileRequest& request) {
  FileData data{.format = DataFormat::csv};
  CsvTable table(train, request, nullptr);
  table.read(data.train, "table", data);
  if (test != nullptr)
    CsvTable(*test, request, &table.layout()).read(data.test, "test table", data);
  data.example = {table.layout().features.size()};
  data.columns = static_cast<const Columns&>(table.layout());
  data.features = table.layout().features;
  data.names = names_of(table.layout());
  data.labelled = table.layout().labelled();
  return data;
}

}  // namespace halp
