#include "halp/experiments/data_places.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

/// A symbolic link to the file.
fs::path note_for(const fs::path& file, const std::string& checksum) {
  return cache_directory() / "places" / fs::path(checksum).filename() / file.filename();
}

}  // namespace

std::string checksum_text(std::uint32_t checksum) { return fmt::format("crc32:{:08x}", checksum); }

void note_file(const fs::path& file, const std::string& checksum) {
  const fs::path note = note_for(file, checksum);
  std::error_code ignored;
  fs::create_directories(note.parent_path(), ignored);
  fs::remove(note, ignored);
  fs::create_symlink(fs::absolute(file), note, ignored);
}

void note_data_files(const DataOptions& options, const std::string& checksum) {
  if (options.arrays || !is_data_file(options.name)) return;
  note_file(options.name, checksum);
  if (!options.file.test_data.empty()) note_file(options.file.test_data, checksum);
}

fs::path locate_data_file(const fs::path& recorded, const std::string& checksum,
                          const fs::path& given, const fs::path& beside) {
  const fs::path name = recorded.filename();
  std::error_code error;
  // Traces of halp 0.1 hold the whole path, which then comes before the guesses.
  for (const fs::path& place :
       {given.empty() ? given : given / name, fs::read_symlink(note_for(name, checksum), error),
        beside / recorded, beside / name, name}) {
    if (fs::is_regular_file(place, error)) return fs::absolute(place);
  }
  throw InputError(fmt::format("the run's {} '{}' was not found: give its folder with --data-dir",
                               name.extension() == ".onnx" ? "model" : "data file", name.string()));
}

}  // namespace halp
