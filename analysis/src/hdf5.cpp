#include "halp/analysis/hdf5.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace halp::hdf5 {
namespace {

void set_scalar(hid_t object, const char* name, hid_t type, const void* value) {
  if (check(H5Aexists(object, name), "look for an attribute") > 0) {
    check(H5Adelete(object, name), "replace an attribute");
  }
  const Handle space(H5Screate(H5S_SCALAR), "describe an attribute");
  const Handle attribute(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT),
                         "create an attribute");
  check(H5Awrite(attribute, type, value), "write an attribute");
}

/// HDF5 buries the system's message, such as "No space left on device", in a long one of its own.
std::string shorten(const std::string& message) {
  constexpr std::string_view marker = "error message = '";
  const std::size_t found = message.find(marker);
  if (found == std::string::npos) return message;
  const std::size_t start = found + marker.size();
  return message.substr(start, message.find('\'', start) - start);
}

}  // namespace

void initialize() {
  // HDF5's own clean-up at exit crashes on a file that it failed to close, as on a full disk.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

hid_t check(hid_t result, std::string_view action) {
  if (result >= 0) return result;
  std::string cause = "unknown error";
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
  throw std::runtime_error(fmt::format("could not {}: {}", action, shorten(cause)));
}

void set_attribute(hid_t object, const char* name, const std::string& value) {
  const Handle type(H5Tcopy(H5T_C_S1), "describe a string");
  check(H5Tset_size(type, H5T_VARIABLE), "describe a string");
  check(H5Tset_cset(type, H5T_CSET_UTF8), "describe a string");
  const char* text = value.c_str();
  set_scalar(object, name, type, static_cast<const void*>(&text));
}

void set_attribute(hid_t object, const char* name, std::int64_t value) {
  set_scalar(object, name, H5T_NATIVE_INT64, &value);
}

Handle create_column(hid_t file, const char* path, hid_t type) {
  const hsize_t empty = 0;
  const hsize_t unlimited = H5S_UNLIMITED;
  const hsize_t chunk = 512;  // One 4 KB page.
  const Handle space(H5Screate_simple(1, &empty, &unlimited), "describe a column");
  const Handle layout(H5Pcreate(H5P_DATASET_CREATE), "describe a column");
  check(H5Pset_chunk(layout, 1, &chunk), "describe a column");
  const Handle link(H5Pcreate(H5P_LINK_CREATE), "describe a column");
  check(H5Pset_create_intermediate_group(link, 1), "describe a column");
  return {H5Dcreate2(file, path, type, space, link, layout, H5P_DEFAULT), "create a column"};
}

void append(hid_t column, std::span<const double> values) {
  if (values.empty()) return;
  const auto start = static_cast<hsize_t>(
      H5Sget_simple_extent_npoints(Handle(H5Dget_space(column), "measure a column")));
  const hsize_t count = values.size();
  const hsize_t end = start + count;
  check(H5Dset_extent(column, &end), "extend a column");
  const Handle to(H5Dget_space(column), "measure a column");
  check(H5Sselect_hyperslab(to, H5S_SELECT_SET, &start, nullptr, &count, nullptr), "select rows");
  const Handle from(H5Screate_simple(1, &count, nullptr), "describe rows");
  check(H5Dwrite(column, H5T_NATIVE_DOUBLE, from, to, H5P_DEFAULT, values.data()), "write rows");
}

}  // namespace halp::hdf5
