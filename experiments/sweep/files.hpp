// Locking, reading and writing the small files of a sweep's folder.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace halp::cli {

/// An open file, which is closed with this.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

 private:
  int number_;
};

/// Locks a file, which it makes if need be, until every process has closed the descriptor. Without
/// `wait` it returns nothing if another has the lock. A file system without locks is trusted.
std::optional<Descriptor> lock_file(const std::filesystem::path& path, bool wait);

/// A file's bytes, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// Replaces a file so that a crash leaves the old one or the new one. One writer at a time.
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace halp::cli
