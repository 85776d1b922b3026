// A fuzz target is a name and a function that parses some bytes.
#pragma once

#include <filesystem>
#include <string_view>

namespace halp::fuzz {

/// Registers a target. It may throw InputError; any other exception is a fault.
struct Target {
  Target(std::string_view name, void (*parse)(std::string_view bytes));
};

/// A file in memory with these bytes. Each slot's file lasts until that slot is used again.
std::filesystem::path as_file(std::string_view bytes, int slot = 0);

/// Ends the program, as a sanitizer would, unless the condition holds.
void require(bool condition, const char* what);

}  // namespace halp::fuzz
