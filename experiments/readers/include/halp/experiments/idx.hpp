/// \file
/// The IDX file format of MNIST and its kin.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <vector>

namespace halp {

/// An array of bytes.
struct IdxArray {
  std::vector<std::size_t> dimensions;  ///< The last varies fastest.
  std::vector<std::uint8_t> bytes;      ///< The elements.
  std::uint32_t checksum = 0;           ///< The CRC-32 of the file, decompressed.
};

/// Reads an IDX file of unsigned bytes, compressed or not, whatever its name says.
/// `poll` is called often, and may throw to abandon the file.
/// \throws InputError naming the file, if it is missing, cut short, too long or of another kind.
IdxArray read_idx(
    const std::filesystem::path& path, const std::function<void()>& poll = [] {});

}  // namespace halp
