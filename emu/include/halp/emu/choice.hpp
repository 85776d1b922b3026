/// \file
/// Reading one of a fixed set of names, with a suggestion for a near miss.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace halp {

/// `text` with its ASCII letters in lower case.
std::string lower_case(std::string_view text);

/// The name that the fewest typing slips turn into `word`. `names` must not be empty.
std::string_view nearest_name(std::string_view word, std::span<const std::string_view> names);

/// The position of `word` among `names`, in any letter case.
/// \throws InputError naming `what`, the nearest name and all the others.
std::size_t find_name(std::string_view what, std::string_view word,
                      std::span<const std::string_view> names);

/// The row of a table whose `name` is `word`. \throws InputError as find_name does.
template <class Row, std::size_t N>
const Row& find_row(std::string_view what, std::string_view word, const std::array<Row, N>& table) {
  std::array<std::string_view, N> names;
  for (std::size_t i = 0; i < N; ++i) names[i] = table[i].name;
  return table[find_name(what, word, names)];
}

/// The names of an enumeration whose values count from zero, in the same order.
template <class Enum, std::size_t N>
struct Choices {
  std::string_view what;                  ///< What is being chosen, for error messages.
  std::array<std::string_view, N> names;  ///< One name for each value.

  /// The value with this name. \throws InputError if there is none.
  Enum parse(std::string_view word) const {
    return static_cast<Enum>(find_name(what, word, names));
  }
  /// The name of this value.
  constexpr std::string_view name(Enum value) const {
    return names.at(static_cast<std::size_t>(value));
  }
};

}  // namespace halp
