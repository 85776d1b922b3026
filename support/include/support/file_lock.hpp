// Locks on files. Each ends when its descriptor is closed, so also when its process is killed.
// A file system that has no locks, as some on clusters, grants every one.
#pragma once

#include <filesystem>
#include <optional>

#include "support/descriptor.hpp"

namespace halp {

/// Locks a file, which it makes if need be, until every process has closed the descriptor. Without
/// `wait` it returns nothing if another has the lock. \throws std::system_error naming the file.
std::optional<Descriptor> lock_file(const std::filesystem::path& path, bool wait);

// A file that others read while it is written cannot take that lock, as HDF5's readers use flock
// too. Its writer marks it instead, with a shared record lock, which keeps out no reader.

/// Marks a file as being written. It waits for any claim to end.
void mark_as_being_written(const Descriptor& file);
/// Whether a file is marked or claimed.
bool is_being_written(const std::filesystem::path& path);

enum class Claim : std::uint8_t { granted, taken, no_locks };
/// Claims a file that is open for writing, in order to remove or replace it. It is `taken` if
/// another has marked or claimed it.
Claim claim(const Descriptor& file);

}  // namespace halp
