// An HDF5 file that only grows, and that others can read meanwhile or after its writer is killed.
#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <string>

#include "halp/analysis/hdf5.hpp"
#include "trace_schema.hpp"

namespace halp {

/// Hold a ForkGuard while making, using or destroying one.
class LiveFile {
 public:
  /// More than the index of a data set grows by for one more chunk.
  static constexpr std::size_t index_bytes = 12 << 10;

  /// A data set that grows by rows. Readers see an append as soon as it returns, and never in part.
  class Array {
   public:
    Array(const char* path, hdf5::Handle handle, std::size_t width, std::size_t chunk_rows,
          std::size_t element_bytes)
        : path_(path),
          handle_(std::move(handle)),
          width_(width),
          chunk_rows_(chunk_rows),
          element_bytes_(element_bytes) {}

    std::size_t rows() const { return rows_; }
    /// A bound on what the file grows by for this many more elements: 0 if their chunk is there.
    std::size_t growth(std::size_t elements) const;
    void append(std::span<const double> values);
    void append(std::span<const std::string> texts);

   private:
    friend LiveFile;
    void publish(std::size_t elements);

    const char* path_;
    hdf5::Handle handle_;
    std::size_t width_;
    std::size_t chunk_rows_;
    std::size_t element_bytes_;
    std::size_t rows_ = 0;
  };

  /// Creates the file, or empties it.
  explicit LiveFile(const std::filesystem::path& path);
  LiveFile(const LiveFile&) = delete;
  LiveFile& operator=(const LiveFile&) = delete;
  ~LiveFile();

  hid_t root() const { return handle_; }

  // Every data set must be added before go_live(). They last as long as the file.
  Array& add_column(const char* path, bool whole);
  Array& add_matrix(const schema::Matrix& matrix);
  Array& add_compressed(const char* path, std::size_t width);
  Array& add_texts(const char* path);

  /// From here on HDF5 orders its writes, so that the file is whole between any two of them.
  void go_live();
  /// Calls `write`, which makes the file grow by at most `bytes`; but not if there is no room.
  void with_room(std::size_t bytes, const std::function<void()>& write);
  /// Closes the file now, so that a failure is seen.
  void close();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;  // HDF5's, once the file is live.
  hdf5::Handle handle_;
  std::deque<Array> arrays_;
};

}  // namespace halp
