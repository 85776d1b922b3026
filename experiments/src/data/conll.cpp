#include "halp/experiments/conll.hpp"

#include <fmt/format.h>
#include <libstemmer.h>

#include <algorithm>
#include <map>
#include <memory>
#include <stdexcept>

#include "data/byte_reader.hpp"
#include "halp/emu/choice.hpp"

namespace halp {
namespace {

// The Penn Treebank tags under each universal one, as in en-ptb.map of Petrov, Das and McDonald,
// "A Universal Part-of-Speech Tagset".
constexpr std::array<std::string_view, universal_tags.size()> penn_tags{
    "! # $ '' ( ) , -LRB- -RRB- . : ? ``",                 // .
    "JJ JJR JJRJR JJS JJ|RB JJ|VBG",                       // ADJ
    "IN IN|RP",                                            // ADP
    "RB RBR RBS RB|RP RB|VBG WRB",                         // ADV
    "CC",                                                  // CONJ
    "DT EX PDT WDT",                                       // DET
    "NN NNP NNPS NNS NN|NNS NN|SYM NN|VBG NP",             // NOUN
    "CD",                                                  // NUM
    "PRP PRP$ PRP|VBP WP WP$",                             // PRON
    "POS PRT RP TO",                                       // PRT
    "MD VB VBD VBD|VBN VBG VBG|NN VBN VBP VBP|TO VBZ VP",  // VERB
    "CD|RB FW LS RN SYM UH WH",                            // X
};

/// The words of a line, between any spaces, tabs and no-break spaces.
std::vector<std::string_view> split(std::string_view line) {
  std::vector<std::string_view> words;
  std::size_t start = 0;
  for (std::size_t i = 0; i <= line.size(); ++i) {
    const bool no_break = line.substr(i).starts_with("\u00a0");
    if (i < line.size() && line[i] != ' ' && line[i] != '\t' && !no_break) continue;
    if (i > start) words.push_back(line.substr(start, i - start));
    if (no_break) ++i;
    start = i + 1;
  }
  return words;
}

/// Takes a line and its end (LF, CR LF, CR, or the CR CR LF of a double conversion) off `text`.
std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
  text.remove_prefix(line.size());
  for (const std::string_view end : {"\r\r\n", "\r\n", "\r", "\n"}) {
    if (!text.starts_with(end)) continue;
    text.remove_prefix(end.size());
    break;
  }
  return line;
}

/// O, or such as B-NP. It is not used, but shows that the columns are in the right order.
bool is_chunk_tag(std::string_view word) {
  return word == "O" || word == "o" || (word.size() > 2 && word[1] == '-');
}

/// The start of some text from a file, fit to print.
std::string excerpt(std::string_view text) {
  constexpr std::size_t shown = 60;
  std::string result(text.substr(0, shown));
  std::replace(result.begin(), result.end(), '\t', ' ');
  std::replace_if(
      result.begin(), result.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > shown ? result + "..." : result;
}

class PorterStemmer {
 public:
  PorterStemmer() {
    if (!stemmer_) throw std::runtime_error("libstemmer has no Porter stemmer");
  }

  /// As NLTK does, this lowers the case and leaves the shortest words whole: "as" is not "a".
  std::string stem(std::string_view word) {
    std::string lower = lower_case(word);
    if (lower.size() <= 2) return lower;
    const sb_symbol* stem =
        sb_stemmer_stem(stemmer_.get(), reinterpret_cast<const sb_symbol*>(lower.data()),
                        static_cast<int>(lower.size()));
    if (stem == nullptr) throw std::bad_alloc();
    return {stem, stem + sb_stemmer_length(stemmer_.get())};
  }

 private:
  std::unique_ptr<sb_stemmer, decltype(&sb_stemmer_delete)> stemmer_{
      sb_stemmer_new("porter", "UTF_8"), sb_stemmer_delete};
};

std::string read_text(ByteReader& reader) {
  constexpr std::size_t most_bytes = std::size_t{1} << 28;  // 90 times CoNLL-2000's training set.
  const auto bytes = reader.read(most_bytes + 1);
  if (bytes.size() > most_bytes) {
    reader.fail(fmt::format("is above the limit of {} bytes of text", most_bytes));
  }
  std::string text(bytes.begin(), bytes.end());
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    reader.fail("is in UTF-16: save it as UTF-8");
  }
  return text;
}

}  // namespace

std::optional<std::size_t> universal_tag(std::string_view penn_tag) {
  static const auto places = [] {
    std::map<std::string, std::size_t> result;
    for (std::size_t place = 0; place < penn_tags.size(); ++place) {
      for (const std::string_view tag : split(penn_tags.at(place))) result[lower_case(tag)] = place;
    }
    return result;
  }();
  const auto found = places.find(lower_case(penn_tag));
  return found == places.end() ? std::nullopt : std::optional(found->second);
}

TaggedText read_conll(const std::filesystem::path& path) {
  constexpr std::string_view byte_order_mark = "\ufeff";
  ByteReader reader(path);
  const std::string text = read_text(reader);
  TaggedText result{.checksum = reader.checksum()};
  PorterStemmer stemmer;
  std::size_t columns = 0;  // The same on every line, which shows up a file that is cut in one.
  bool in_sentence = false;
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = take_line(rest);
    // On any line, as files may have been joined.
    while (line.starts_with(byte_order_mark)) line.remove_prefix(byte_order_mark.size());
    const auto fail = [&](std::string_view cause) {
      reader.fail(fmt::format("{} on line {}: '{}'", cause, number, excerpt(line)));
    };
    if (line.find('\0') != std::string_view::npos) fail("is not UTF-8 text: it has a zero byte");
    const auto words = split(line);
    if (words.empty()) {
      in_sentence = false;
      continue;
    }
    if (columns == 0 && words.size() != 2 && words.size() != 3) {
      fail("should have a word, its tag and perhaps a chunk tag, with blanks between them,");
    }
    if (columns == 0) columns = words.size();
    if (words.size() != columns) {
      fail(fmt::format("has {} columns at first, but {}", columns, words.size()));
    }
    const auto tag = universal_tag(words[1]);
    if (!tag) fail(fmt::format("has '{}', which is no Penn Treebank tag,", excerpt(words[1])));
    if (columns == 3 && !is_chunk_tag(words[2])) {
      fail("should have a chunk tag, such as B-NP or O, in the last column");
    }
    if (!in_sentence) result.sentences.emplace_back();
    in_sentence = true;
    result.sentences.back().push_back({stemmer.stem(words[0]), *tag});
  }
  if (result.sentences.empty()) reader.fail("has no sentences");
  return result;
}

}  // namespace halp
