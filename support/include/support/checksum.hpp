// The CRC-32 that tells one run's data, model or state from another's. Its users link zlib.
#pragma once

#include <zlib.h>

#include <cstdint>
#include <ranges>
#include <span>

namespace halp {

/// Goes on with a CRC-32, which starts as 0, over the bytes of some elements as they lie in memory.
std::uint32_t crc_after(std::uint32_t crc, const std::ranges::contiguous_range auto& elements) {
  const auto bytes = std::as_bytes(std::span(elements));
  if (bytes.empty()) return crc;  // zlib would take a null pointer as a call to start again.
  return static_cast<std::uint32_t>(
      crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace halp
