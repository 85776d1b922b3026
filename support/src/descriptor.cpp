#include "support/descriptor.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>

#include "support/fork_safety.hpp"

namespace halp {
namespace {

[[noreturn]] void fail() { throw std::system_error(errno, std::generic_category()); }

struct stat status_of(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) fail();
  return status;
}

}  // namespace

Descriptor::Descriptor(const std::filesystem::path& path, int flags) {
  const ForkGuard guard;
  // Without O_NONBLOCK, opening a pipe would wait for its other end.
  number_ = open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666);
  if (number_ < 0) fail();
  hide_from_forks(number_);
}

Descriptor::~Descriptor() {
  if (number_ < 0) return;
  const ForkGuard guard;
  stop_hiding_from_forks(number_);
  close(number_);
}

std::uint64_t Descriptor::size() const {
  return static_cast<std::uint64_t>(status_of(number_).st_size);
}

bool Descriptor::is_unlinked() const { return status_of(number_).st_nlink == 0; }

std::string Descriptor::read_at(std::uint64_t offset, std::size_t count) const {
  std::string bytes(count, '\0');
  std::size_t done = 0;
  while (done < count) {
    const ssize_t got =
        pread(number_, &bytes[done], count - done, static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail();
    if (got > 0) done += static_cast<std::size_t>(got);
  }
  bytes.resize(done);
  return bytes;
}

void Descriptor::write_at(std::uint64_t offset, std::span<const char> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t put =
        pwrite(number_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (put < 0 && errno != EINTR) fail();
    if (put > 0) done += static_cast<std::size_t>(put);
  }
}

void Descriptor::sync() const {
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (fsync(number_) != 0 && errno != EINVAL) fail();
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

}  // namespace halp
