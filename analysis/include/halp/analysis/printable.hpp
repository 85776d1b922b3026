/// \file
/// Keeps text from a file from steering the terminal.
#pragma once

#include <string>
#include <string_view>

namespace halp {

/// The text, with `?` for each control character but a tab or a new line: ASCII's, and UTF-8's
/// U+0080 to U+009F.
inline std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= 0x80 && byte < 0xa0 && result.ends_with('\xc2')) {
      result.back() = '?';
    } else {
      result += (byte < ' ' && c != '\n' && c != '\t') || byte == 0x7f ? '?' : c;
    }
  }
  return result;
}

}  // namespace halp
