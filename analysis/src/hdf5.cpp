#include "halp/analysis/hdf5.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <system_error>

#include "support/descriptor.hpp"
#include "support/fork_safety.hpp"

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

Handle open_scalar(hid_t object, const char* name) {
  const std::string action = fmt::format("read the attribute '{}'", name);
  Handle attribute(H5Aopen(object, name, H5P_DEFAULT), action);
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute), action)) != 1) {
    throw std::runtime_error(fmt::format("could not {}: it is not one value", action));
  }
  return attribute;
}

Handle making_groups() {
  Handle link(H5Pcreate(H5P_LINK_CREATE), "describe a path");
  check(H5Pset_create_intermediate_group(link, 1), "describe a path");
  return link;
}

bool is_float(double x) {
  return std::abs(x) <= std::numeric_limits<float>::max() && static_cast<float>(x) == x;
}

/// HDF5 buries the system's message, such as "No space left on device", in a long one of its own.
std::string shorten(const std::string& message) {
  constexpr std::string_view marker = "error message = '";
  const std::size_t found = message.find(marker);
  if (found == std::string::npos) return message;
  const std::size_t start = found + marker.size();
  return message.substr(start, message.find('\'', start) - start);
}

bool is_system_failure(const H5E_error2_t& error) {
  return error.maj_num == H5E_IO || error.min_num == H5E_CANTOPENFILE ||
         error.min_num == H5E_BADFILE || error.min_num == H5E_CANTLOCKFILE ||
         error.min_num == H5E_NOSPACE || error.min_num == H5E_CANTALLOC;
}

std::vector<hsize_t> dimensions_of(hid_t data_set) {
  const Handle space(H5Dget_space(data_set), "measure an array");
  std::vector<hsize_t> dimensions(
      static_cast<std::size_t>(check(H5Sget_simple_extent_ndims(space), "measure an array")));
  check(H5Sget_simple_extent_dims(space, dimensions.data(), nullptr), "measure an array");
  return dimensions;
}

/// The number of elements in these dimensions of a data set. A damaged one can claim any.
std::size_t plausible_size(hid_t data_set, std::span<const hsize_t> dimensions,
                           std::size_t element_bytes = 1) {
  constexpr double best_deflation = 1032;
  const auto stored = static_cast<double>(H5Dget_storage_size(data_set));
  if (H5Eget_num(H5E_DEFAULT) > 0) check(-1, "measure an array");  // That call fails with 0.
  double size = 1;
  for (const hsize_t dimension : dimensions) size *= static_cast<double>(dimension);
  if (size * static_cast<double>(element_bytes) > best_deflation * stored) {
    throw std::runtime_error(fmt::format("an array claims {} elements in {} bytes", size, stored));
  }
  return static_cast<std::size_t>(size);
}

/// The space of a data set, with `count` entries of its first dimension selected.
Handle select_rows(hid_t data_set, hsize_t first, hsize_t count) {
  std::vector<hsize_t> counts = dimensions_of(data_set);
  std::vector<hsize_t> starts(counts.size());
  starts.at(0) = first;
  counts[0] = count;
  Handle space(H5Dget_space(data_set), "measure an array");
  check(H5Sselect_hyperslab(space, H5S_SELECT_SET, starts.data(), nullptr, counts.data(), nullptr),
        "select rows");
  return space;
}

Handle space_of(std::span<const hsize_t> dimensions) {
  return {H5Screate_simple(static_cast<int>(dimensions.size()), dimensions.data(), nullptr),
          "describe an array"};
}

Handle text_type(std::size_t bytes) {
  Handle type(H5Tcopy(H5T_C_S1), "describe a string");
  check(H5Tset_size(type, bytes), "describe a string");
  check(H5Tset_cset(type, H5T_CSET_UTF8), "describe a string");
  return type;
}

Handle chunked(const std::vector<hsize_t>& chunk) {
  Handle layout(H5Pcreate(H5P_DATASET_CREATE), "describe a table");
  check(H5Pset_chunk(layout, static_cast<int>(chunk.size()), chunk.data()), "describe a table");
  return layout;
}

