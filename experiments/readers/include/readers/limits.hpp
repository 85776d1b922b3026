// The largest data files that are read. docs/own-data.md and docs/data.md state the same limits.
#pragma once

#include <cstddef>

namespace halp {

constexpr std::size_t most_file_bytes = std::size_t{1} << 31;  // Before and after decompression.
constexpr std::size_t most_text_bytes = std::size_t{1} << 28;  // The same, for a language model.
constexpr std::size_t most_line_bytes = std::size_t{1} << 25;
constexpr std::size_t most_rows = std::size_t{1} << 26;  // Lines of text, or examples.
constexpr std::size_t most_features = std::size_t{1} << 20;
constexpr std::size_t most_numbers = std::size_t{1} << 29;  // Examples by features, zeros included.
constexpr std::size_t most_classes = 100000;

}  // namespace halp
