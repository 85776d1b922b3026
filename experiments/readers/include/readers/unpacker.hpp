// Decompressing a stream of bytes, with libarchive.
#pragma once

#include <archive.h>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace halp {

class Unpacker {
 public:
  /// Gives the next piece of the stream, or an empty one at its end.
  using Source = std::function<std::vector<std::uint8_t>()>;

  /// `enable` picks libarchive's formats. A fault throws an InputError that starts as `complaint`.
  Unpacker(Source source, int (*enable)(archive*), std::string complaint);
  Unpacker(Unpacker&&) = delete;  // libarchive holds its address.

  /// Moves on to the next member. Null if there is none.
  archive_entry* next();
  /// Reads up to `count` bytes of the member, and returns how many: 0 at its end.
  std::size_t read(void* to, std::size_t count);
  archive* get() const { return archive_.get(); }

 private:
  [[noreturn]] void fail() const;

  Source source_;
  std::string complaint_;
  std::vector<std::uint8_t> piece_;
  std::exception_ptr fault_;  // Of the source. It must not pass through C.
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
};

}  // namespace halp
