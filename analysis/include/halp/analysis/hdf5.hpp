/// \file
/// Ownership and error handling for the few HDF5 calls that halp makes.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace halp::hdf5 {

/// The bytes with which an HDF5 file begins.
inline constexpr std::string_view signature = "\x89HDF\r\n\x1a\n";

/// Stops HDF5 from printing its errors, which check() reports instead. Call it before other calls.
void initialize();

/// A call failed for want of memory, or because the system would not open or read a file. That says
/// nothing about the file's contents.
class SystemFailure : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Returns the result of an HDF5 call that was meant to do `action`.
/// \throws std::runtime_error with HDF5's innermost message if it is negative: a SystemFailure,
/// if that is the cause.
hid_t check(hid_t result, std::string_view action);

/// Owns an identifier of any kind.
class Handle {
 public:
  /// No identifier.
  Handle() = default;
  /// Takes over the result of a call, after check().
  Handle(hid_t id, std::string_view action) : id_(check(id, action)) {}
  /// Takes over the other's identifier.
  Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  /// Swaps identifiers with the other.
  Handle& operator=(Handle&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  /// Lets go of the identifier now, so that a failure is seen. \throws as check() does.
  void close(std::string_view action) {
    check(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID)), action);
  }

  /// The identifier.
  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// The properties with which to open or create a file. They turn off HDF5's own locking, which
/// fails on some clusters' file systems.
Handle file_access();
/// Opens a file to read, whether it is closed, is being written for readers, or was left by a kill.
Handle open_to_read(const std::filesystem::path& path);
/// The descriptor of a file that is open for writing.
int descriptor_of(hid_t file);

/// How a file compares with one kind of HDF5 file.
enum class Likeness : std::uint8_t {
  same,     ///< It is of that kind, or is empty.
  damaged,  ///< It begins as HDF5 does, or with zeros, but too little is left to tell its kind.
  other,    ///< It is something else.
};
/// Compares a file with the kind whose root has these attributes.
/// \throws SystemFailure if it cannot be read.
Likeness likeness(const std::filesystem::path& path, std::initializer_list<const char*> attributes);

/// While it lives, a file has room to grow. HDF5 leaves a file unreadable if the disk fills up in
/// the middle of a write, so it is better to find out before.
class Reservation {
 public:
  /// \throws std::runtime_error, with the file as it was, if there is no room for `bytes` more.
  Reservation(hid_t file, std::size_t bytes);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { release(); }

 private:
  void release() const;

  hid_t file_;
  int descriptor_;
};

/// Sets a UTF-8 attribute, which h5py reads as a `str`.
void set_attribute(hid_t object, const char* name, const std::string& value);
/// Sets an integer attribute.
void set_attribute(hid_t object, const char* name, std::int64_t value);
/// Gives a UTF-8 attribute another value where it lies, so that a reader never finds it missing.
void overwrite_attribute(hid_t object, const char* name, const std::string& value);
/// Sets a text attribute of fixed length, which h5py reads as `bytes`. Unlike one of variable
/// length it lies in the object's header, where HDF5's checksums cover it.
void set_fixed_attribute(hid_t object, const char* name, const std::string& value);

/// Reads a text attribute of either kind. \throws std::runtime_error if there is none.
std::string text_attribute(hid_t object, const char* name);
/// Reads an integer attribute. \throws std::runtime_error if there is none.
std::int64_t integer_attribute(hid_t object, const char* name);

/// A data set of numbers, in memory.
struct Array {
  std::vector<hsize_t> dimensions;  ///< None for a single number.
  std::vector<double> values;       ///< The last dimension varies fastest.
};

/// Creates a data set, and the groups on its path: of floats if they hold every value exactly, and
/// else of doubles.
Handle write_array(hid_t parent, const std::string& path, std::span<const hsize_t> dimensions,
                   std::span<const double> values);
/// Reads a whole data set.
Array read_array(hid_t data_set);
/// Reads one row of a matrix.
std::vector<double> read_row(hid_t data_set, std::size_t row);
/// Reads a list of texts of fixed length.
std::vector<std::string> read_texts(hid_t data_set);
/// Whether there is an object at a relative path.
bool exists(hid_t parent, const std::string& path);
/// Opens a group or a data set. \throws std::runtime_error if there is none.
Handle open(hid_t parent, const std::string& path);
/// The names in a group, in alphabetical order.
std::vector<std::string> children(hid_t group);

/// The rows in a chunk of a column: one 4 KB page.
inline constexpr std::size_t column_chunk_rows = 512;
/// Creates an empty one-dimensional data set that can grow, and the groups on its path.
Handle create_column(hid_t file, const char* path, hid_t type);
/// The same for a matrix of doubles, stored in chunks of this many rows.
Handle create_matrix(hid_t file, const char* path, std::size_t width, std::size_t chunk_rows);
/// The same for a matrix of long rows, each compressed by itself.
Handle create_compressed_matrix(hid_t file, const char* path, std::size_t width);
/// Appends whole rows to any of those, converting to its type.
void append(hid_t column, std::span<const double> values);

/// The bytes that each text takes in a list of them.
inline constexpr std::size_t text_bytes = 256;
/// Creates an empty list of texts that can grow, stored in chunks of this many.
Handle create_texts(hid_t file, const char* path, std::size_t chunk_rows);
/// Appends to such a list. \throws std::runtime_error if a text is too long.
void append(hid_t list, std::span<const std::string> texts);

}  // namespace halp::hdf5
