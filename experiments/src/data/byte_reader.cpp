#include "data/byte_reader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "halp/emu/error.hpp"

namespace halp {

ByteReader::ByteReader(std::filesystem::path path)
    : path_(std::move(path)), file_(gzopen(path_.c_str(), "rb")) {
  if (!file_) fail(fmt::format("cannot be opened: {}", std::strerror(errno)));
  gzbuffer(file_.get(), 1U << 17);
}

std::vector<std::uint8_t> ByteReader::read(std::size_t count) {
  constexpr std::size_t piece = std::size_t{1} << 22;
  std::vector<std::uint8_t> bytes;
  while (bytes.size() < count) {
    const std::size_t start = bytes.size();
    const auto wanted = static_cast<unsigned>(std::min(piece, count - start));
    bytes.resize(start + wanted);
    const int got = gzread(file_.get(), bytes.data() + start, wanted);
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail(fmt::format("cannot be read: {}", std::strerror(errno)));
    if (status == Z_BUF_ERROR) fail("is cut short: its gzip stream ends early");
    if (got < 0) fail("is damaged: its gzip stream does not decompress to what was stored");
    bytes.resize(start + static_cast<std::size_t>(got));
    if (got > 0) {
      checksum_ = static_cast<std::uint32_t>(
          crc32(checksum_, bytes.data() + start, static_cast<unsigned>(got)));
    }
    if (static_cast<unsigned>(got) < wanted) break;
  }
  return bytes;
}

void ByteReader::fail(std::string_view cause) const {
  throw InputError(fmt::format("data file '{}' {}", path_.string(), cause));
}

std::uint32_t combine_checksums(std::uint32_t first, std::uint32_t second) {
  std::array<std::uint8_t, 4> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = static_cast<std::uint8_t>(second >> 8 * i);
  return static_cast<std::uint32_t>(crc32(first, bytes.data(), bytes.size()));
}

}  // namespace halp
