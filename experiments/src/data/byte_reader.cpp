#include "data/byte_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "halp/emu/error.hpp"
#include "halp/experiments/available_memory.hpp"

namespace halp {
namespace {

/// Less than this is not worth asking the system about.
constexpr std::size_t memory_step = std::size_t{1} << 24;

/// What a gzip file's last four bytes say it holds, modulo 2^32; or 0, if that cannot be so.
std::size_t claimed_size(const std::filesystem::path& path, std::size_t packed) {
  constexpr std::size_t best_ratio = 1032;  // Of deflate.
  std::array<char, 4> bytes{};
  std::ifstream(path, std::ios::binary).seekg(-4, std::ios::end).read(bytes.data(), bytes.size());
  std::size_t size = 0;
  for (std::size_t i = bytes.size(); i-- > 0;)
    size = size << 8 | static_cast<std::uint8_t>(bytes[i]);
  return size <= best_ratio * packed ? size : 0;
}

}  // namespace

ByteReader::ByteReader(std::filesystem::path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb")) {
  if (!file_) fail(fmt::format("cannot be opened: {}", std::strerror(errno)));
  gzbuffer(file_.get(), 1U << 17);
}

std::vector<std::uint8_t> ByteReader::read(std::size_t count) {
  constexpr std::size_t piece = std::size_t{1} << 22;
  const auto taken = static_cast<std::ptrdiff_t>(std::min(count, peeked_.size()));
  std::vector<std::uint8_t> bytes(peeked_.begin(), peeked_.begin() + taken);
  peeked_.erase(peeked_.begin(), peeked_.begin() + taken);
  while (bytes.size() < count) {
    const std::size_t start = bytes.size();
    const auto wanted = static_cast<unsigned>(std::min(piece, count - start));
    if (start + wanted > bytes.capacity()) require_memory(2 * start);
    bytes.resize(start + wanted);
    const int got = gzread(file_.get(), bytes.data() + start, wanted);
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail(fmt::format("cannot be read: {}", std::strerror(errno)));
    if (status == Z_BUF_ERROR) fail("is cut short: its gzip stream ends early");
    if (got < 0) fail("is damaged: its gzip stream does not decompress to what was stored");
    bytes.resize(start + static_cast<std::size_t>(got));
    count_ += static_cast<std::size_t>(got);
    if (count_ > limit_) fail(fmt::format("is above the limit of {} bytes, decompressed", limit_));
    if (got > 0) {
      checksum_ = static_cast<std::uint32_t>(
          crc32(checksum_, bytes.data() + start, static_cast<unsigned>(got)));
    }
    if (static_cast<unsigned>(got) < wanted) break;
  }
  return bytes;
}

std::string ByteReader::peek(std::size_t count) {
  const std::vector<std::uint8_t> bytes = read(count);
  peeked_.insert(peeked_.begin(), bytes.begin(), bytes.end());
  return {bytes.begin(), bytes.end()};
}

void ByteReader::limit_to(std::size_t bytes) {
  limit_ = bytes;
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path_, error);
  if (error) return;  // A pipe has none.
  if (size > limit_) fail(fmt::format("has {} bytes, above the limit of {}", size, limit_));
  if (gzdirect(file_.get()) != 0) return;
  if (const std::size_t claimed = claimed_size(path_, size); claimed > limit_) {
    fail(fmt::format("is cut short, or has {} bytes when decompressed, above the limit of {}",
                     claimed, limit_));
  }
}

void ByteReader::require_memory(std::size_t bytes) const {
  if (bytes >= memory_step) require_free_memory(path_, bytes);
}

void ByteReader::watch_memory(std::size_t bytes) {
  if (bytes < watched_ + memory_step) return;
  watched_ = bytes;
  require_memory(2 * memory_step + bytes / 2);  // A vector may double.
}

void ByteReader::fail(std::string_view cause) const { refuse_file(path_, cause); }

void refuse_file(const std::filesystem::path& path, std::string_view cause) {
  throw InputError(fmt::format("data file '{}' {}", path.string(), cause));
}

void require_free_memory(const std::filesystem::path& path, std::size_t bytes) {
  const std::size_t free = available_memory();
  if (bytes <= free) return;
  refuse_file(path,
              fmt::format("is too large for the memory: it needs {} MiB more, and {} are free",
                          bytes >> 20, free >> 20));
}

std::uint32_t combine_checksums(std::uint32_t first, std::uint32_t second) {
  std::array<std::uint8_t, 4> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<std::uint8_t>(second >> 8 * i);
  return static_cast<std::uint32_t>(crc32(first, bytes.data(), bytes.size()));
}

}  // namespace halp
