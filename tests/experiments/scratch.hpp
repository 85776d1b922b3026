// Files that a test writes for itself, and the real ones that it may be given.
#pragma once

#include <gmock/gmock.h>
#include <zlib.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "halp/emu/error.hpp"

namespace halp::test {

namespace fs = std::filesystem;

/// A new, empty folder, which goes with all that is in it.
class Scratch {
 public:
  Scratch() {
    std::string name = fs::temp_directory_path() / "halp-test-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("cannot make " + name);
    path_ = name;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }

  fs::path write(const fs::path& name, std::string_view bytes) const {
    fs::create_directories((path_ / name).parent_path());
    std::ofstream(path_ / name, std::ios::binary) << bytes;
    return path_ / name;
  }

  std::string read(const fs::path& name) const {
    std::ostringstream bytes;
    bytes << std::ifstream(path_ / name, std::ios::binary).rdbuf();
    return bytes.str();
  }

 private:
  fs::path path_;
};

inline std::string gzipped(std::string_view bytes) {
  const Scratch scratch;
  gzFile file = gzopen((scratch.path() / "file").c_str(), "wb");
  gzwrite(file, bytes.data(), static_cast<unsigned>(bytes.size()));
  gzclose(file);
  return scratch.read("file");
}

/// $HALP_DATA_DIR if it holds this folder, and else an empty path.
inline fs::path real_data(const fs::path& folder) {
  const char* directory = std::getenv("HALP_DATA_DIR");
  return directory != nullptr && fs::exists(directory / folder) ? directory : "";
}

/// Matches a function that throws an Error with all these parts in its message.
template <class Error = InputError, class... Parts>
auto fails_with(const Parts&... parts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(parts)...));
}

}  // namespace halp::test
