#include "csv_layout.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "number_text.hpp"

namespace halp {
namespace {

using Use = TableLayout::Use;

/// Text that is neither a value nor the mark of a missing or infinite one.
bool is_word(std::string_view cell) {
  return !is_value(cell) && !is_missing(cell) && number_fault(cell).ends_with("not a number");
}

/// A word that does not start as a number does, and so is not one with a slip in it.
bool is_name(std::string_view cell) {
  return is_word(cell) &&
         std::string_view("0123456789+-.,").find(cell[0]) == std::string_view::npos;
}

bool has_values(const Record& record) {
  return std::any_of(record.cells.begin(), record.cells.end(), is_value);
}

bool is_comment(const Record& record) { return record[0].starts_with('#'); }

bool is_label_name(std::string_view name) {
  const std::string word = lower_case(trim(name.substr(name.starts_with('#') ? 1 : 0)));
  return word == "label" || word == "labels" || word == "target" || word == "class";
}

std::size_t count_filled(const Record& record) {
  return static_cast<std::size_t>(std::count_if(record.cells.begin(), record.cells.end(),
                                                [](const auto& cell) { return !cell.empty(); }));
}

/// The width that most rows have. The later rows win a tie, as titles come first.
std::size_t usual_width(const std::deque<Record>& head) {
  const bool any_values = std::any_of(head.begin(), head.end(), has_values);
  std::map<std::size_t, std::size_t> counts;
  std::size_t usual = 0;
  for (const Record& record : head) {
    if (any_values && !has_values(record)) continue;
    const std::size_t count = ++counts[record.filled];
    if (count >= counts[usual]) usual = record.filled;
  }
  return usual;
}

/// How many records stand above the table: those that are too narrow for it, and wide ones that are
/// comments, or that a header of another width follows.
std::size_t count_titles(const std::deque<Record>& head) {
  const std::size_t width = usual_width(head);
  for (std::size_t i = 0; i + 1 < head.size(); ++i) {
    const Record& record = head[i];
    const Record& next = head[i + 1];
    if (record.filled < width) continue;
    const bool header_follows = next.filled >= width && !has_values(next) && i + 2 < head.size();
    const bool alike = record.cells.size() == next.cells.size();
    if (is_comment(record) && (header_follows || record.filled != next.filled ||
                               (is_comment(next) && is_word(next[width > 1 ? 1 : 0])))) {
      continue;
    }
    if (!header_follows || (alike && count_filled(record) > 1)) return i;
  }
  return head.size() - 1;
}

/// Between spaces, the "#" that numpy.savetxt puts before a header is a cell too many. Any remark
/// may have as many words, so a name or a flag must vouch for it.
bool is_commented_header(const Record& comment, const Record& row, const DataFileOptions& options) {
  if (comment[0] != "#" || comment.filled != row.filled + 1 || has_values(comment) ||
      !has_values(row)) {
    return false;
  }
  if (options.header) return *options.header == Header::yes;
  return std::any_of(comment.cells.begin(), comment.cells.end(), [&](const std::string& cell) {
    const std::string name = lower_case(cell);
    return is_label_name(name) || name == "y" ||
           (!name.empty() && name == lower_case(options.label_column));
  });
}

/// R's write.table has no name above the row names, which differ and are text or whole numbers.
/// A title may have as many words, so quotes, the first column or a flag must vouch for it.
bool is_short_header(const std::deque<Record>& head, std::size_t at, const DataFileOptions& options,
                     Delimiter delimiter) {
  const Record& names = head[at];
  if (at + 1 == head.size() || names.filled < 2 || names.filled + 1 != head[at + 1].filled ||
      has_values(names) || is_comment(names) || !has_values(head[at + 1])) {
    return false;
  }
  bool vouched = true;
  std::set<std::string_view> rows;
  for (std::size_t i = at + 1; i < head.size(); ++i) {
    const std::string_view row = head[i][0];
    const bool digits = row.find_first_not_of("0123456789") == std::string_view::npos;
    if (!rows.insert(row).second || (is_value(row) && !digits && !head[i].quoted)) return false;
    vouched &= head[i].quoted || !digits ||
               (delimiter != Delimiter::space && row == std::to_string(i - at));
  }
  return options.header ? options.header == Header::yes : vouched;
}

std::optional<double> any_number(std::string_view cell) {
  const auto number = read_double(cell);
  return number ? number : read_double(cell, DecimalMark::comma);
}

/// Whether a row's numbers are `least` or more, and go in equal steps as years or wavelengths do.
bool has_equal_steps(const Record& record, std::size_t least) {
  std::vector<double> x;
  for (const std::string& cell : record.cells) {
    if (const auto number = any_number(cell)) x.push_back(*number);
  }
  for (std::size_t i = 2; i < x.size(); ++i) {
    if (x[i] == x[0] || x[i] - x[i - 1] != x[1] - x[0]) return false;
  }
  return x.size() >= least;
}

/// Whether the numbers of the first row may be names: most lie far outside their columns' ranges,
/// or they alone go in equal steps.
bool stands_apart(const std::deque<Record>& head) {
  if (head.size() < 3) return false;
  std::size_t numbers = 0;
  std::size_t far = 0;
  bool fractions = false;
  for (std::size_t c = 0; c < head[0].filled; ++c) {
    const auto first = any_number(head[0][c]);
    std::set<double> below;
    for (std::size_t i = 1; first && i < head.size(); ++i) {
      if (const auto x = any_number(head[i][c])) below.insert(*x);
    }
    if (below.empty()) continue;
    // The fewer the rows, the less their range says.
    const double margin =
        (*below.rbegin() - *below.begin()) * (1 + 100.0 / static_cast<double>(head.size()));
    ++numbers;
    far += *first < *below.begin() - margin || *first > *below.rbegin() + margin ? 1 : 0;
    fractions |= *below.begin() != std::floor(*below.begin());
  }
  // Three small whole numbers are often in step by chance.
  return (far >= 2 && 2 * far > numbers) ||
         (has_equal_steps(head[0], fractions ? 3 : 4) && !has_equal_steps(head[1], 3));
}

/// Whether the first row is a header, judged where the second has numbers.
bool has_header(const Record& first, const Record& second, TextReader& text,
                const DataFileOptions& options) {
  if (options.header) return *options.header == Header::yes;
  std::optional<std::size_t> name;
  std::optional<std::size_t> value;
  std::vector<double> numbers;
  for (std::size_t c = 0; c < first.filled; ++c) {
    const bool asked_for =
        is_name(first[c]) && normalized(first[c]) == normalized(options.label_column);
    if (asked_for && first[c] != second[c]) return true;
    // Above text, "target" may be a class.
    if (is_label_name(first[c]) && is_value(second[c])) return true;
    if (const auto number = read_double(first[c])) numbers.push_back(*number);
    if (!is_value(second[c])) continue;
    if (!name && is_name(first[c])) name = c;
    if (!value && is_value(first[c])) value = c;
  }
  if (name && value) {
    text.fail(first.line, *name + 1,
              fmt::format("{} is not a number, but {} in the same row is. If the row is a header, "
                          "add --header yes",
                          quote(first[*name]), quote(first[*value])));
  }
  // pandas names columns 0, 1, 2 ... unless it is told otherwise.
  bool counts = numbers.size() >= 3 && first.cells[first[0].empty() ? 1 : 0] == "0";
  for (std::size_t i = 0; i < numbers.size(); ++i) counts &= numbers[i] == static_cast<double>(i);
  if (counts && std::any_of(first.cells.begin(), first.cells.end(), is_label_name)) return true;
  if (counts) {
    text.fail(first.line, 1,
              "the row counts 0, 1, 2 as a header may. Add --header yes or --header no");
  }
  return name || (!value && !has_values(first) && !is_value(second[0]) && !has_values(second));
}

/// Whether, with some delimiter, a line above the table is mostly numbers, or is as wide as `row`
/// and has numbers in the same places, or is the header that the table lacks.
bool may_be_row(const Record& title, const Record& row, bool header) {
  const std::string text =
      fmt::format("{}", fmt::join(std::span(title.cells).first(title.filled), ","));
  for (const Delimiter delimiter : {Delimiter::tab, Delimiter::semicolon, Delimiter::pipe,
                                    Delimiter::comma, Delimiter::space}) {
    std::optional<std::string_view> line = text;
    Record cut;
    RecordReader([&line] { return std::exchange(line, std::nullopt); }, delimiter, 0).next(cut);
    const auto values = static_cast<std::size_t>(std::ranges::count_if(cut.cells, is_value));
    bool alike = cut.filled == row.filled;
    if (alike && !header && delimiter != Delimiter::space) return true;
    for (std::size_t c = 0; c < cut.filled; ++c)
      alike &= is_missing(cut[c]) || is_value(cut[c]) == is_value(row[c]);
    if (values > 0 && (alike || 2 * values > cut.filled)) return true;
  }
  return false;
}

/// Whether two lines both start with a number, as no title or `name,value` remark does.
bool are_rows(const Record& a, const Record& b) {
  const auto starts_with_number = [](std::string_view cell) {
    return is_value(cell) || is_value(cell.substr(0, cell.find_first_of(",;|\t")));
  };
  return starts_with_number(a[0]) && starts_with_number(b[0]);
}

/// Without a header to vouch for it, a line above the table may be a row that is cut short.
void require_title(const Record& record, const Record& first, const Record& second, bool header,
                   int edition, TextReader& text) {
  const bool spans = std::ranges::any_of(
      record.cells, [](const auto& cell) { return cell.find('\n') != std::string::npos; });
  if (spans && !record.fault.empty()) text.fail(record.line, record.fault_column, record.fault);
  const auto values = std::ranges::count_if(record.cells, is_value);
  const bool plain = header ? 2 * static_cast<std::size_t>(values) <= count_filled(record)
                            : values == 0 && count_filled(record) == 1;
  if (is_comment(record) || (plain && (edition == 1 || !may_be_row(record, second, header))))
    return;
  const bool row_names = values == 0 && record.filled + 1 == first.filled;
  text.fail(record.line, plain ? 1 : std::min(record.filled, first.filled) + 1,
            fmt::format("the row ends after {} values, but line {} after {}: it may have another "
                        "delimiter. If the lines above "
                        "that are titles, add --skip-lines {}{}",
                        record.filled, first.line, first.filled, first.line - 1,
                        row_names ? "; if the rows start with names, --header yes" : ""));
}

/// --header yes may mean a line of names that does not fit the table, and must not cost an example.
void require_one_header(const Record& above, const Record& first, TextReader& text) {
  if (!has_values(first) || has_values(above) || count_filled(above) < 2) return;
  text.fail(
      above.line, 1,
      fmt::format("either this row of {} names or line {} may be the header. Add --skip-lines "
                  "{}, and --header no if the examples start there",
                  count_filled(above), first.line, first.line - 1));
}

/// Finds the columns that the flags and the header name.
class ColumnChooser {
 public:
  ColumnChooser(TableLayout& layout, TextReader& text) : layout_(layout), text_(text) {}

