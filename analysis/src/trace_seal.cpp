#include "trace_seal.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "support/checksum.hpp"
#include "trace_file.hpp"

namespace halp {
namespace {

constexpr std::string_view tag = "halpcrc:";
constexpr std::uint64_t seal_bytes = 16;

std::string seal_of(const Descriptor& file, std::uint64_t length) {
  constexpr std::uint64_t block_bytes = 1 << 20;
  std::uint32_t crc = 0;
  for (std::uint64_t offset = 0; offset < length; offset += block_bytes) {
    crc = crc_after(crc, file.read_at(offset, std::min(block_bytes, length - offset)));
  }
  return fmt::format("{}{:08x}", tag, crc);
}

}  // namespace

void seal_trace(const Descriptor& file) {
  const std::uint64_t length = file.size();
  file.write_at(length, seal_of(file, length));
  file.sync();
}

void verify_seal(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return;
  const Descriptor file(path, O_RDONLY);
  const std::uint64_t length = file.size();
  if (length < superblock_bytes + seal_bytes) return;
  const std::string seal = file.read_at(length - seal_bytes, seal_bytes);
  // A seal shows by its tag and by its place, so that damage to either cannot hide it.
  if (!seal.starts_with(tag)) {
    const std::uint64_t end = closed_length(file.read_at(0, superblock_bytes));
    if (end == 0 || length <= end || length > end + seal_bytes) return;
    if (length < end + seal_bytes) {
      throw unreadable_trace(
          path, fmt::format("it is cut short, at {} bytes of {}", length, end + seal_bytes));
    }
  }
  if (seal != seal_of(file, length - seal_bytes)) {
    throw std::runtime_error("its contents do not match its checksum");
  }
}

}  // namespace halp
