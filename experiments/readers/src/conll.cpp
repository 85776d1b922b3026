#include "halp/experiments/conll.hpp"

#include <fmt/format.h>
#include <libstemmer.h>

#include <algorithm>
#include <map>
#include <memory>
#include <stdexcept>

#include "halp/emu/choice.hpp"
#include "readers/text_reader.hpp"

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
  for (std::string_view word; !(word = take_word(line)).empty();) words.push_back(word);
  return words;
}

/// O, or such as B-NP. It is not used, but shows that the columns are in the right order.
bool is_chunk_tag(std::string_view word) {
  return word == "O" || word == "o" || (word.size() > 2 && word[1] == '-');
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

TaggedText read_conll(const std::filesystem::path& path, const std::function<void()>& poll) {
  ByteReader reader(path, poll);
  reader.limit_to(std::size_t{1} << 28);  // 90 times CoNLL-2000's training set.
  TextReader text(reader, "", 0);
  TaggedText result;
  PorterStemmer stemmer;
  std::size_t columns = 0;  // The same on every line, which shows up a file that is cut in one.
  bool in_sentence = false;
  while (const auto line = text.next()) {
    const auto fail = [&](std::string_view cause) {
      reader.fail(fmt::format("{} on line {}: {}", cause, text.line(), quote(*line)));
    };
    const auto words = split(*line);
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
    if (!tag) fail(fmt::format("has {}, which is no Penn Treebank tag,", quote(words[1])));
    if (columns == 3 && !is_chunk_tag(words[2])) {
      fail("should have a chunk tag, such as B-NP or O, in the last column");
    }
    if (!in_sentence) result.sentences.emplace_back();
    in_sentence = true;
    result.sentences.back().push_back({stemmer.stem(words[0]), *tag});
  }
  if (result.sentences.empty()) reader.fail("has no sentences");
  result.checksum = reader.checksum();
  return result;
}

}  // namespace halp
