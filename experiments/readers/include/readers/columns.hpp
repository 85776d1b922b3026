// The columns of a table or an array, as flags and messages name them.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace halp {

/// Code counts columns from 0, and people from 1. Faults throw InputError.
struct Columns {
  std::string owner;  ///< For messages, such as "data file 'a.csv'".
  std::size_t count = 0;
  std::vector<std::string> names;  ///< Normalised. Empty if there is no header.

  /// Such as "column 5 ('species')".
  std::string text(std::size_t column) const;
  /// The one that `flag` names: by a name, a number from 1 or from -1, `first` or `last`.
  std::size_t require(std::string_view word, std::string_view flag) const;
  /// Marks those in a list of the same, or of ranges such as 3-5.
  std::vector<bool> select(std::string_view list, std::string_view flag) const;
  /// The only one that passes a test, if any does.
  template <class Test>
  std::optional<std::size_t> only(Test test) const {
    std::optional<std::size_t> found;
    for (std::size_t c = 0; c < names.size(); ++c) {
      if (test(c) && found) refuse_both(*found, c);
      if (test(c)) found = c;
    }
    return found;
  }

 private:
  [[noreturn]] void refuse_both(std::size_t one, std::size_t other) const;
  std::optional<std::size_t> numbered(std::string_view word) const;
  std::optional<std::size_t> find(std::string_view word) const;
};

/// The words between a flag's commas, trimmed and normalised.
std::vector<std::string> split_names(std::string_view list);

}  // namespace halp
