#include "sweep/files.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "support/durable_file.hpp"

namespace halp::cli {

namespace fs = std::filesystem;

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::optional<Descriptor> lock_file(const fs::path& path, bool wait) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (file.number() < 0) {
    throw std::runtime_error(
        fmt::format("cannot lock '{}': {}", path.string(), std::strerror(errno)));
  }
  while (flock(file.number(), wait ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
    if (errno == EWOULDBLOCK) return std::nullopt;
    if (errno != EINTR) break;
  }
  return file;
}

std::optional<std::string> read_file(const fs::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  std::ostringstream text;
  text << file.rdbuf();
  return std::move(text).str();
}

void write_file(const fs::path& path, std::string_view text) {
  replace_durably(path, [text](const fs::path& temporary) {
    if (!(std::ofstream(temporary, std::ios::binary) << text << std::flush)) {
      throw std::runtime_error(std::strerror(errno));
    }
  });
}

}  // namespace halp::cli
