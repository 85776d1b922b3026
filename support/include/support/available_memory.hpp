// How much more memory this process can take.
#pragma once

#include <cstddef>
#include <filesystem>

namespace halp {

/// In bytes, the least of: the system's available memory, the room under each of the process's
/// control groups' limits, and that under its limits on address space and data. Swap does not
/// count. `root` is where to look for `proc` and `sys`.
std::size_t available_memory(const std::filesystem::path& root = "/");

}  // namespace halp
