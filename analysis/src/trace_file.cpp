#include "trace_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "halp/analysis/trace.hpp"
#include "support/descriptor.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

using hdf5::signature;

/// Fewer, if the file ends before them.
std::string bytes_at(const fs::path& path, std::uint64_t first, std::uint64_t count) {
  return Descriptor(path, O_RDONLY).read_at(first, count);
}

std::uint64_t little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  for (std::size_t i = bytes.size(); i-- > 0;) {
    number = number << 8 | static_cast<unsigned char>(bytes[i]);
  }
  return number;
}

/// The length that the superblock gives the file. HDF5 does not hold a file that is open for
/// writing to it, and would read zeros past the end.
std::uint64_t declared_length(const std::string& start) {
  const auto version = static_cast<unsigned char>(start[8]);
  const std::size_t place = version == 0 ? 40 : 28;
  if (version == 1 || start[version == 0 ? 13 : 9] != 8) return 0;  // Not as halp writes it.
  return little_endian(start.substr(place, 8));
}

/// Whether the objects of a global heap fill it. Each has an index, and at byte 8 of 16 its size.
bool is_sound_heap(std::string_view heap) {
  for (std::size_t place = 16; place + 16 <= heap.size();) {
    const std::uint64_t size = little_endian(heap.substr(place + 8, 8));
    const bool free_space = little_endian(heap.substr(place, 2)) == 0;
    if (free_space) return size == heap.size() - place;
    if (size > heap.size() - place - 16) return false;
    place += 16 + (size + 7) / 8 * 8;
  }
  return true;
}

/// Text attributes are in global heaps, at a trace's start and end. These have no checksum, and
/// HDF5 1.10 crashes or hangs on a wrong size in one.
void require_sound_heaps(const fs::path& path) {
  constexpr std::string_view mark{"GCOL\1\0\0\0", 8};
  constexpr std::uint64_t reach = 1 << 16;
  const std::uint64_t length = fs::file_size(path);
  for (const std::uint64_t first : {std::uint64_t{0}, length - std::min(length, reach)}) {
    const std::string part = bytes_at(path, first, reach);
    for (auto at = part.find(mark); at != std::string::npos; at = part.find(mark, at + 1)) {
      const std::uint64_t size = little_endian(bytes_at(path, first + at + 8, 8));
      if (size > fs::file_size(path) - (first + at) ||
          !is_sound_heap(bytes_at(path, first + at, size))) {
        throw std::runtime_error("the sizes of its texts do not add up");
      }
    }
  }
}

void require_whole_hdf5(const fs::path& path) {
  if (access(path.c_str(), R_OK) != 0) throw unreadable_trace(path, std::strerror(errno));
  if (!fs::is_regular_file(path)) {
    throw unreadable_trace(path, "it is not a trace, nor even a regular file");
  }
  const std::string start = bytes_at(path, 0, superblock_bytes);
  if (start.empty()) throw unreadable_trace(path, "it is empty: not a trace, or one cut short");
  if (!signature.starts_with(start.substr(0, signature.size()))) {
    throw unreadable_trace(path, "it is not a trace, nor any HDF5 file. See halp train --trace");
  }
  const std::uint64_t length = fs::file_size(path);
  if (start.size() < superblock_bytes) {
    throw unreadable_trace(path, fmt::format("it is cut short, at {} bytes", length));
  }
  if (const std::uint64_t declared = declared_length(start); length < declared) {
    throw unreadable_trace(path,
                           fmt::format("it is cut short, at {} bytes of {}", length, declared));
  }
}

bool has_attribute(hid_t file, const char* name) {
  return hdf5::check(H5Aexists(file, name), "read its attributes") > 0;
}

}  // namespace

std::uint64_t closed_length(const std::string& superblock) {
  // Version 3 has flags in byte 11, which are set while the file is open for writing.
  const bool closed =
      superblock.starts_with(signature) && superblock[8] == 3 && superblock[11] == 0;
  return closed ? declared_length(superblock) : 0;
}

hdf5::Likeness likeness_to_trace(const fs::path& path) {
  return hdf5::likeness(path, {"schema_version", "config", "outcome"});
}

InputError unreadable_trace(const fs::path& path, std::string_view cause) {
  return InputError(fmt::format("cannot read the trace '{}': {}", path.string(), cause));
}

hdf5::Handle open_trace(const fs::path& path) {
  require_whole_hdf5(path);
  hdf5::Handle file = hdf5::open_to_read(path);
  if (!has_attribute(file, "schema_version")) {
    throw unreadable_trace(path, has_attribute(file, "checkpoint_version")
                                     ? "it is a checkpoint, not a trace"
                                     : "it is HDF5, but not a trace: it has no schema_version");
  }
  require_sound_heaps(path);
  const std::int64_t version = hdf5::integer_attribute(file, "schema_version");
  if (version < 1) throw std::runtime_error(fmt::format("its schema_version is {}", version));
  if (version > trace_schema_version) {
    throw unreadable_trace(
        path, fmt::format("it has a newer schema, version {}, but this halp reads up to {}. "
                          "Upgrade halp",
                          version, trace_schema_version));
  }
  return file;
}

}  // namespace halp
