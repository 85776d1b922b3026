#include "halp/experiments/fetch.hpp"

#include <archive_entry.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <openssl/sha.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <functional>
#include <thread>

#include "download.hpp"
#include "files.hpp"
#include "halp/emu/error.hpp"
#include "readers/byte_reader.hpp"
#include "support/staged_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// How the decompressed content at `path` differs from what is expected, if it does.
/// \throws InputError if it cannot be read or decompressed.
std::optional<std::string> difference(const fs::path& path, const SourceFile& expected) {
  constexpr std::size_t piece = std::size_t{1} << 20;
  const auto require = [](bool done) {
    if (!done) throw std::runtime_error("OpenSSL cannot compute a SHA-256");
  };
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  require(hash && EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1);

  ByteReader reader(path);
  std::uint64_t size = 0;
  for (std::vector<std::uint8_t> bytes; !(bytes = reader.read(piece)).empty();) {
    size += bytes.size();
    if (size > expected.bytes) return fmt::format("has more than {} bytes", expected.bytes);
    require(EVP_DigestUpdate(hash.get(), bytes.data(), bytes.size()) == 1);
  }
  if (size < expected.bytes) return fmt::format("has {} bytes, not {}", size, expected.bytes);

  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  require(EVP_DigestFinal_ex(hash.get(), digest.data(), nullptr) == 1);
  const std::string sha256 = fmt::format("{:02x}", fmt::join(digest, ""));
  if (sha256 == expected.sha256) return std::nullopt;
  return fmt::format("has the checksum {}, not {}", sha256, expected.sha256);
}

/// The most to download for this much content. Deflate and tar add far less than this margin.
std::uint64_t size_limit(std::uint64_t content_bytes) {
  return content_bytes + content_bytes / 8 + (std::uint64_t{1} << 20);
}

/// Reads a download. A server that announces no length can break off without libcurl knowing.
template <class Read>
auto read_download(const char* complaint, Read read) {
  try {
    return read();
  } catch (const InputError&) {
    throw DownloadError(DownloadError::passing, complaint);
  }
}

/// One call of fetch().
class Fetch {
 public:
  Fetch(const DataSource& source, const FetchOptions& options, FetchObserver& observer)
      : source_(source),
        options_(options),
        observer_(observer),
        homes_(options.mirror ? std::vector{*options.mirror} : source.homes),
        folder_(options.directory / source.folder) {
    if (homes_.empty() || source.files.empty() || options.attempts == 0) {
      throw InputError("a fetch needs at least one home, one file and one attempt");
    }
    for (const std::string& home : homes_) {
      url_in(home, source.archive.value_or(stored_name(source.files.front())));
    }
  }
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;
  /// An empty folder would hide a packaged copy of the data set from its loader.
  ~Fetch() {
    if (made_folder_) rmdir(folder_.c_str());
  }

  void run() {
    for (const SourceFile& file : source_.files) {
      stop_if_asked();
      if (const auto path = find_verified(file)) {
        observer_.on_file(*path, false);
      } else {
        missing_.push_back(&file);
      }
    }
    if (missing_.empty()) return;
    make_folder();
    if (source_.archive) {
      std::uint64_t bytes = 0;
      for (const SourceFile& file : source_.files) bytes += file.bytes;
      obtain(*source_.archive, size_limit(bytes), [&](StagedFile& archive) { unpack(archive); });
      return;
    }
    for (const SourceFile* file : missing_) {
      obtain(stored_name(*file), size_limit(file->bytes),
             [&](StagedFile& staged) { install(staged, *file); });
    }
  }

 private:
  std::string stored_name(const SourceFile& file) const {
    return source_.archive ? file.name : file.name + source_.suffix;
  }

  void stop_if_asked() const {
    if (observer_.should_stop()) throw FetchStopped();
  }

  /// The file that a loader would read, if there is one. \throws InputError if it is wrong.
  std::optional<fs::path> find_verified(const SourceFile& file) const {
    const auto refusal = [](std::string_view fault) {
      return InputError(fmt::format(
          "{}. It was left alone: move or delete it and fetch again, or use another --data-dir",
          fault));
    };
    std::optional<fs::path> path = find_data_file(folder_, file.name);
    if (!path) {
      const fs::path target = folder_ / stored_name(file);
      std::error_code error;
      if (!fs::exists(fs::symlink_status(target, error))) return std::nullopt;
      throw refusal(fmt::format("'{}' is in the way, and is not a file", target.string()));
    }
    std::optional<std::string> fault;
    try {
      fault = difference(*path, file);
    } catch (const InputError& error) {
      throw refusal(error.what());
    }
    if (!fault) return path;
    throw refusal(fmt::format("data file '{}' is not the published one: its content {}",
                              path->string(), *fault));
  }

