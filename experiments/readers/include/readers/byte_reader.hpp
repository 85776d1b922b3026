// Reading a file that may be compressed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>

#include "readers/unpacker.hpp"

namespace halp {

/// The bytes of a file, decompressed if need be. Faults throw InputError.
class ByteReader {
 public:
  /// `poll` is called at each read, and may throw.
  explicit ByteReader(
      std::filesystem::path path, std::function<void()> poll = [] {});

  /// The next `count` bytes, or as many as are left. Memory grows with what is really there.
  std::vector<std::uint8_t> read(std::size_t count);
  /// The same, but they are left to be read.
  std::string peek(std::size_t count);
  /// Refuses a file of more bytes, before or after decompression: at once if its size or its gzip
  /// trailer tells, and otherwise when they have been read.
  void limit_to(std::size_t bytes);
  /// Refuses the file unless so many more bytes of memory are free.
  void require_memory(std::size_t bytes) const;
  /// For a caller whose memory, now about `bytes`, grows with the file. It refuses the file before
  /// the system would end the process, and is cheap enough to call for each line.
  void watch_memory(std::size_t bytes);

  /// The CRC-32 of the bytes so far.
  std::uint32_t checksum() const { return checksum_; }
  bool compressed() const { return archive_filter_count(unpacker_->get()) > 1; }
  const std::filesystem::path& path() const { return path_; }
  /// Throws an InputError that names the file.
  [[noreturn]] void fail(std::string_view cause) const;

 private:
  std::vector<std::uint8_t> read_packed();
  void require_whole();

  std::filesystem::path path_;
  std::function<void()> poll_;
  std::ifstream file_;
  std::string tail_;      // The last bytes of the file so far, as stored.
  std::string trailers_;  // Those of gzip's members so far, 8 bytes each.
  std::size_t packed_ = 0;
  std::optional<Unpacker> unpacker_;
  bool ended_ = false;
  std::vector<std::uint8_t> peeked_;
  std::uint32_t checksum_ = 0;
  std::size_t count_ = 0;
  std::size_t limit_ = SIZE_MAX;
  std::size_t watched_ = 0;
};

/// Throws an InputError that names a data file.
[[noreturn]] void refuse_file(const std::filesystem::path& path, std::string_view cause);

/// Refuses a data file unless so many more bytes of memory are free.
void require_free_memory(const std::filesystem::path& path, std::size_t bytes);

/// One checksum for a sequence of them.
std::uint32_t combine_checksums(std::uint32_t first, std::uint32_t second);

}  // namespace halp
