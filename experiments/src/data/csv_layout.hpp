// Where a table starts in its file, and what each of its columns is for.
#pragma once

#include <deque>

#include "data/csv_records.hpp"
#include "data/text_reader.hpp"

namespace halp {

/// The columns of a table, counted from 0.
struct Layout {
  enum class Use { feature, label, ignored, blank };

  std::vector<std::string> titles;  ///< The lines above the table.
  std::size_t line = 0;             ///< Of the table's first row, which may be its header.
  std::vector<std::string> names;   ///< Empty if there is no header.
  std::vector<Use> uses;
  std::vector<std::size_t> features;  ///< The columns of an input, in its order.
  std::size_t label = 0;
  std::vector<std::string> warnings;

  /// Such as "column 5 ('species')".
  std::string column_text(std::size_t column) const;
  /// For a feature that may only number the rows.
  std::string row_number_warning(std::size_t column) const;
};

/// Takes any titles and header off `head`, the first records of a file, and leaves at least one.
/// A test file gets the columns of `training`, in the same order.
Layout find_layout(std::deque<Record>& head, TextReader& text, const DataFileOptions& options,
                   const Layout* training);

}  // namespace halp