Handle create_growing(hid_t file, const char* path, hid_t type,
                      const std::vector<hsize_t>& dimensions, hid_t layout) {
  std::vector<hsize_t> limits = dimensions;
  limits[0] = H5S_UNLIMITED;
  const Handle space(
      H5Screate_simple(static_cast<int>(dimensions.size()), dimensions.data(), limits.data()),
      "describe a table");
  return {H5Dcreate2(file, path, type, space, making_groups(), layout, H5P_DEFAULT),
          "create a table"};
}

void append_rows(hid_t data_set, hid_t type, const void* elements, std::size_t count,
                 hid_t transfer = H5P_DEFAULT) {
  if (count == 0) return;
  std::vector<hsize_t> dimensions = dimensions_of(data_set);
  const hsize_t width = dimensions.size() == 2 ? dimensions[1] : 1;
  if (count % width != 0) {
    throw std::runtime_error(fmt::format("{} numbers are no rows of {}", count, width));
  }
  const hsize_t first = dimensions[0];
  dimensions[0] += count / width;
  check(H5Dset_extent(data_set, dimensions.data()), "extend a table");
  dimensions[0] -= first;
  check(H5Dwrite(data_set, type, space_of(dimensions), select_rows(data_set, first, dimensions[0]),
                 transfer, elements),
        "write rows");
}

}  // namespace

