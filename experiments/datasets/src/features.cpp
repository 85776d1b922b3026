// Which of the user's columns are features.
#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "halp/emu/error.hpp"
#include "loaders.hpp"

namespace halp {
namespace {

/// Such as "index", "patient_id" and "PassengerId", but not "acid" or "ACID".
bool names_an_identifier(const std::string& name) {
  return std::ranges::any_of(
      std::array{"[Ii]ndex", "INDEX", "Unnamed: 0", "[Ii][Dd]", "[Ii][Dd][ _.-]*",
                 "*[ _.-][Ii][Dd]", "*[a-z]I[Dd]"},
      [&name](const char* pattern) { return fnmatch(pattern, name.c_str(), 0) == 0; });
}

/// The first of the `suspects` whose n values are distinct whole numbers with few gaps, in any
/// order.
std::optional<std::size_t> find_counter(const DataOptions& options, std::size_t width,
                                        std::vector<std::size_t> suspects, const Examples& train,
                                        const Examples& test) {
  const std::size_t n = train.count + test.count;
  if (n < 10 || suspects.empty()) return std::nullopt;  // A few numbers may be so by chance.
  // Rows may have been filtered out. Of 30 draws from 60 numbers, one set in 6,000 has no repeat.
  const std::size_t range = n < 30 ? n : 2 * n;
  std::vector<double> row(width);
  std::vector<double> least(width, HUGE_VAL);
  std::vector<double> most(width, -HUGE_VAL);
  // A counter differs in the first two rows, as few columns of a sparse matrix do.
  std::vector<double> first(width);
  train.read(0, first);
  train.count > 1 ? train.read(1, row) : test.read(0, row);
  std::erase_if(suspects, [&](std::size_t j) { return first[j] == row[j]; });
  // For each column, the remainders of its division by `range`.
  std::vector<std::vector<bool>> seen(width);
  for (const std::size_t j : suspects) seen[j].resize(range);
  const auto size = static_cast<double>(range);
  for (std::size_t i = 0; i < n && !suspects.empty(); ++i) {
    options.poll();
    i < train.count ? train.read(i, row) : test.read(i - train.count, row);
    std::erase_if(suspects, [&](std::size_t j) {
      least[j] = std::min(least[j], row[j]);
      most[j] = std::max(most[j], row[j]);
      if (std::fmod(row[j], 1) != 0 || most[j] - least[j] >= size) return true;
      const std::size_t place = static_cast<std::size_t>(std::fmod(row[j], size) + size) % range;
      seen[j][place].flip();
      return !seen[j][place];
    });
  }
  return suspects.empty() ? std::nullopt : std::optional(suspects[0]);
}

void keep_only(const std::vector<std::size_t>& features, std::size_t width, Examples& examples) {
  examples.read = [features, row = std::vector<double>(width), read = std::move(examples.read)](
                      std::size_t index, std::span<double> input) mutable {
    const double target = read(index, row);
    std::ranges::transform(features, input.begin(), [&row](std::size_t c) { return row[c]; });
    return target;
  };
}

}  // namespace

Shape choose_features(const DataOptions& options, const Shape& example, Columns columns,
                      std::vector<std::size_t> features, Examples& train, Examples& test,
                      std::vector<std::string>& notes, Preparation& preparation) {
  const std::string& list = options.file.ignore_columns;
  const bool has_columns = example.rank() == 1 && !options.ids;
  if (options.edition == 1 || (!has_columns && list.empty())) return example;
  if (!has_columns) throw InputError("--ignore-columns does not apply to images or sequences");
  if (features.empty()) {
    columns.count = example.size();
    const std::vector<bool> ignored = columns.select(list, "--ignore-columns");
    for (std::size_t c = 0; c < columns.count; ++c) {
      if (!ignored[c]) features.push_back(c);
    }
    if (features.empty()) throw InputError("--ignore-columns leaves no column");
    if (!list.empty()) {
      for (Examples* part : {&train, &test}) keep_only(features, columns.count, *part);
      preparation = {example, features};
      notes.push_back("columns not used: " + list);
    }
  }
  const auto refuse = [&](std::size_t feature, std::string_view cause) {
    throw InputError(
        fmt::format("in {0}, {1} {2}, so it may give the label away. Add --ignore-columns {3} to "
                    "drop it, or --keep-columns {3} if it is a feature",
                    columns.owner, columns.text(features[feature]), cause, features[feature] + 1));
  };
  const std::vector<bool> kept = columns.select(options.file.keep_columns, "--keep-columns");
  std::vector<std::size_t> suspects;
  for (std::size_t j = 0; j < features.size(); ++j) {
    if (kept[features[j]]) continue;
    if (!columns.names.empty() && names_an_identifier(columns.names[features[j]]))
      refuse(j, "is named as an identifier");
    if (features.size() > 1) suspects.push_back(j);  // A lone x = 1, 2, 3 ... is meant.
  }
  // The count may have been made before the test examples were taken out, or after.
  auto counter = find_counter(options, features.size(), suspects, train, {});
  if (!counter) counter = find_counter(options, features.size(), suspects, train, test);
  if (counter) refuse(*counter, "counts the rows");
  return {features.size()};
}

}  // namespace halp
