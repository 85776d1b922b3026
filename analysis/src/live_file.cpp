#include "live_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace halp {
namespace {

using hdf5::check;
using hdf5::Handle;

constexpr std::size_t matrix_chunk_rows = 64;
constexpr std::size_t text_chunk_rows = 16;

Handle create_file(const std::filesystem::path& path) {
  constexpr std::string_view action = "describe the file";
  hdf5::initialize();
  // A kill can cut a write short where it crosses a page. With this, no small record crosses one.
  const Handle creation(H5Pcreate(H5P_FILE_CREATE), action);
  check(H5Pset_file_space_strategy(creation, H5F_FSPACE_STRATEGY_PAGE, false, 1), action);
  check(H5Pset_file_space_page_size(creation, 4096), action);
  const Handle access(H5Pcreate(H5P_FILE_ACCESS), action);
  check(H5Pset_libver_bounds(access, H5F_LIBVER_V110, H5F_LIBVER_V110), action);
  // Without a cache of chunks, an append writes its own rows and not the whole of their chunk.
  check(H5Pset_cache(access, 0, 0, 0, 0), action);
  return {H5Fcreate(path.c_str(), H5F_ACC_EXCL, creation, access), "create the file"};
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

LiveFile::Array& LiveFile::add_column(const char* path, bool whole) {
  return arrays_.emplace_back(
      hdf5::create_column(handle_, path, whole ? H5T_STD_I64LE : H5T_IEEE_F64LE), 1,
      hdf5::column_chunk_rows, sizeof(double));
}

LiveFile::Array& LiveFile::add_matrix(const schema::Matrix& matrix) {
  const std::vector<std::string> columns = matrix.columns();
  Handle handle = hdf5::create_matrix(handle_, matrix.path, columns.size(), matrix_chunk_rows);
  hdf5::set_attribute(handle, "columns", fmt::format("{}", fmt::join(columns, " ")));
  return arrays_.emplace_back(std::move(handle), columns.size(), matrix_chunk_rows, sizeof(double));
}

LiveFile::Array& LiveFile::add_compressed(const char* path, std::size_t width) {
  return arrays_.emplace_back(hdf5::create_compressed_matrix(handle_, path, width), width, 1,
                              sizeof(double));
}

LiveFile::Array& LiveFile::add_texts(const char* path) {
  return arrays_.emplace_back(hdf5::create_texts(handle_, path, text_chunk_rows), 1,
                              text_chunk_rows, hdf5::text_bytes);
}

void LiveFile::go_live() {
  check(H5Fstart_swmr_write(handle_), "share the file with readers");
  mark_.emplace(path_);
}

void LiveFile::with_room(std::size_t bytes, const std::function<void()>& write) {
  if (bytes == 0) return write();
  const hdf5::Reservation room(handle_, bytes);
  write();
  check(H5Fflush(handle_, H5F_SCOPE_LOCAL), "save the new rows");
}

}  // namespace halp
