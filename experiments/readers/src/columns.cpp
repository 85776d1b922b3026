#include "readers/columns.hpp"

#include <fmt/format.h>

#include <charconv>

#include "csv_records.hpp"
#include "halp/emu/error.hpp"
#include "readers/text_reader.hpp"

namespace halp {

std::string Columns::text(std::size_t column) const {
  const bool named = !names.empty() && !names[column].empty();
  return fmt::format("column {}{}", column + 1, named ? " (" + quote(names[column]) + ")" : "");
}

void Columns::refuse_both(std::size_t one, std::size_t other) const {
  throw InputError(fmt::format(
      "in {}, either {} or {} may be meant. Give --label-column or --ignore-columns the number",
      owner, text(one), text(other)));
}

std::optional<std::size_t> Columns::numbered(std::string_view word) const {
  const auto width = static_cast<std::ptrdiff_t>(count);
  std::ptrdiff_t number = word == "first" ? 1 : word == "last" ? -1 : 0;
  const auto result = std::from_chars(word.data(), word.data() + word.size(), number);
  const bool slip = result.ec == std::errc() && result.ptr != word.data() + word.size();
  if (slip || number == 0 || number > width || number < -width) return std::nullopt;
  return static_cast<std::size_t>(number > 0 ? number - 1 : width + number);
}

std::optional<std::size_t> Columns::find(std::string_view word) const {
  const std::string lower = lower_case(word);
  const auto place = numbered(lower);
  if (place && word.starts_with('-')) return place;
  auto column = only([&](std::size_t c) { return names[c] == word; });
  if (!column) column = only([&](std::size_t c) { return lower_case(names[c]) == lower; });
  if (column && place && column != place && is_value(word)) {
    throw InputError(
        fmt::format("in {}, {} names one column, but is the number of another. Count from the end: "
                    "the named one is -{}, and the other -{}",
                    owner, quote(word), count - *column, count - *place));
  }
  return column ? column : place;
}

std::size_t Columns::require(std::string_view word, std::string_view flag) const {
  if (const auto column = find(normalized(word))) return *column;
  throw InputError(fmt::format(
      "{} has no column {} for {}. Its columns count from 1 to {}, and {}", owner, quote(word),
      flag, count,
      names.empty() ? "have no names. For a table, see --header" : "are " + quote_all(names)));
}

std::vector<bool> Columns::select(std::string_view list, std::string_view flag) const {
  std::vector<bool> marks(count);
  for (const std::string& word : split_names(list)) {
    const std::size_t dash = word.find('-', 1);
    auto first = numbered(word.substr(0, dash));
    auto last = dash == std::string::npos ? std::nullopt : numbered(word.substr(dash + 1));
    if (find(word) || !first || !last || *first > *last) first = last = require(word, flag);
    for (std::size_t c = *first; c <= *last; ++c) marks[c] = true;
  }
  return marks;
}

std::vector<std::string> split_names(std::string_view list) {
  std::vector<std::string> words;
  for (std::size_t start = 0, end = 0; start < list.size(); start = end + 1) {
    end = std::min(list.find(',', start), list.size());
    words.push_back(normalized(trim(list.substr(start, end - start))));
  }
  return words;
}

}  // namespace halp
