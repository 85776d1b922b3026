// A binary batch of CIFAR-10. A record is a label, then the red, green and blue planes of an image.
#pragma once

#include <fmt/format.h>

#include "readers/byte_reader.hpp"

namespace halp::cifar {

constexpr std::size_t classes = 10;
constexpr std::size_t side = 32;
constexpr std::size_t channels = 3;
constexpr std::size_t plane = side * side;
constexpr std::size_t record_bytes = 1 + channels * plane;
constexpr std::size_t records_per_file = 10000;

/// Hands each record of a file to `take`, adds the file to `checksum`, and returns how many it has.
template <class Take>
std::size_t read_batch(const std::filesystem::path& path, std::uint32_t& checksum, Take take) {
  ByteReader reader(path);
  std::size_t count = 0;
  for (std::vector<std::uint8_t> record; !(record = reader.read(record_bytes)).empty(); ++count) {
    if (count == records_per_file) {
      reader.fail(fmt::format("goes on after the {} images of a CIFAR-10 batch", count));
    }
    if (record.size() < record_bytes) {
      reader.fail(fmt::format("is cut short: image {} has {} of its {} bytes", count, record.size(),
                              record_bytes));
    }
    if (record[0] >= classes) {
      reader.fail(
          fmt::format("gives image {} the label {}, outside 0 to {}: it is damaged, or not "
                      "CIFAR-10's binary version",
                      count, record[0], classes - 1));
    }
    take(std::move(record));
  }
  if (count == 0) reader.fail("is empty");
  checksum = combine_checksums(checksum, reader.checksum());
  return count;
}

}  // namespace halp::cifar
