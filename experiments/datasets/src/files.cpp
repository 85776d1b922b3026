#include "files.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "support/shell.hpp"

namespace halp {

namespace fs = std::filesystem;

std::optional<fs::path> find_data_file(const fs::path& folder, std::string_view name) {
  // Some unpackers turn the dash before "idx" into a dot.
  std::string dotted(name);
  if (const std::size_t dash = name.find("-idx"); dash != std::string::npos) dotted[dash] = '.';
  for (const std::string& stem : {std::string(name), dotted}) {
    for (const char* suffix : {"", ".gz"}) {
      fs::path path = folder / (stem + suffix);
      std::error_code error;
      if (fs::is_regular_file(path, error)) return path;
    }
  }
  return std::nullopt;
}

fs::path require_data_file(const fs::path& folder, std::string_view name,
                           const DataOptions& options) {
  if (auto path = find_data_file(folder, name)) return *std::move(path);
  const std::string directory = options.directory.empty() ? "." : options.directory.string();
  throw InputError(fmt::format(
      "data file '{}' is missing, with or without .gz. Point --data-dir or HALP_DATA_DIR at the "
      "folder that holds {}/, or download it with: halp data fetch {}{}",
      (folder / name).string(), folder.filename().string(), options.name,
      directory == default_data_directory() ? "" : " --data-dir " + shell_word(directory)));
}

}  // namespace halp
