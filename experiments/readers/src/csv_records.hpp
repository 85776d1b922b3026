// Cutting delimited text into records of cells, and telling its delimiter.
#pragma once

#include <span>

#include "halp/experiments/data_file.hpp"
#include "readers/text_reader.hpp"

namespace halp {

/// A row of cells, unquoted and trimmed.
struct Record {
  std::vector<std::string> cells;
  std::size_t line = 0;    ///< On which it starts.
  std::size_t filled = 0;  ///< The cells up to the last that is not empty.
  bool quoted = false;     ///< Whether its first cell was.
  /// What is wrong with it, if anything. That matters only if the record is used.
  std::string fault;
  std::size_t fault_column = 0;

  /// Empty beyond the end.
  std::string_view operator[](std::size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : std::string_view();
  }
};

/// The records of RFC 4180, with any delimiter. Blank ones are passed over.
class RecordReader {
 public:
  using Lines = std::function<std::optional<std::string_view>()>;

  /// `line` is the number of lines that came before.
  RecordReader(Lines lines, Delimiter delimiter, std::size_t line);

  /// Returns false at the end. It reuses the record's memory.
  bool next(Record& record);

 private:
  void read_cells(Record& record);
  void read_quoted(Record& record, std::string& cell);
  /// Takes the text up to the next delimiter, and leaves that.
  std::string_view take_bare();

  Lines lines_;
  char delimiter_;
  std::size_t line_;
  std::string_view rest_;  // Of the line.
};

/// Whether a cell is a number in any dialect, or true or false.
bool is_value(std::string_view cell);

/// 1 for "true" and 0 for "false", in any letter case.
std::optional<double> read_truth(std::string_view cell);

/// The delimiter that finds the most numbers in the first lines. A doubt is refused.
Delimiter guess_delimiter(TextReader& text, int edition);

}  // namespace halp
