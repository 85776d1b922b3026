#include "readers/text_reader.hpp"

#include <fmt/format.h>
#include <unicode/normalizer2.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "halp/analysis/printable.hpp"
#include "halp/emu/error.hpp"
#include "readers/limits.hpp"

namespace halp {
namespace {

constexpr std::string_view no_break = "\u00a0";

}  // namespace

TextReader::TextReader(ByteReader& bytes, std::string encoding, std::size_t skip)
    : bytes_(bytes), encoding_(std::move(encoding)) {
  if (encoding_.empty()) {
    const std::string start = bytes.peek(2);
    encoding_ = start == "\xff\xfe" || start == "\xfe\xff" ? "UTF-16" : "UTF-8";
  }
  iconv_t decoder = iconv_open("UTF-8", encoding_.c_str());
  // After a slash come iconv's own options, such as to drop what it cannot decode.
  if (reinterpret_cast<std::intptr_t>(decoder) != -1) decoder_.reset(decoder);
  if (!decoder_ || encoding_.find('/') != std::string::npos) {
    throw InputError(fmt::format("unknown --encoding {}: `iconv -l` lists them", quote(encoding_)));
  }
  while (line_ < skip && next()) continue;
}

std::optional<std::string_view> TextReader::next() {
  std::optional<std::string_view> line = take_line(at_);
  for (; !line && !ended_; line = take_line(at_)) decode_more();
  if (line && ++line_ > most_rows) {
    bytes_.fail(fmt::format("is above the limit of {} lines", most_rows));
  }
  return line;
}

std::vector<std::string_view> TextReader::first_lines() {
  for (;; decode_more()) {
    std::vector<std::string_view> lines;
    for (std::size_t at = at_; const auto line = take_line(at);) {
      lines.push_back(*line);
      // Long lines tell as much in fewer.
      if (lines.size() >= (at - at_ < 1U << 20 ? 200 : 8)) return lines;
    }
    if (ended_) return lines;
  }
}

std::optional<std::string_view> TextReader::take_line(std::size_t& at) const {
  const std::string_view rest = std::string_view(text_).substr(at);
  const auto length = static_cast<std::size_t>(
      std::find_if(rest.begin(), rest.end(), [](char c) { return c == '\n' || c == '\r'; }) -
      rest.begin());
  if (length > most_line_bytes) {
    bytes_.fail(fmt::format("has a line above the limit of {} bytes", most_line_bytes));
  }
  // A line ends in LF, CR LF, CR, or the CR CR LF of a double conversion.
  const std::string_view end = rest.substr(length, 3);
  if (ended_ ? rest.empty() : end.size() < 3) return std::nullopt;
  at += length + (end == "\r\r\n" ? 3 : end.starts_with("\r\n") ? 2 : end.empty() ? 0 : 1);
  std::string_view line = rest.substr(0, length);
  while (line.starts_with("\ufeff")) line.remove_prefix(3);       // Files may have been joined.
  if (ended_ && at == text_.size() && line == "\x1a") return "";  // DOS's end of file.
  return line;
}

void TextReader::decode_more() {
  text_.erase(0, std::exchange(at_, 0));
  // As much again as is held, so that a long line is searched only a few times.
  const auto piece = bytes_.read(std::clamp<std::size_t>(text_.size(), 1U << 16, 1U << 23));
  ended_ = piece.empty();
  undecoded_.append(reinterpret_cast<const char*>(piece.data()), piece.size());

  const std::size_t held = text_.size();
  std::size_t left = undecoded_.size();
  std::size_t room = 4 * left;
  text_.resize(held + room);
  char* from = undecoded_.data();
  char* to = text_.data() + held;
  const bool invalid = iconv(decoder_.get(), &from, &left, &to, &room) == std::size_t(-1) &&
                       (errno != EINVAL || ended_);
  undecoded_.erase(0, undecoded_.size() - left);
  text_.resize(text_.size() - room);
  const std::size_t zero = text_.find('\0', held);
  if (!invalid && zero == std::string::npos) return;

  // A stand-in for the fault ends the text, so that the lines up to it can be counted.
  text_.resize(std::min(zero, text_.size()));
  text_ += '?';
  ended_ = true;
  std::string_view last;
  for (; const auto line = take_line(at_); ++line_) last = *line;
  bytes_.fail(fmt::format(
      "at line {}, byte {}: this is not text in {}. Save it as UTF-8, or name its encoding, as in "
      "--encoding {}",
      line_, last.size(), encoding_, zero == std::string::npos ? "windows-1252" : "utf-16le"));
}

void TextReader::fail(std::size_t line, std::size_t column, std::string_view cause) const {
  bytes_.fail(fmt::format("at {}: {}", place_text(line, column), cause));
}

std::string place_text(std::size_t line, std::size_t column) {
  return fmt::format("line {}, column {}", line, column);
}

std::size_t count_blanks(std::string_view text) {
  std::string_view rest = text;
  while (rest.starts_with(' ') || rest.starts_with('\t') || rest.starts_with(no_break)) {
    rest.remove_prefix(rest.starts_with(no_break) ? no_break.size() : 1);
  }
  return text.size() - rest.size();
}

std::string_view trim(std::string_view text) {
  text.remove_prefix(count_blanks(text));
  while (text.ends_with(' ') || text.ends_with('\t') || text.ends_with(no_break)) {
    text.remove_suffix(text.ends_with(no_break) ? no_break.size() : 1);
  }
  return text;
}

std::string_view take_word(std::string_view& line) {
  line.remove_prefix(count_blanks(line));
  // Printable ASCII, which most words are made of, is never blank.
  const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
  std::size_t end = 0;
  while (end < line.size() && (is_plain(line[end]) || count_blanks(line.substr(end)) == 0)) ++end;
  const std::string_view word = line.substr(0, end);
  line.remove_prefix(word.size());
  return word;
}

std::string normalized(std::string_view text) {
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* nfc = icu::Normalizer2::getNFCInstance(status);
  if (nfc != nullptr) nfc->normalizeUTF8(0, text, sink, nullptr, status);
  if (U_FAILURE(status) != 0) throw std::runtime_error(u_errorName(status));
  return result;
}

std::string quote(std::string_view text) {
  std::size_t shown = std::min<std::size_t>(text.size(), 60);
  while (shown > 0 && shown < text.size() && (text[shown] & 0xc0) == 0x80) --shown;
  std::string result = printable(text.substr(0, shown));
  std::replace_if(
      result.begin(), result.end(), [](char c) { return c == '\n' || c == '\t'; }, ' ');
  return "'" + result + (shown < text.size() ? "...'" : "'");
}

std::string quote_all(const std::vector<std::string>& texts) {
  constexpr std::size_t shown = 12;
  std::string result;
  for (std::size_t i = 0; i < std::min(texts.size(), shown); ++i) {
    result += (i == 0 ? "" : ", ") + quote(texts[i]);
  }
  return texts.size() > shown ? fmt::format("{} and {} more", result, texts.size() - shown)
                              : result;
}

}  // namespace halp
