#include "live_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "support/fork_safety.hpp"

namespace halp {
namespace {

using hdf5::check;
using hdf5::Handle;

constexpr std::size_t matrix_chunk_rows = 64;
constexpr std::size_t text_chunk_rows = 16;

constexpr std::string_view describing = "describe the file";

Handle writers_access() {
  Handle access = hdf5::file_access();
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), describing);
  // Without a cache of chunks, an append writes its own rows and not the whole of their chunk.
  check(H5Pset_cache(access, 0, 0, 0, 0), describing);
  return access;
}

Handle create_file(const std::filesystem::path& path) {
  const Handle access = writers_access();
  // A kill can cut a write short where it crosses a page. With this, no small record crosses one.
  const Handle creation(H5Pcreate(H5P_FILE_CREATE), describing);
  check(H5Pset_file_space_strategy(creation, H5F_FSPACE_STRATEGY_PAGE, false, 1), describing);
  check(H5Pset_file_space_page_size(creation, 4096), describing);
  return {H5Fcreate(path.c_str(), H5F_ACC_TRUNC, creation, access), "create the file"};
}

}  // namespace

std::size_t LiveFile::Array::growth(std::size_t elements) const {
  const auto chunks = [this](std::size_t rows) { return (rows + chunk_rows_ - 1) / chunk_rows_; };
  const std::size_t added = chunks(rows_ + elements / width_) - chunks(rows_);
  if (added == 0) return 0;
  // Chunks are padded to whole pages, and deflate can add a little. An index doubles as it grows.
  const std::size_t chunk = chunk_rows_ * width_ * element_bytes_;
  return added * (chunk + chunk / 64 + 4096) + index_bytes + chunks(rows_) * (16 + chunk / 65536);
}

void LiveFile::Array::append(std::span<const double> values) {
  hdf5::append(handle_, values);
  publish(values.size());
}

void LiveFile::Array::append(std::span<const std::string> texts) {
  if (!texts.empty()) hdf5::append(handle_, texts);
  publish(texts.size());
}

void LiveFile::Array::publish(std::size_t elements) {
  if (elements == 0) return;
  check(H5Dflush(handle_), "save the new rows");
  rows_ += elements / width_;
}

LiveFile::LiveFile(const std::filesystem::path& path) : path_(path), handle_(create_file(path)) {}

LiveFile::~LiveFile() { stop_hiding_from_forks(descriptor_); }

LiveFile::Array& LiveFile::add_column(const char* path, bool whole) {
  return arrays_.emplace_back(
      path, hdf5::create_column(handle_, path, whole ? H5T_STD_I64LE : H5T_IEEE_F64LE), 1,
      hdf5::column_chunk_rows, sizeof(double));
}

LiveFile::Array& LiveFile::add_matrix(const schema::Matrix& matrix) {
  const std::vector<std::string> columns = matrix.columns();
  Handle handle = hdf5::create_matrix(handle_, matrix.path, columns.size(), matrix_chunk_rows);
  hdf5::set_attribute(handle, "columns", fmt::format("{}", fmt::join(columns, " ")));
  return arrays_.emplace_back(matrix.path, std::move(handle), columns.size(), matrix_chunk_rows,
                              sizeof(double));
}

LiveFile::Array& LiveFile::add_compressed(const char* path, std::size_t width) {
  return arrays_.emplace_back(path, hdf5::create_compressed_matrix(handle_, path, width), width, 1,
                              sizeof(double));
}

LiveFile::Array& LiveFile::add_texts(const char* path) {
  return arrays_.emplace_back(path, hdf5::create_texts(handle_, path, text_chunk_rows), 1,
                              text_chunk_rows, hdf5::text_bytes);
}

// H5Fstart_swmr_write would spare the reopening, but calls flock even when locking is off.
void LiveFile::go_live() {
  close();
  handle_ = Handle(H5Fopen(path_.c_str(), H5F_ACC_RDWR | H5F_ACC_SWMR_WRITE, writers_access()),
                   "share the file with readers");
  descriptor_ = hdf5::descriptor_of(handle_);
  hide_from_forks(descriptor_);
  for (Array& array : arrays_) array.handle_ = hdf5::open(handle_, array.path_);
}

void LiveFile::close() {
  stop_hiding_from_forks(std::exchange(descriptor_, -1));
  for (Array& array : arrays_) array.handle_.close("close a table");
  handle_.close("close the file");
}

void LiveFile::with_room(std::size_t bytes, const std::function<void()>& write) {
  if (bytes == 0) return write();
  const hdf5::Reservation room(handle_, bytes);
  write();
  check(H5Fflush(handle_, H5F_SCOPE_LOCAL), "save the new rows");
}

}  // namespace halp