  void choose(const DataFileOptions& options, const ModelColumns* model) {
    const std::vector<bool> ignored = layout_.select(options.ignore_columns, "--ignore-columns");
    for (std::size_t c = 0; c < layout_.count; ++c) {
      if (ignored[c]) layout_.uses[c] = Use::ignored;
    }
    if (model != nullptr && choose_for(*model, options)) return;
    layout_.label = options.label_column.empty()
                        ? usual_label()
                        : layout_.require(options.label_column, "--label-column");
    if (layout_.uses[layout_.label] == Use::ignored) {
      fail(layout_.label, "--label-column is among --ignore-columns");
    }
    layout_.uses[layout_.label] = Use::label;
    if (!layout_.names.empty() && layout_.uses[0] == Use::blank) layout_.uses[0] = Use::ignored;
    for (std::size_t c = 0; c < layout_.uses.size(); ++c) {
      if (layout_.uses[c] == Use::feature) layout_.features.push_back(c);
    }
    if (layout_.features.empty()) {
      fail(layout_.label, "the label is the only column. If there are more, see --delimiter");
    }
  }

  /// By name if both files have a header, and otherwise by place.
  void follow(const TableLayout& training) {
    if (layout_.names.empty() || training.names.empty() || layout_.names == training.names) {
      return follow_places(training);
    }
    std::map<std::string_view, std::size_t> columns;
    for (std::size_t c = 0; c < layout_.names.size(); ++c) {
      if (layout_.names[c].empty()) continue;
      if (!columns.emplace(layout_.names[c], c).second) {
        fail(c, fmt::format("{} names two columns, so they cannot be matched with the training "
                            "file's",
                            quote(layout_.names[c])));
      }
    }
    const auto match = [&](std::size_t column) {
      const auto found = columns.extract(training.names[column]);
      if (!found) {
        fail(0, fmt::format("the header lacks the training file's {}", training.text(column)));
      }
      return found.mapped();
    };
    for (const std::size_t column : training.features) layout_.features.push_back(match(column));
    layout_.label = match(training.label);
    layout_.uses[layout_.label] = Use::label;
    if (layout_.uses[0] == Use::blank) layout_.uses[0] = Use::ignored;
    for (const std::string& name : training.names) {
      if (const auto found = columns.extract(name)) layout_.uses[found.mapped()] = Use::ignored;
    }
    if (!columns.empty()) {
      fail(columns.begin()->second,
           fmt::format("the training file has no column {}", quote(columns.begin()->first)));
    }
  }

