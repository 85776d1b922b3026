// An open file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace halp {

/// Owns a file descriptor. Failures throw std::system_error, which leaves the caller to name the
/// file.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  /// Opens a file with the flags of open(2). Neither exec nor fork passes it on.
  Descriptor(const std::filesystem::path& path, int flags);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }

  std::uint64_t size() const;
  /// Whether the file has lost its last name, by being removed or replaced.
  bool is_unlinked() const;
  /// Reads `count` bytes, or fewer if the file ends before them.
  std::string read_at(std::uint64_t offset, std::size_t count) const;
  void write_at(std::uint64_t offset, std::span<const char> bytes) const;
  /// Returns once what was written, through any descriptor, is on the disk.
  void sync() const;

 private:
  int number_;
};

/// A file's bytes, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

}  // namespace halp
