#include "support/durable_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <system_error>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

void sync(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = descriptor < 0 || fsync(descriptor) != 0 ? errno : 0;
  if (descriptor >= 0) close(descriptor);
  // Some file systems cannot sync a folder, and say so with EINVAL.
  if (error != 0 && error != EINVAL) {
    throw std::system_error(error, std::generic_category(), "could not sync it");
  }
}

}  // namespace

void replace_durably(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  // The name is always the same, so that what a killed run leaves is cleared by the next.
  const fs::path temporary = path.string() + ".tmp";
  try {
    fs::remove(temporary);
    write(temporary);
    sync(temporary);
    fs::rename(temporary, path);
    sync(fs::absolute(path).parent_path());
  } catch (const std::runtime_error& error) {
    std::error_code ignored;
    fs::remove(temporary, ignored);
    throw std::runtime_error(fmt::format("cannot save '{}': {}", path.string(), error.what()));
  }
}

void require_writable_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), R_OK | W_OK | X_OK) != 0) {
    error = {errno, std::generic_category()};
  }
  if (error) {
    throw InputError(
        fmt::format("cannot save checkpoints in '{}': {}", folder.string(), error.message()));
  }
}

}  // namespace halp