  void make_folder() {
    std::error_code error;
    made_folder_ = fs::create_directories(folder_, error);
    if (!error && access(folder_.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
    if (!error) return;
    throw InputError(fmt::format("cannot write to the folder '{}': {}. Use another --data-dir",
                                 folder_.string(), error.message()));
  }

  /// Downloads `name` from each home in turn, until `use` takes it without a DownloadError.
  void obtain(const std::string& name, std::uint64_t most_bytes,
              const std::function<void(StagedFile&)>& use) {
    std::string causes;
    for (const std::string& home : homes_) {
      const std::string url = url_in(home, name);
      std::chrono::milliseconds pause = options_.first_pause;
      for (std::size_t attempt = 1;; ++attempt, pause *= 2) {
        stop_if_asked();
        try {
          StagedFile staged(folder_ / name);
          observer_.on_download(url);
          download(url, most_bytes, options_.stall_limit, observer_, staged);
          use(staged);
          return;
        } catch (const DownloadError& error) {
          if (error.kind == DownloadError::lasting || attempt == options_.attempts) {
            causes += fmt::format("\n  {}: {}", url, error.what());
            if (&home != &homes_.back()) observer_.on_retry(error.what(), 0ms);
            break;
          }
          observer_.on_retry(error.what(), pause);
        }
        wait(pause);
      }
    }
    throw std::runtime_error(fmt::format(
        "cannot fetch {}:{}\nTry again later, or give --mirror the URL of a folder that holds it",
        name, causes));
  }

  void wait(std::chrono::milliseconds pause) const {
    constexpr std::chrono::milliseconds slice = 50ms;
    for (; pause > 0ms; pause -= slice) {
      stop_if_asked();
      std::this_thread::sleep_for(std::min(pause, slice));
    }
  }

  /// Verifies a new file, and gives it its real name.
  void install(StagedFile& staged, const SourceFile& file) {
    const auto fault = read_download("its gzip stream is cut short or damaged",
                                     [&] { return difference(staged.path(), file); });
    if (fault)
      throw DownloadError(DownloadError::lasting, fmt::format("its {} {}", file.name, *fault));
    // Another program may have put the file there meanwhile.
    const std::optional<fs::path> present = find_verified(file);
    if (!present) staged.commit();
    observer_.on_file(present.value_or(staged.target()), !present);
  }

  /// Installs the missing files, and no other member. A member's name never becomes a path.
  void unpack(const StagedFile& download) {
    constexpr std::size_t piece = std::size_t{1} << 17;
    const auto checked = [](auto read) { return read_download("it is not a whole tar.gz", read); };
    ByteReader gzip = checked([&] { return ByteReader(download.path()); });
    Unpacker tar = checked([&] {
      return Unpacker([&] { return gzip.read(piece); }, archive_read_support_format_tar, "");
    });
    while (!missing_.empty()) {
      stop_if_asked();
      archive_entry* member = checked([&] { return tar.next(); });
      if (member == nullptr) {
        throw DownloadError(DownloadError::lasting,
                            fmt::format("it has no file {}/{}", source_.folder, missing_[0]->name));
      }
      const char* path = archive_entry_pathname(member);
      if (path == nullptr || archive_entry_filetype(member) != AE_IFREG) continue;
      const std::string_view name = path + (std::string_view(path).starts_with("./") ? 2 : 0);
      const auto bytes = static_cast<std::uint64_t>(archive_entry_size(member));
      const auto wanted = std::find_if(
          missing_.begin(), missing_.end(),
          [&](const SourceFile* file) { return name == source_.folder + "/" + file->name; });
      if (wanted == missing_.end()) continue;
      const SourceFile& file = **wanted;
      if (bytes != file.bytes) {
        throw DownloadError(DownloadError::lasting, fmt::format("its {} has {} bytes, not {}",
                                                                file.name, bytes, file.bytes));
      }
      StagedFile staged(folder_ / file.name);
      std::vector<char> content(piece);
      while (const std::size_t got = checked([&] { return tar.read(content.data(), piece); })) {
        staged.write(std::span(content).first(got));
      }
      install(staged, file);
      missing_.erase(wanted);
    }
  }

  const DataSource& source_;
  const FetchOptions& options_;
  FetchObserver& observer_;
  std::vector<std::string> homes_;
  fs::path folder_;
  bool made_folder_ = false;
  std::vector<const SourceFile*> missing_;
};

}  // namespace

std::vector<std::string> altered_files(const DataSource& source, const fs::path& directory) {
  std::vector<std::string> names;
  for (const SourceFile& file : source.files) {
    const std::optional<fs::path> path = find_data_file(directory / source.folder, file.name);
    if (!path || difference(*path, file)) names.push_back(file.name);
  }
  return names;
}

void fetch(const DataSource& source, const FetchOptions& options, FetchObserver& observer) {
  Fetch(source, options, observer).run();
}

}  // namespace halp
