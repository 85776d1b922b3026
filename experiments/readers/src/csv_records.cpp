#include "csv_records.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "number_text.hpp"
#include "readers/limits.hpp"

namespace halp {
namespace {

constexpr std::size_t most_columns = most_features + 1;

void note_fault(Record& record, std::size_t column, std::string fault) {
  if (!record.fault.empty()) return;
  record.fault = std::move(fault);
  record.fault_column = column;
}

/// What a delimiter makes of some lines. Only records of two cells or more count.
struct Yield {
  std::size_t values = 0;
  std::size_t records_with_values = 0;
  std::size_t records = 0;
  std::size_t with_commas = 0;  // Records with a number such as 1,5.
};

Yield yield_of(std::span<const std::string_view> lines, Delimiter delimiter) {
  std::size_t taken = 0;
  RecordReader reader(
      [&] { return taken < lines.size() ? std::optional(lines[taken++]) : std::nullopt; },
      delimiter, 0);
  Yield yield;
  for (Record record; reader.next(record);) {
    if (record.cells.size() < 2) continue;
    const auto values =
        static_cast<std::size_t>(std::count_if(record.cells.begin(), record.cells.end(), is_value));
    yield.values += values;
    yield.records_with_values += values > 0 ? 1 : 0;
    ++yield.records;
    yield.with_commas += std::ranges::any_of(record.cells, [](const std::string& cell) {
      return is_value(cell) && cell.find(',', 1) < cell.size() - 1;
    });
  }
  return yield;
}

}  // namespace

RecordReader::RecordReader(Lines lines, Delimiter delimiter, std::size_t line)
    : lines_(std::move(lines)),
      delimiter_(std::string_view("\t;|, ").at(static_cast<std::size_t>(delimiter))),
      line_(line) {}

bool RecordReader::next(Record& record) {
  while (const auto line = lines_()) {
    record.line = ++line_;
    rest_ = delimiter_ == ' ' ? trim(*line) : *line;
    if (rest_.empty()) continue;
    read_cells(record);
    if (record.filled > 0 || !record.fault.empty()) return true;
  }
  return false;
}

void RecordReader::read_cells(Record& record) {
  record.fault.clear();
  record.filled = 0;
  std::size_t count = 0;
  for (bool more = true; more;) {
    if (count == most_columns) {
      note_fault(record, count + 1, fmt::format("this is above the limit of {} columns", count));
      break;
    }
    if (count == record.cells.size()) record.cells.emplace_back();
    std::string& cell = record.cells[count++];
    const std::string_view start = rest_;
    const std::string_view bare = trim(take_bare());
    if (count == 1) record.quoted = bare.starts_with('"');
    if (bare.starts_with('"')) {
      rest_ = start.substr(start.find('"') + 1);
      const bool sound = record.fault.empty();
      read_quoted(record, cell);
      if (sound) record.fault_column = count;
    } else {
      cell = bare;
    }
    if (!cell.empty()) record.filled = count;
    if (delimiter_ == ' ') rest_ = trim(rest_);
    more = !rest_.empty();
    if (more && delimiter_ != ' ') rest_.remove_prefix(1);
  }
  record.cells.resize(count);
}

void RecordReader::read_quoted(Record& record, std::string& cell) {
  cell.clear();
  while (true) {
    const std::size_t end = rest_.find('"');
    cell += rest_.substr(0, end);
    if (end == std::string_view::npos) {
      const auto line = cell.size() < most_line_bytes ? lines_() : std::nullopt;
      rest_ = line.value_or("");
      if (!line) return note_fault(record, 0, "a quote is not closed");
      ++line_;
      cell += '\n';
      continue;
    }
    rest_.remove_prefix(end + 1);
    if (!rest_.starts_with('"')) break;
    cell += '"';
    rest_.remove_prefix(1);
  }
  if (const std::string_view after = trim(take_bare()); !after.empty()) {
    note_fault(record, 0, quote(after) + " follows a closing quote");
  }
  if (const std::string_view inner = trim(cell); inner.size() < cell.size()) {
    cell = std::string(inner);
  }
}

std::string_view RecordReader::take_bare() {
  const char also = delimiter_ == ' ' ? '\t' : delimiter_;
  const std::string_view bare(rest_.begin(), std::find_if(rest_.begin(), rest_.end(), [&](char c) {
                                return c == delimiter_ || c == also;
                              }));
  rest_.remove_prefix(bare.size());
  return bare;
}

std::optional<double> read_truth(std::string_view cell) {
  const std::string word = lower_case(cell.substr(0, 6));
  if (word != "true" && word != "false") return std::nullopt;
  return word == "true";
}

bool is_value(std::string_view cell) {
  return read_double(cell, DecimalMark::point, true) ||
         read_double(cell, DecimalMark::comma, true) || read_truth(cell);
}

Delimiter guess_delimiter(TextReader& text, int edition) {
  const std::vector<std::string_view> lines = text.first_lines();
  // The comma is last, and so loses a tie: "1,5;cat" has one number either way.
  Delimiter chosen = Delimiter::tab;
  Yield best = yield_of(lines, chosen);
  for (const Delimiter other : {Delimiter::semicolon, Delimiter::pipe, Delimiter::comma}) {
    const Yield yield = yield_of(lines, other);
    if (std::tie(yield.values, yield.records) <= std::tie(best.values, best.records)) continue;
    chosen = other;
    best = yield;
  }
  if (best.records == 0) chosen = Delimiter::comma;
  // Spaces stand within cells too, so they are the delimiter only where no other will do.
  const Yield spaces = yield_of(lines, Delimiter::space);
  const bool far_better = std::pair(spaces.records_with_values, spaces.values) >
                          std::pair(2 * best.records_with_values, 2 * best.values);
  if (!far_better && chosen == Delimiter::comma &&
      2 * spaces.with_commas > best.records_with_values && edition > 1) {
    text.bytes().fail(
        "has commas that may part cells or be decimal marks, as in '1,5 cat'. Add --delimiter "
        "comma or --delimiter space");
  }
  return far_better ? Delimiter::space : chosen;
}

}  // namespace halp
