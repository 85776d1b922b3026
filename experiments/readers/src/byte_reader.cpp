#include "readers/byte_reader.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "halp/emu/error.hpp"
#include "support/available_memory.hpp"
#include "support/checksum.hpp"

namespace halp {
namespace {

/// Less than this is not worth asking the system about.
constexpr std::size_t memory_step = std::size_t{1} << 24;

std::uint32_t little_endian(std::string_view bytes) {
  std::uint32_t word = 0;
  for (std::size_t i = 4; i-- > 0;) word = word << 8 | static_cast<std::uint8_t>(bytes.at(i));
  return word;
}

/// For a compression that it was built without, libarchive warns and would start a program.
int enable_built_in_filters(archive* reader) {
  for (const auto enable :
       {archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
        archive_read_support_filter_xz, archive_read_support_filter_zstd,
        archive_read_support_filter_lz4, archive_read_support_filter_lzip,
        archive_read_support_filter_lzma, archive_read_support_filter_compress}) {
    const std::unique_ptr<archive, int (*)(archive*)> trial(archive_read_new(), archive_read_free);
    if (trial && enable(trial.get()) == ARCHIVE_OK) enable(reader);
  }
  archive_read_support_format_empty(reader);
  return archive_read_support_format_raw(reader);
}

/// Whether a sequence of gzip trailers, each a CRC-32 and a size modulo 2^32, fits some content.
bool trailers_fit(std::string_view trailers, std::uint32_t checksum, std::size_t bytes) {
  uLong crc = 0;
  std::uint32_t total = 0;
  for (; !trailers.empty(); trailers.remove_prefix(8)) {
    const std::uint32_t size = little_endian(trailers.substr(4));
    if (size > bytes) continue;  // Compressed data that looked like the start of a member.
    crc = crc32_combine(crc, little_endian(trailers), size);
    total += size;
  }
  return crc == checksum && total == static_cast<std::uint32_t>(bytes);
}

}  // namespace

ByteReader::ByteReader(std::filesystem::path path, std::function<void()> poll)
    : path_(std::move(path)), poll_(std::move(poll)), file_(path_, std::ios::binary) {
  if (!file_) fail(fmt::format("cannot be opened: {}", std::strerror(errno)));
  unpacker_.emplace([this] { return read_packed(); }, enable_built_in_filters,
                    fmt::format("data file '{}' is cut short or damaged", path_.string()));
  if (archive_filter_count(unpacker_->get()) > 2) fail("is compressed twice: unpack it once");
  ended_ = unpacker_->next() == nullptr;
  if (ended_) require_whole();
}

std::vector<std::uint8_t> ByteReader::read_packed() {
  std::vector<std::uint8_t> piece(std::size_t{1} << 17);
  file_.read(reinterpret_cast<char*>(piece.data()), std::ssize(piece));
  if (file_.bad()) fail(fmt::format("cannot be read: {}", std::strerror(errno)));
  piece.resize(static_cast<std::size_t>(file_.gcount()));
  packed_ += piece.size();
  // A gzip file may have many members. The trailer of one precedes the 10-byte header of the next:
  // magic number, flags, time, level and system (RFC 1952).
  tail_.append(piece.begin(), piece.end());
  for (std::size_t at = 7; (at = tail_.find("\x1f\x8b\x08", at + 1)) != std::string::npos;) {
    if (at + 10 > tail_.size() || (tail_[at + 3] & ~31) != 0 || (tail_[at + 8] & ~6) != 0) continue;
    if ((tail_[at + 9] & ~15) == 0 || tail_[at + 9] == '\xff') trailers_ += tail_.substr(at - 8, 8);
  }
  tail_.erase(0, tail_.size() - std::min<std::size_t>(tail_.size(), 17));
  return piece;
}

// libarchive stops in silence at bytes that start no stream, and does not check gzip's CRC-32.
void ByteReader::require_whole() {
  if (!read_packed().empty() ||
      archive_filter_bytes(unpacker_->get(), -1) != static_cast<la_int64_t>(packed_)) {
    fail("is cut short or damaged: other bytes follow its compressed stream");
  }
  if (archive_filter_code(unpacker_->get(), 0) != ARCHIVE_FILTER_GZIP) return;
  const std::string last = tail_.substr(tail_.size() - 8);
  if (!trailers_fit(last, checksum_, count_) &&
      !trailers_fit(trailers_ + last, checksum_, count_)) {
    fail("is damaged: its gzip stream does not decompress to what was stored");
  }
}

std::vector<std::uint8_t> ByteReader::read(std::size_t count) {
  constexpr std::size_t piece = std::size_t{1} << 22;
  const auto taken = static_cast<std::ptrdiff_t>(std::min(count, peeked_.size()));
  std::vector<std::uint8_t> bytes(peeked_.begin(), peeked_.begin() + taken);
  peeked_.erase(peeked_.begin(), peeked_.begin() + taken);
  while (bytes.size() < count && !ended_) {
    poll_();
    const std::size_t start = bytes.size();
    const std::size_t wanted = std::min(piece, count - start);
    if (start + wanted > bytes.capacity()) require_memory(2 * start);
    bytes.resize(start + wanted);
    const std::size_t got = unpacker_->read(&bytes[start], wanted);
    bytes.resize(start + got);
    checksum_ = crc_after(checksum_, std::span(bytes).subspan(start));
    count_ += got;
    if (count_ > limit_) fail(fmt::format("is above the limit of {} bytes, decompressed", limit_));
    ended_ = got == 0;
    if (ended_) require_whole();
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
  if (archive_filter_code(unpacker_->get(), 0) != ARCHIVE_FILTER_GZIP) return;
  constexpr std::size_t best_ratio = 1032;  // Of deflate.
  std::string end(4, 0);
  std::ifstream(path_, std::ios::binary).seekg(-4, std::ios::end).read(end.data(), 4);
  if (const std::size_t claimed = little_endian(end);
      claimed > limit_ && claimed <= best_ratio * size) {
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
  return crc_after(first, bytes);
}

}  // namespace halp
