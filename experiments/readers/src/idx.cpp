#include "halp/experiments/idx.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "readers/byte_reader.hpp"

namespace halp {

IdxArray read_idx(const std::filesystem::path& path, const std::function<void()>& poll) {
  constexpr std::uint8_t unsigned_bytes = 0x08;
  constexpr std::size_t most_elements = std::size_t{1} << 32;

  ByteReader reader(path, poll);
  const auto magic = reader.read(4);
  if (magic.empty()) reader.fail("is empty");
  if (magic.size() < 4) reader.fail("is cut short within its header");
  if (magic[0] != 0 || magic[1] != 0 || magic[2] != unsigned_bytes || magic[3] == 0) {
    reader.fail(
        fmt::format("is not an IDX file of bytes: its magic number is {:02x}, not 00 00 08 "
                    "and a count of dimensions",
                    fmt::join(magic, " ")));
  }

  IdxArray array;
  std::size_t size = 1;
  for (int axis = 0; axis < magic[3]; ++axis) {
    const auto word = reader.read(4);
    if (word.size() < 4) reader.fail("is cut short within its header");
    std::size_t dimension = 0;
    for (const std::uint8_t byte : word) dimension = dimension << 8 | byte;
    array.dimensions.push_back(dimension);
    size = std::min(size * dimension, most_elements);  // Neither factor is above 2^32.
  }
  const std::string claim = fmt::format("{}", fmt::join(array.dimensions, " x "));
  if (size == 0) reader.fail(fmt::format("holds nothing: its header says {}", claim));
  if (size == most_elements) {
    reader.fail(
        fmt::format("is too large or damaged: its header says {}, which is 4 GB or more", claim));
  }

  array.bytes = reader.read(size);
  if (array.bytes.size() < size) {
    reader.fail(fmt::format("is cut short: its header says {}, which is {} bytes, but {} follow",
                            claim, size, array.bytes.size()));
  }
  // Reading on to the end also verifies a compressed file's checksum.
  if (!reader.read(1).empty()) {
    reader.fail(fmt::format("goes on after the {} bytes that its header announces", claim));
  }
  array.checksum = reader.checksum();
  return array;
}

}  // namespace halp
