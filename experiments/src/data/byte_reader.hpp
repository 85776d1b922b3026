// Reading a file that may be gzipped.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

namespace halp {

/// The bytes of a file, decompressed if it starts as gzip does. Faults throw InputError.
class ByteReader {
 public:
  explicit ByteReader(std::filesystem::path path);

  /// The next `count` bytes, or as many as are left. Memory grows with what is really there.
  std::vector<std::uint8_t> read(std::size_t count);
  /// The CRC-32 of the bytes so far.
  std::uint32_t checksum() const { return checksum_; }
  /// Throws an InputError that names the file.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  std::filesystem::path path_;
  std::unique_ptr<gzFile_s, Close> file_;
  std::uint32_t checksum_ = 0;
};

/// One checksum for a sequence of them.
std::uint32_t combine_checksums(std::uint32_t first, std::uint32_t second);

}  // namespace halp