 private:
  [[noreturn]] void fail(std::size_t column, std::string_view cause) const {
    text_.fail(layout_.line, column + 1, cause);
  }

  /// Takes the model's features by their names or, if the table is just as wide, by their places.
  /// Returns false if neither can be done.
  bool choose_for(const ModelColumns& model, const DataFileOptions& options) {
    const auto named = [this](const std::string& name) {
      return layout_.only([&](std::size_t c) {
        return layout_.uses[c] == Use::feature && layout_.names[c] == name;
      });
    };
    std::optional<std::size_t> label;
    if (!options.label_column.empty())
      label = layout_.require(options.label_column, "--label-column");
    if (!model.features.empty() && !layout_.names.empty()) {
      for (const std::string& name : model.features) {
        const auto column = named(name);
        if (!column) fail(0, fmt::format("the header lacks the model's feature {}", quote(name)));
        layout_.features.push_back(*column);
      }
      if (!label) label = named(model.label);
    } else {
      if (label || std::ranges::any_of(layout_.names, is_label_name) ||
          std::cmp_not_equal(std::ranges::count(layout_.uses, Use::feature), model.inputs)) {
        return false;
      }
      for (std::size_t c = 0; c < layout_.count; ++c) {
        if (layout_.uses[c] == Use::feature) layout_.features.push_back(c);
      }
    }
    if (!label && !options.test_data.empty()) fail(0, "there are no labels: leave out --test-data");
    std::ranges::replace(layout_.uses, Use::feature, Use::ignored);
    if (!layout_.names.empty() && layout_.uses[0] == Use::blank) layout_.uses[0] = Use::ignored;
    for (const std::size_t column : layout_.features) layout_.uses[column] = Use::feature;
    layout_.label = label.value_or(layout_.count);
    if (label) layout_.uses[*label] = Use::label;
    return true;
  }

