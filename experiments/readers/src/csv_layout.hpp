// Where a table starts in its file, and what each of its columns is for.
#pragma once

#include <deque>

#include "csv_records.hpp"
#include "readers/file_examples.hpp"

namespace halp {

/// The columns of a table, and their uses.
struct TableLayout : Columns {
  enum class Use { feature, label, ignored, blank };

  std::size_t line = 0;  ///< Of the table's first row, which may be its header.
  std::vector<Use> uses;
  std::vector<std::size_t> features;  ///< The columns of an input, in its order.
  std::size_t label = 0;              ///< `count` if there is none.

  bool labelled() const { return label < count; }
};

/// Takes any titles and header off `head`, the first records of a file, and leaves at least one.
/// A test file gets the columns of `training`, in the same order.
TableLayout find_layout(std::deque<Record>& head, TextReader& text, const FileRequest& request,
                        Delimiter delimiter, const TableLayout* training);

}  // namespace halp
