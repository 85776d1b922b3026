/// \file
/// How to read the user's own data: CSV and TSV, LIBSVM and NumPy's npz, compressed or not.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "halp/emu/choice.hpp"

namespace halp {

/// The kinds of data file. `csv` is a table with any delimiter.
enum class DataFormat { csv, libsvm, npz };
/// What parts the cells of a table. `space` is any run of spaces and tabs.
enum class Delimiter { tab, semicolon, pipe, comma, space };
/// What stands before the fraction of a number.
enum class DecimalMark { point, comma };
/// Whether the first row of a table names its columns.
enum class Header { yes, no };

/// The names of the DataFormat values.
inline constexpr Choices<DataFormat, 3> data_format_names{"data format", {"csv", "libsvm", "npz"}};
/// The names of the Delimiter values.
inline constexpr Choices<Delimiter, 5> delimiter_names{
    "delimiter", {"tab", "semicolon", "pipe", "comma", "space"}};
/// The names of the DecimalMark values.
inline constexpr Choices<DecimalMark, 2> decimal_mark_names{"decimal mark", {"point", "comma"}};
/// The names of the Header values.
inline constexpr Choices<Header, 2> header_names{"answer", {"yes", "no"}};

/// A field for each flag about a data file. What is left unset is told from the file, which is
/// refused if it leaves a doubt.
struct DataFileOptions {
  std::filesystem::path test_data;      ///< A second file, of test examples.
  std::optional<double> test_fraction;  ///< The share to hold out if there are none; 0.2 if unset.
  std::optional<std::uint64_t> split_seed;  ///< Picks the examples that are held out; 0 if unset.
  bool standardize =
      false;  ///< Give each feature mean 0 and variance 1 over the training examples.
  bool text_labels = false;  ///< Take each label as it is spelt, even if it looks like a number.

  std::optional<DataFormat> format;  ///< The kind of both files.
  std::string label_column;          ///< A name, a number from 1 or from -1, `first` or `last`.
  std::string ignore_columns;        ///< The same, or ranges such as `3-5`, joined with commas.
  std::string keep_columns;  ///< The same, for features that look like the identifiers of rows.
  std::optional<Delimiter> delimiter;     ///< Of a table.
  std::optional<DecimalMark> decimal;     ///< Of a table. If set, thousands may be grouped too.
  std::optional<Header> header;           ///< Of a table.
  std::optional<std::size_t> skip_lines;  ///< The lines above the table, or above LIBSVM's data.
  std::optional<std::size_t> index_base;  ///< 0 or 1, for a LIBSVM file without an index 0.
  std::string encoding;  ///< A name that iconv knows; by default UTF-8, or what a BOM says.
  std::string arrays;    ///< In an npz: `X,Y` or `X,Y,X_TEST,Y_TEST`.

  /// Options are equal when all their fields are.
  bool operator==(const DataFileOptions&) const = default;
};

}  // namespace halp