  void follow_places(const TableLayout& training) {
    if (layout_.uses.size() != training.uses.size()) {
      fail(std::min(layout_.uses.size(), training.uses.size()),
           fmt::format("there are {} columns, but the training file has {}", layout_.uses.size(),
                       training.uses.size()));
    }
    layout_.uses = training.uses;
    layout_.features = training.features;
    layout_.label = training.label;
  }

  std::size_t usual_label() const {
    const auto called = [this](auto test) {
      return layout_.only([&](std::size_t c) {
        return layout_.uses[c] == Use::feature && test(lower_case(layout_.names[c]));
      });
    };
    if (const auto column = called(is_label_name)) return *column;
    // Beside x, y is likely to be a coordinate.
    const auto is_x = [](const std::string& name) { return name == "x" || name == "X"; };
    if (std::none_of(layout_.names.begin(), layout_.names.end(), is_x)) {
      if (const auto y = called([](const std::string& name) { return name == "y"; })) return *y;
    }
    const auto last = std::find(layout_.uses.rbegin(), layout_.uses.rend(), Use::feature);
    if (last == layout_.uses.rend()) fail(0, "--ignore-columns leaves no column");
    return static_cast<std::size_t>(layout_.uses.rend() - last) - 1;
  }

  TableLayout& layout_;
  TextReader& text_;
};

}  // namespace

TableLayout find_layout(std::deque<Record>& head, TextReader& text, const FileRequest& request,
                        Delimiter delimiter, const TableLayout* training) {
  const DataFileOptions& options = request.options;
  if (head.empty()) text.bytes().fail("has no examples");
  std::size_t titles = options.skip_lines ? 0 : count_titles(head);
  const bool commented = titles > 0 && is_commented_header(head[titles - 1], head[titles], options);
  if (commented) {
    Record& names = head[--titles];
    names.cells.erase(names.cells.begin());
    --names.filled;
  }
  const std::size_t above = std::max<std::size_t>(titles, 1) - 1;
  const bool short_header = is_short_header(head, above, options, delimiter);
  if (short_header) {
    titles = above;
    head[titles].cells.emplace(head[titles].cells.begin());
    ++head[titles].filled;
  }
  const Record& first = head[titles];
  if (!first.fault.empty()) text.fail(first.line, first.fault_column, first.fault);
  const Record& second = head[std::min(titles + 1, head.size() - 1)];
  const bool header = commented || short_header || has_header(first, second, text, options);
  if (options.header == Header::yes && titles > 0)
    require_one_header(head[titles - 1], first, text);

  for (std::size_t i = 0; i < titles; ++i) {
    require_title(head[i], first, second, header, request.edition, text);
    if (request.edition > 1 && i > 0 && are_rows(head[i - 1], head[i])) {
      text.fail(
          head[i - 1].line, 1,
          fmt::format("this may be a row of another table than that at line {}, or with another "
                      "delimiter. If the lines above that are titles, add --skip-lines {}",
                      first.line, first.line - 1));
    }
  }
  TableLayout layout{{fmt::format("data file '{}'", text.bytes().path().string()), first.filled},
                     first.line};
  for (std::size_t c = 0; c < first.filled; ++c) {
    layout.uses.push_back(first[c].empty() ? Use::blank : Use::feature);
    // numpy.savetxt puts "# " before a header.
    if (header)
      layout.names.push_back(
          normalized(first[c].substr(c == 0 && first[c].starts_with("# ") ? 2 : 0)));
  }
  head.erase(head.begin(), head.begin() + static_cast<std::ptrdiff_t>(titles + (header ? 1 : 0)));
  if (head.empty()) text.bytes().fail("has a header, but no examples");
  if (!header && !options.header && request.edition > 1 && stands_apart(head)) {
    text.fail(layout.line, 1,
              "the row's numbers are unlike those below, so it may be a header. Add --header yes "
              "or --header no");
  }

  ColumnChooser chooser(layout, text);
  if (training != nullptr) {
    chooser.follow(*training);
  } else {
    chooser.choose(options, request.model);
  }
  return layout;
}

}  // namespace halp
