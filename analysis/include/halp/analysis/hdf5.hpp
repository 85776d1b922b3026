/// \file
/// Ownership and error handling for the few HDF5 calls that halp makes.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace halp::hdf5 {

/// Stops HDF5 from printing its errors, which check() reports instead. Call it before other calls.
void initialize();

/// Returns the result of an HDF5 call that was meant to do `action`.
/// \throws std::runtime_error with HDF5's innermost message if it is negative.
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

  /// The identifier.
  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor)

 private:
  hid_t id_ = H5I_INVALID_HID;
};

/// Sets a UTF-8 attribute, which h5py reads as a `str`.
void set_attribute(hid_t object, const char* name, const std::string& value);
/// Sets an integer attribute.
void set_attribute(hid_t object, const char* name, std::int64_t value);

/// Creates an empty one-dimensional data set that can grow, and the groups on its path.
Handle create_column(hid_t file, const char* path, hid_t type);
/// Appends to such a data set, converting to its type.
void append(hid_t column, std::span<const double> values);

}  // namespace halp::hdf5
