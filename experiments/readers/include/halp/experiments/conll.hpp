/// \file
/// Tagged text in the column format of CoNLL-2000.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace halp {

/// The universal part-of-speech tags of Petrov, Das and McDonald. A class is a place in this list.
inline constexpr std::array<std::string_view, 12> universal_tags{
    ".", "ADJ", "ADP", "ADV", "CONJ", "DET", "NOUN", "NUM", "PRON", "PRT", "VERB", "X"};

/// The place in `universal_tags` of a Penn Treebank tag in any letter case, if there is such a tag.
std::optional<std::size_t> universal_tag(std::string_view penn_tag);

/// A word or a punctuation mark.
struct Token {
  std::string stem;     ///< Its Porter stem, in lower case.
  std::size_t tag = 0;  ///< Its place in `universal_tags`.

  /// Tokens are equal when their stems and tags are.
  bool operator==(const Token&) const = default;
};

/// The tokens of a sentence, at least one.
using Sentence = std::vector<Token>;

/// What a file of tagged text holds.
struct TaggedText {
  std::vector<Sentence> sentences;  ///< In the file's order, at least one.
  std::uint32_t checksum = 0;       ///< The CRC-32 of the file, decompressed.
};

/// Reads lines of a word, its Penn Treebank tag and perhaps a chunk tag, with blank lines between
/// sentences. The file may be compressed, whatever its name says, and have any line ends.
/// `poll` is called often, and may throw to abandon the file.
/// \throws InputError naming the file, and the line if one is at fault.
TaggedText read_conll(
    const std::filesystem::path& path, const std::function<void()>& poll = [] {});

}  // namespace halp
