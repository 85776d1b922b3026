#include "support/file_lock.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cerrno>
#include <system_error>

namespace halp {

namespace fs = std::filesystem;

std::optional<Descriptor> lock_file(const fs::path& path, bool wait) try {
  Descriptor file(path, O_RDWR | O_CREAT);
  while (flock(file.number(), wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    if (errno != EINTR) break;
  }
  return file;
} catch (const std::system_error& error) {
  throw std::system_error(error.code(), fmt::format("cannot lock '{}'", path.string()));
}

void mark_as_being_written(const Descriptor& file) {
  struct flock lock = {.l_type = F_RDLCK};
  while (fcntl(file.number(), F_OFD_SETLKW, &lock) != 0 && errno == EINTR) continue;
}

bool is_being_written(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct flock lock = {.l_type = F_WRLCK};
  return fcntl(file.number(), F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

Claim claim(const Descriptor& file) {
  struct flock lock = {.l_type = F_WRLCK};
  if (fcntl(file.number(), F_OFD_SETLK, &lock) == 0) return Claim::granted;
  return errno == EAGAIN || errno == EACCES ? Claim::taken : Claim::no_locks;
}

}  // namespace halp