void initialize() {
  // HDF5's own clean-up at exit crashes on a file that it failed to close, as on a full disk.
  H5dont_atexit();
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

hid_t check(hid_t result, std::string_view action) {
  if (result >= 0) return result;
  struct Cause {
    std::string text = "unknown error";
    bool of_system = false;
  } cause;
  const auto keep_innermost = [](unsigned depth, const H5E_error2_t* error, void* kept) -> herr_t {
    if (depth == 0 && error->desc != nullptr) {
      *static_cast<Cause*>(kept) = {error->desc, is_system_failure(*error)};
    }
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
  const std::string message = fmt::format("could not {}: {}", action, shorten(cause.text));
  if (cause.of_system) throw SystemFailure(message);
  throw std::runtime_error(message);
}

Handle file_access() {
  initialize();
  Handle access(H5Pcreate(H5P_FILE_ACCESS), "describe the file");
  check(H5Pset_file_locking(access, false, true), "describe the file");
  return access;
}

Handle open_to_read(const std::filesystem::path& path) {
  const Handle access = file_access();
  // HDF5 shares one state among a process's handles to a file, if they have the same driver. So a
  // reader takes another than the writer's: this is the default one, with a log that is off.
  check(H5Pset_fapl_log(access, nullptr, 0, 0), "describe the file");
  const hid_t closed = H5Fopen(path.c_str(), H5F_ACC_RDONLY, access);
  if (closed >= 0) return {closed, "open it"};
  // HDF5 doubles its pause, from 1 ns, each time that a checksum fails: 100 times by default.
  check(H5Pset_metadata_read_attempts(access, 24), "describe the file");
  return {H5Fopen(path.c_str(), H5F_ACC_RDONLY | H5F_ACC_SWMR_READ, access), "open it"};
}

int descriptor_of(hid_t file) {
  void* descriptor = nullptr;
  check(H5Fget_vfd_handle(file, H5P_DEFAULT, &descriptor), "find the file");
  return *static_cast<int*>(descriptor);
}

Likeness likeness(const std::filesystem::path& path,
                  std::initializer_list<const char*> attributes) {
  std::string page;
  try {
    if (!std::filesystem::is_regular_file(path)) return Likeness::other;
    page = Descriptor(path, O_RDONLY).read_at(0, 4096);
  } catch (const std::system_error& error) {
    throw SystemFailure("could not read it: " + error.code().message());
  }
  if (page.empty()) return Likeness::same;
  if (page.find_first_not_of('\0') == std::string::npos) return Likeness::damaged;
  if (!signature.starts_with(page.substr(0, signature.size()))) return Likeness::other;
  try {
    const ForkGuard guard;
    const Handle file = open_to_read(path);
    const auto is_there = [&file](const char* name) {
      return check(H5Aexists(file, name), "read its attributes") > 0;
    };
    return std::ranges::all_of(attributes, is_there) ? Likeness::same : Likeness::other;
  } catch (const SystemFailure&) {
    throw;
  } catch (const std::runtime_error&) {
    // The root's attributes lie near the start, so their names outlast most damage.
    const auto is_left = [&page](const char* name) { return page.find(name) != std::string::npos; };
    return std::ranges::all_of(attributes, is_left) ? Likeness::same : Likeness::damaged;
  }
}

Reservation::Reservation(hid_t file, std::size_t bytes)
    : file_(file), descriptor_(descriptor_of(file)) {
  hsize_t size = 0;
  check(H5Fget_filesize(file, &size), "measure the file");
  const int error =
      posix_fallocate(descriptor_, static_cast<off_t>(size), static_cast<off_t>(bytes));
  if (error != ENOSPC && error != EDQUOT && error != EFBIG) return;  // Any other: it cannot tell.
  release();
  throw std::runtime_error(fmt::format("could not make room: {}", std::strerror(error)));
}

void Reservation::release() const {
  hsize_t size = 0;
  if (H5Fget_filesize(file_, &size) < 0) return;
  // Bytes past HDF5's end do no harm, so neither does a failure here.
  [[maybe_unused]] const int ignored = ftruncate(descriptor_, static_cast<off_t>(size));
}

void set_attribute(hid_t object, const char* name, const std::string& value) {
  const char* text = value.c_str();
  set_scalar(object, name, text_type(H5T_VARIABLE), static_cast<const void*>(&text));
}

void set_attribute(hid_t object, const char* name, std::int64_t value) {
  set_scalar(object, name, H5T_NATIVE_INT64, &value);
}

void overwrite_attribute(hid_t object, const char* name, const std::string& value) {
  const char* text = value.c_str();
  check(
      H5Awrite(open_scalar(object, name), text_type(H5T_VARIABLE), static_cast<const void*>(&text)),
      "write an attribute");
}

void set_fixed_attribute(hid_t object, const char* name, const std::string& value) {
  set_scalar(object, name, text_type(value.size() + 1), value.c_str());
}

std::string text_attribute(hid_t object, const char* name) {
  const Handle attribute = open_scalar(object, name);
  const Handle type(H5Aget_type(attribute), "read an attribute");
  if (H5Tget_class(type) != H5T_STRING) {
    throw std::runtime_error(fmt::format("the attribute '{}' is not text", name));
  }
  if (H5Tis_variable_str(type) > 0) {
    char* held = nullptr;
    check(H5Aread(attribute, type, static_cast<void*>(&held)), "read an attribute");
    std::string text = held != nullptr ? held : "";
    H5free_memory(held);
    return text;
  }
  std::string text(H5Tget_size(type), '\0');
  check(H5Aread(attribute, type, text.data()), "read an attribute");
  return text.substr(0, text.find('\0'));
}

std::int64_t integer_attribute(hid_t object, const char* name) {
  std::int64_t value = 0;
  check(H5Aread(open_scalar(object, name), H5T_NATIVE_INT64, &value), "read an attribute");
  return value;
}

Handle write_array(hid_t parent, const std::string& path, std::span<const hsize_t> dimensions,
                   std::span<const double> values) {
  const Handle space = space_of(dimensions);
  const bool narrow = std::ranges::all_of(values, is_float);
  Handle array(H5Dcreate2(parent, path.c_str(), narrow ? H5T_IEEE_F32LE : H5T_IEEE_F64LE, space,
                          making_groups(), H5P_DEFAULT, H5P_DEFAULT),
               "create an array");
  if (!values.empty()) {
    check(H5Dwrite(array, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()),
          "write an array");
  }
  return array;
}

Array read_array(hid_t data_set) {
  Array array{dimensions_of(data_set)};
  array.values.resize(plausible_size(data_set, array.dimensions));
  if (!array.values.empty()) {
    check(H5Dread(data_set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values.data()),
          "read an array");
  }
  return array;
}

std::vector<double> read_row(hid_t data_set, std::size_t row) {
  std::vector<hsize_t> dimensions = dimensions_of(data_set);
  if (dimensions.size() != 2 || row >= dimensions[0]) {
    throw std::runtime_error(fmt::format("a matrix has no row {}", row));
  }
  dimensions[0] = 1;
  std::vector<double> values(plausible_size(data_set, dimensions));
  check(H5Dread(data_set, H5T_NATIVE_DOUBLE, space_of(dimensions), select_rows(data_set, row, 1),
                H5P_DEFAULT, values.data()),
        "read a row");
  return values;
}

std::vector<std::string> read_texts(hid_t data_set) {
  const Handle type(H5Dget_type(data_set), "read a list of names");
  if (H5Tget_class(type) != H5T_STRING || H5Tis_variable_str(type) != 0) {
    throw std::runtime_error("a list of names is not text of fixed length");
  }
  const std::size_t length = H5Tget_size(type);
  std::string all(plausible_size(data_set, dimensions_of(data_set), length) * length, '\0');
  check(H5Dread(data_set, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, all.data()), "read a list of names");
  std::vector<std::string> texts;
  for (std::size_t first = 0; first < all.size(); first += length) {
    texts.emplace_back(&all[first], strnlen(&all[first], length));
  }
  return texts;
}

bool exists(hid_t parent, const std::string& path) {
  for (std::size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    if (check(H5Lexists(parent, path.substr(0, end).c_str(), H5P_DEFAULT), "follow a path") == 0) {
      return false;
    }
  }
  return true;
}

Handle open(hid_t parent, const std::string& path) {
  return {H5Oopen(parent, path.c_str(), H5P_DEFAULT), fmt::format("open '{}'", path)};
}

std::vector<std::string> children(hid_t group) {
  std::vector<std::string> names;
  const auto keep = [](hid_t, const char* name, const H5L_info_t*, void* list) -> herr_t {
    static_cast<std::vector<std::string>*>(list)->emplace_back(name);
    return 0;
  };
  // HDF5 1.10 crashes when it is asked to sort a group whose index is damaged.
  check(H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, keep, &names), "list a group");
  std::ranges::sort(names);
  return names;
}

Handle create_column(hid_t file, const char* path, hid_t type) {
  return create_growing(file, path, type, {0}, chunked({column_chunk_rows}));
}

Handle create_matrix(hid_t file, const char* path, std::size_t width, std::size_t chunk_rows) {
  return create_growing(file, path, H5T_IEEE_F64LE, {0, width}, chunked({chunk_rows, width}));
}

Handle create_compressed_matrix(hid_t file, const char* path, std::size_t width) {
  const Handle layout = chunked({1, std::clamp<std::size_t>(width, 1, 1 << 17)});  // Up to 1 MB.
  check(H5Pset_shuffle(layout), "ask for compression");
  check(H5Pset_deflate(layout, 1), "ask for compression");  // More effort gains little on numbers.
  return create_growing(file, path, H5T_IEEE_F64LE, {0, width}, layout);
}

void append(hid_t column, std::span<const double> values) {
  if (values.empty()) return;
  // To convert even one number, HDF5 would clear a buffer of its default size, a megabyte.
  const Handle transfer(H5Pcreate(H5P_DATASET_XFER), "describe rows");
  check(H5Pset_buffer(transfer, values.size_bytes(), nullptr, nullptr), "describe rows");
  append_rows(column, H5T_NATIVE_DOUBLE, values.data(), values.size(), transfer);
}

Handle create_texts(hid_t file, const char* path, std::size_t chunk_rows) {
  return create_growing(file, path, text_type(text_bytes), {0}, chunked({chunk_rows}));
}

void append(hid_t list, std::span<const std::string> texts) {
  std::string all;
  for (const std::string& text : texts) {
    if (text.size() >= text_bytes) {
      throw std::runtime_error(
          fmt::format("the name '{}' is longer than {} bytes", text, text_bytes - 1));
    }
    all += text + std::string(text_bytes - text.size(), '\0');
  }
  append_rows(list, text_type(text_bytes), all.data(), texts.size());
}

}  // namespace halp::hdf5
