#include "trace_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "halp/analysis/trace.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view signature = "\x89HDF\r\n\x1a\n";

/// Fewer, if the file ends before them.
std::string bytes_at(const fs::path& path, std::uint64_t first, std::uint64_t count) {
  std::string bytes(count, '\0');
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(first));
  bytes.resize(static_cast<std::size_t>(file.read(bytes.data(), std::ssize(bytes)).gcount()));
  return bytes;
}

/// Enough of a file to hold the addresses in HDF5's superblock.
std::string first_bytes(const fs::path& path) { return bytes_at(path, 0, 48); }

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
  const std::string start = first_bytes(path);
  if (start.empty()) throw unreadable_trace(path, "it is empty: not a trace, or one cut short");
  if (!signature.starts_with(start.substr(0, signature.size()))) {
    throw unreadable_trace(path, "it is not a trace, nor any HDF5 file. See halp train --trace");
  }
  const std::uint64_t length = fs::file_size(path);
  if (start.size() < 48) {
    throw unreadable_trace(path, fmt::format("it is cut short, at {} bytes", length));
  }
  if (const std::uint64_t declared = declared_length(start); length < declared) {
    throw unreadable_trace(path,
                           fmt::format("it is cut short, at {} bytes of {}", length, declared));
  }
}

hdf5::Handle open_in_any_state(const fs::path& path) {
  const hdf5::Handle access(H5Pcreate(H5P_FILE_ACCESS), "describe the file");
  // HDF5 shares one state among a process's handles to a file, if they have the same driver. So a
  // reader takes another than the writer's: this is the default one, with a log that is off.
  hdf5::check(H5Pset_fapl_log(access, nullptr, 0, 0), "describe the file");
  hdf5::check(H5Pset_file_locking(access, false, true), "describe the file");
  const hid_t closed = H5Fopen(path.c_str(), H5F_ACC_RDONLY, access);
  if (closed >= 0) return {closed, "open it"};
  // HDF5 doubles its pause, from 1 ns, each time that a checksum fails: 100 times by default.
  hdf5::check(H5Pset_metadata_read_attempts(access, 24), "describe the file");
  return {H5Fopen(path.c_str(), H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access), "open it"};
}

bool has_attribute(hid_t file, const char* name) {
  return hdf5::check(H5Aexists(file, name), "read its attributes") > 0;
}

}  // namespace

// A shared lock of this kind keeps out no reader, as HDF5's own does.
WriterMark::WriterMark(const fs::path& path)
    : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  struct flock lock = {.l_type = F_RDLCK};
  fcntl(descriptor_, F_OFD_SETLK, &lock);  // A file system without locks is trusted.
}

WriterMark::~WriterMark() { close(descriptor_); }

bool is_being_written(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // A pipe waits.
  if (descriptor < 0) return false;
  struct flock lock = {.l_type = F_WRLCK};
  const bool marked = fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
  const bool locked_by_hdf5 = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return marked || locked_by_hdf5;
}

bool could_be_trace(const fs::path& path) {
  const std::string start = first_bytes(path).substr(0, signature.size());
  return signature.starts_with(start) || start.find_first_not_of('\0') == std::string::npos;
}

InputError unreadable_trace(const fs::path& path, std::string_view cause) {
  return InputError(fmt::format("cannot read the trace '{}': {}", path.string(), cause));
}

hdf5::Handle open_trace(const fs::path& path) {
  require_whole_hdf5(path);
  hdf5::initialize();
  hdf5::Handle file = open_in_any_state(path);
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
