#include "data/csv_layout.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "data/number_text.hpp"

namespace halp {
namespace {

using Use = Layout::Use;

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

/// Whether the first row is a header, judged where the second has numbers.
bool has_header(const Record& first, const Record& second, TextReader& text,
                const DataFileOptions& options) {
  if (options.header) return *options.header == Header::yes;
  std::optional<std::size_t> name;
  std::optional<std::size_t> value;
  std::vector<double> numbers;
  for (std::size_t c = 0; c < first.filled; ++c) {
    const bool asked_for = first[c] == options.label_column && is_name(first[c]);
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

/// Without a header to vouch for it, a line above the table may be a row that is cut short.
void require_title(const Record& record, const Record& first, bool header, TextReader& text) {
  const bool spans = std::any_of(record.cells.begin(), record.cells.end(), [](const auto& cell) {
    return cell.find('\n') != std::string::npos;
  });
  if (spans && !record.fault.empty()) text.fail(record.line, record.fault_column, record.fault);
  if (!header && is_several_numbers(record[0])) {
    text.fail(
        record.line, 1,
        fmt::format("{} may be a row with another delimiter. See --delimiter and --skip-lines",
                    quote(record[0])));
  }
  const auto values = std::count_if(record.cells.begin(), record.cells.end(), is_value);
  const bool plainly_title = header ? 2 * static_cast<std::size_t>(values) <= count_filled(record)
                                    : values == 0 && count_filled(record) == 1;
  if (plainly_title || is_comment(record)) return;
  // R's write.table leaves the column of row names out of the header.
  const bool row_names = values == 0 && record.filled + 1 == first.filled;
  text.fail(record.line, std::min(record.filled, first.filled) + 1,
            fmt::format("the row ends after {} values, but line {} after {}. If the lines above "
                        "that are titles, add --skip-lines {}{}",
                        record.filled, first.line, first.filled, first.line - 1,
                        row_names ? "; if the rows start with names, --ignore-columns 1 too" : ""));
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

std::string text_of(const Record& record) {
  std::string text;
  for (const std::string& cell : record.cells)
    text += (text.empty() || cell.empty() ? "" : " ") + cell;
  return text;
}

/// Finds the columns that the flags and the header name.
class ColumnChooser {
 public:
  ColumnChooser(Layout& layout, TextReader& text) : layout_(layout), text_(text) {}

  void choose(const DataFileOptions& options) {
    ignore(options.ignore_columns);
    layout_.label = options.label_column.empty() ? usual_label()
                                                 : require(options.label_column, "--label-column");
    if (layout_.uses[layout_.label] == Use::ignored) {
      fail(layout_.label, "--label-column is among --ignore-columns");
    }
    layout_.uses[layout_.label] = Use::label;
    if (!layout_.names.empty() && layout_.uses[0] == Use::blank) layout_.uses[0] = Use::ignored;
    for (std::size_t c = 0; c < layout_.uses.size(); ++c) {
      if (layout_.uses[c] != Use::feature) continue;
      layout_.features.push_back(c);
      const std::string name = layout_.names.empty() ? "" : lower_case(layout_.names[c]);
      if (name != "id" && name != "index" && name != "unnamed: 0") continue;
      layout_.warnings.push_back(layout_.row_number_warning(c));
    }
    if (layout_.features.empty()) {
      fail(layout_.label, "the label is the only column. If there are more, see --delimiter");
    }
  }

  /// By name if both files have a header, and otherwise by place.
  void follow(const Layout& training) {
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
        fail(0,
             fmt::format("the header lacks the training file's {}", training.column_text(column)));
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

  void follow_places(const Layout& training) {
    if (layout_.uses.size() != training.uses.size()) {
      fail(std::min(layout_.uses.size(), training.uses.size()),
           fmt::format("there are {} columns, but the training file has {}", layout_.uses.size(),
                       training.uses.size()));
    }
    layout_.uses = training.uses;
    layout_.features = training.features;
    layout_.label = training.label;
  }

  /// The one column whose name passes the test, if there is one.
  template <class Test>
  std::optional<std::size_t> named(Test test) const {
    std::optional<std::size_t> found;
    for (std::size_t c = 0; c < layout_.names.size(); ++c) {
      if (!test(c)) continue;
      if (found) {
        fail(c, fmt::format("either {} or {} may be meant. Give --label-column or --ignore-columns "
                            "the number",
                            layout_.column_text(*found), layout_.column_text(c)));
      }
      found = c;
    }
    return found;
  }

  std::size_t usual_label() const {
    const auto called = [this](auto test) {
      return named([&](std::size_t c) {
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

  std::optional<std::size_t> numbered(std::string_view word) const {
    const auto width = static_cast<std::ptrdiff_t>(layout_.uses.size());
    std::ptrdiff_t number = word == "first" ? 1 : -1;
    const auto result = std::from_chars(word.data(), word.data() + word.size(), number);
    const bool whole = result.ec == std::errc() && result.ptr == word.data() + word.size();
    if ((!whole && word != "first" && word != "last") || number == 0 || number > width ||
        number < -width) {
      return std::nullopt;
    }
    return static_cast<std::size_t>(number > 0 ? number - 1 : width + number);
  }

  std::optional<std::size_t> find(std::string_view word) const {
    const std::string lower = lower_case(word);
    if (const auto from_end = numbered(word); from_end && word.starts_with('-')) return from_end;
    auto column = named([&](std::size_t c) { return layout_.names[c] == word; });
    if (!column)
      column = named([&](std::size_t c) { return lower_case(layout_.names[c]) == lower; });
    const auto place = numbered(lower);
    if (column && place && column != place && is_value(word)) {
      const std::size_t width = layout_.uses.size();
      fail(*column,
           fmt::format("{} names this column, but is the number of another. Count from the "
                       "end: this one is -{}, and the other -{}",
                       quote(word), width - *column, width - *place));
    }
    return column ? column : place;
  }

  std::size_t require(std::string_view word, std::string_view flag) const {
    if (const auto column = find(word)) return *column;
    text_.bytes().fail(fmt::format(
        "has no column {} for {}. Its columns count from 1 to {}, and {}", quote(word), flag,
        layout_.uses.size(),
        layout_.names.empty() ? "have no names. See --header" : "are " + quote_all(layout_.names)));
  }

  void ignore(std::string_view list) {
    for (std::size_t start = 0; start < list.size();) {
      const std::size_t end = std::min(list.find(',', start), list.size());
      const std::string_view word = trim(list.substr(start, end - start));
      start = end + 1;
      const std::size_t dash = word.find('-', 1);
      auto first = numbered(word.substr(0, dash));
      auto last = dash == std::string_view::npos ? std::nullopt : numbered(word.substr(dash + 1));
      if (find(word) || !first || !last || *first > *last) {
        first = last = require(word, "--ignore-columns");
      }
      for (std::size_t c = *first; c <= *last; ++c) layout_.uses[c] = Use::ignored;
    }
  }

  Layout& layout_;
  TextReader& text_;
};

}  // namespace

std::string Layout::column_text(std::size_t column) const {
  const bool named = !names.empty() && !names[column].empty();
  return fmt::format("column {}{}", column + 1, named ? " (" + quote(names[column]) + ")" : "");
}

std::string Layout::row_number_warning(std::size_t column) const {
  return fmt::format(
      "{} is used as a feature. If it only numbers the rows, add --ignore-columns {}",
      column_text(column), column == 0 ? "first" : std::to_string(column + 1));
}

Layout find_layout(std::deque<Record>& head, TextReader& text, const DataFileOptions& options,
                   const Layout* training) {
  if (head.empty()) text.bytes().fail("has no examples");
  std::size_t titles = options.skip_lines ? 0 : count_titles(head);
  const bool commented = titles > 0 && is_commented_header(head[titles - 1], head[titles], options);
  if (commented) {
    Record& names = head[--titles];
    names.cells.erase(names.cells.begin());
    --names.filled;
  }
  const Record& first = head[titles];
  if (!first.fault.empty()) text.fail(first.line, first.fault_column, first.fault);
  const bool header =
      commented || has_header(first, head[std::min(titles + 1, head.size() - 1)], text, options);
  if (options.header == Header::yes && titles > 0)
    require_one_header(head[titles - 1], first, text);

  Layout layout{.line = first.line};
  for (std::size_t i = 0; i < titles; ++i) {
    require_title(head[i], first, header, text);
    layout.titles.push_back(text_of(head[i]));
  }
  for (std::size_t c = 0; c < first.filled; ++c) {
    layout.uses.push_back(first[c].empty() ? Use::blank : Use::feature);
    // numpy.savetxt puts "# " before a header.
    if (header)
      layout.names.emplace_back(first[c].substr(c == 0 && first[c].starts_with("# ") ? 2 : 0));
  }
  head.erase(head.begin(), head.begin() + static_cast<std::ptrdiff_t>(titles + (header ? 1 : 0)));
  if (head.empty()) text.bytes().fail("has a header, but no examples");

  ColumnChooser chooser(layout, text);
  if (training != nullptr) {
    chooser.follow(*training);
  } else {
    chooser.choose(options);
  }
  return layout;
}

}  // namespace halp
