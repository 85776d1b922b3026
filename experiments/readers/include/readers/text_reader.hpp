// Reading a text file of the user's, line by line.
#pragma once

#include <iconv.h>

#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "readers/byte_reader.hpp"

namespace halp {

/// The lines of a file in UTF-8, without byte order marks and ends. It holds only a piece of the
/// file at a time. Faults throw InputError.
class TextReader {
 public:
  /// An empty `encoding` is UTF-8, or UTF-16 after its byte order mark. The first `skip` lines are
  /// passed over.
  TextReader(ByteReader& bytes, std::string encoding, std::size_t skip);

  /// The next line, which lasts until the next call.
  std::optional<std::string_view> next();
  /// The next few lines, which are left to be read. They last until the next call.
  std::vector<std::string_view> first_lines();
  /// The number of the line that next() gave last, from 1.
  std::size_t line() const { return line_; }
  ByteReader& bytes() { return bytes_; }

  /// Throws an InputError that names the file and the place.
  [[noreturn]] void fail(std::size_t line, std::size_t column, std::string_view cause) const;

 private:
  /// The line that starts at `at`, which moves past it, if all of it has been decoded.
  std::optional<std::string_view> take_line(std::size_t& at) const;
  void decode_more();

  ByteReader& bytes_;
  std::string encoding_;
  std::unique_ptr<std::remove_pointer_t<iconv_t>, int (*)(iconv_t)> decoder_{nullptr, iconv_close};
  std::string undecoded_;  // The start of a character that the last piece cut.
  std::string text_;
  std::size_t at_ = 0;
  std::size_t line_ = 0;
  bool ended_ = false;
};

/// Such as "line 7, column 3".
std::string place_text(std::size_t line, std::size_t column);

/// The bytes of the spaces, tabs and no-break spaces with which the text starts.
std::size_t count_blanks(std::string_view text);

/// Without those at either end.
std::string_view trim(std::string_view text);

/// Takes the next word, and the blanks before it, off a line.
std::string_view take_word(std::string_view& line);

/// In Unicode's form NFC, where an accented letter has one spelling.
std::string normalized(std::string_view text);

/// The start of some text from a file, in quotes and fit to print on one line.
std::string quote(std::string_view text);

/// The first few, quoted and joined with commas.
std::string quote_all(const std::vector<std::string>& texts);

}  // namespace halp
