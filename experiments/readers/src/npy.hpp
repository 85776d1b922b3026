// One array in NumPy's .npy format.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace halp {

/// An array of booleans, integers, floats or strings, as its file has it.
struct NpyArray {
  char kind = 'f';  ///< As in a dtype: b, i, u, f, S or U.
  std::size_t item_bytes = 0;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<std::size_t> shape;
  std::size_t start = 0;  ///< Of the elements in `bytes`.
  std::string bytes;      ///< The whole file.

  /// The place among the elements of the one that is `index`th in C order.
  std::size_t place(std::size_t index) const;
  bool is_text() const { return kind == 'S' || kind == 'U'; }
  /// Nothing for an integer that no double equals.
  std::optional<double> number(std::size_t index) const;
  /// A string in UTF-8, or the digits of a number.
  std::string text(std::size_t index) const;
  /// Such as "(100, 3)".
  std::string shape_text() const;

 private:
  std::uint64_t word(std::size_t offset, std::size_t length) const;
};

/// \throws InputError with a clause such as "is cut short", for the caller to say of which array.
NpyArray parse_npy(std::string bytes);

}  // namespace halp
