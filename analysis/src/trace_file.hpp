// A trace as a file: how to open it in any state.
#pragma once

#include <filesystem>
#include <string_view>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"

namespace halp {

/// Enough of a file to hold the addresses in HDF5's superblock.
inline constexpr std::size_t superblock_bytes = 48;

/// The length that a superblock gives its file. 0 unless it is as halp leaves it in closing a
/// trace.
std::uint64_t closed_length(const std::string& superblock);

/// How an existing file compares with a trace.
hdf5::Likeness likeness_to_trace(const std::filesystem::path& path);

/// The error for a trace that cannot be read.
InputError unreadable_trace(const std::filesystem::path& path, std::string_view cause);

/// Opens a trace to read, whether it is closed, live or was left by a kill. Hold a ForkGuard.
/// \throws InputError if it is no trace, is cut short or is too new; std::runtime_error if damaged.
hdf5::Handle open_trace(const std::filesystem::path& path);

}  // namespace halp
