// Writing a file that appears whole or not at all.
#pragma once

#include <filesystem>
#include <span>

namespace halp {

/// A new file under a temporary name beside its target. It is removed unless it is committed.
/// Faults throw std::system_error.
class StagedFile {
 public:
  explicit StagedFile(std::filesystem::path target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  /// The temporary name, by which what has been written can be read.
  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& target() const { return target_; }

  void write(std::span<const char> bytes);
  /// Syncs the file, renames it to its target, and syncs their folder.
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path target_;
  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace halp
