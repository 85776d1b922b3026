// The checksum of a finished trace.
//
// HDF5's checksums cover a file's structure but not its numbers and texts, and its checksum filter
// would rewrite a chunk at each append, which a kill could tear. So a closed trace gets 16 more
// bytes, past the end that HDF5 knows of: a tag, and the CRC-32 of all that comes before them.
// HDF5's readers ignore them, and its writers cut them off, so a trace that a user has edited is
// not taken for a damaged one.
#pragma once

#include <filesystem>

#include "support/descriptor.hpp"

namespace halp {

/// Appends the seal to a trace that HDF5 has closed, and syncs the file.
void seal_trace(const Descriptor& file);

/// Checks the seal, if the file has one. \throws std::runtime_error if it does not match.
void verify_seal(const std::filesystem::path& path);

}  // namespace halp
