#include "readers/characters.hpp"

#include <unicode/unistr.h>

#include "readers/limits.hpp"
#include "readers/text_reader.hpp"

namespace halp {

std::u32string read_characters(const std::filesystem::path& path, const std::string& encoding,
                               const std::function<void()>& poll) {
  ByteReader bytes(path, poll);
  bytes.limit_to(most_text_bytes);
  TextReader reader(bytes, encoding, 0);
  std::u32string text;
  while (const auto line = reader.next()) {
    const icu::UnicodeString units = icu::UnicodeString::fromUTF8(normalized(*line));
    for (std::int32_t i = 0; i < units.length(); i = units.moveIndex32(i, 1)) {
      text += static_cast<char32_t>(units.char32At(i));
    }
    text += U'\n';
    bytes.watch_memory(text.size() * sizeof(char32_t));
  }
  return text;
}

std::string to_utf8(char32_t character) {
  std::string text;
  icu::UnicodeString(static_cast<UChar32>(character)).toUTF8String(text);
  return text;
}

}  // namespace halp
