// Reading any text as a sequence of characters.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace halp {

/// The code points of a file, in Unicode's form NFC and with a line feed at the end of each line.
/// `encoding` is as TextReader takes it. \throws InputError naming the file.
std::u32string read_characters(
    const std::filesystem::path& path, const std::string& encoding,
    const std::function<void()>& poll = [] {});

/// One code point in UTF-8.
std::string to_utf8(char32_t character);

}  // namespace halp
