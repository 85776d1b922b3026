// A count with its noun.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace halp::cli {

/// Such as "1 run" or "2 runs".
inline std::string counted(std::size_t count, std::string_view noun) {
  return std::to_string(count) + ' ' + std::string(noun) + (count == 1 ? "" : "s");
}

}  // namespace halp::cli
