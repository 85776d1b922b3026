// Writing a file so that a crash at any moment leaves the old one or the new one, whole.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "support/descriptor.hpp"

namespace halp {

/// A text that changes when the file at `path` is replaced or written to. Empty if there is none.
std::string file_stamp(const std::filesystem::path& path);

/// A new file under a temporary name beside its target. It is removed unless it is committed, and
/// is_being_written() is true of it for as long as this lives, under either name.
/// Failures throw std::system_error, which names the target.
class StagedFile {
 public:
  /// Also removes the temporary files that killed writers have left in the folder.
  explicit StagedFile(std::filesystem::path target);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  /// The temporary name, by which a library can also write the file, or read it.
  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& target() const { return target_; }
  const Descriptor& descriptor() const { return file_; }

  /// Appends to what earlier calls wrote.
  void write(std::span<const char> bytes);
  /// Syncs the file, renames it to its target, and syncs their folder.
  void commit();
  /// The same, but only if the target still has this file_stamp() and nobody is writing it. Of
  /// several writers that saw the same stamp, one succeeds.
  [[nodiscard]] bool commit_over(const std::string& stamp);

 private:
  template <class Action>
  auto naming_the_target(const Action& action) const;

  std::filesystem::path target_;
  std::filesystem::path path_;
  Descriptor file_;
  std::uint64_t written_ = 0;
  pid_t owner_;
};

/// Writes or replaces a whole file through a StagedFile.
void write_file(const std::filesystem::path& path, std::string_view text);

/// Makes a folder for `contents` if there is none. \throws InputError unless it can be written.
void require_writable_folder(const std::filesystem::path& folder, std::string_view contents);

}  // namespace halp
