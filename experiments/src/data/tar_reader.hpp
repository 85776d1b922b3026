// Reading a downloaded tar.gz, with libarchive.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "support/staged_file.hpp"

struct archive;

namespace halp {

/// The regular files of an archive, in order. It never makes a file itself, so a member's name
/// cannot decide where anything is written. Faults throw DownloadError.
class TarReader {
 public:
  struct Member {
    std::string name;  ///< Without a leading "./".
    std::uint64_t bytes;
  };

  explicit TarReader(const std::filesystem::path& path);

  /// Moves on to the next member, if there is one.
  std::optional<Member> next();
  /// Writes the present member's content.
  void copy(StagedFile& to);

 private:
  [[noreturn]] void fail() const;

  std::unique_ptr<archive, int (*)(archive*)> archive_;
};

}  // namespace halp
