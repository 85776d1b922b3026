#include "data/staged_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

namespace halp {

// The name is random, as jobs on several hosts may share a folder.
StagedFile::StagedFile(std::filesystem::path target)
    : target_(std::move(target)),
      path_(fmt::format("{}.{:08x}.part", target_.string(), std::random_device{}())),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail();
}

StagedFile::~StagedFile() {
  close(descriptor_);
  unlink(path_.c_str());  // After a commit there is nothing of that name.
}

void StagedFile::write(std::span<const char> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes = bytes.subspan(static_cast<std::size_t>(written));
  }
}

void StagedFile::commit() {
  if (fsync(descriptor_) != 0 || std::rename(path_.c_str(), target_.c_str()) != 0) fail();
  // Not every file system can sync a folder. At worst a crash then loses the file, whole.
  const int folder = open(target_.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

void StagedFile::fail() const {
  const std::error_code error(errno, std::generic_category());
  throw std::system_error(error, fmt::format("cannot write '{}'", target_.string()));
}

}  // namespace halp
