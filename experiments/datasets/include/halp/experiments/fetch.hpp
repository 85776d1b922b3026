/// \file
/// Downloading and verifying data sets.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace halp {

/// A file of a data set. It is known by its decompressed content, as a mirror may compress it anew.
struct SourceFile {
  std::string name;         ///< Without a folder, and without `.gz`.
  std::uint64_t bytes = 0;  ///< Its size.
  std::string sha256;       ///< Its SHA-256, in lower-case hexadecimal.
};

/// Where a data set comes from, and what it must hold.
struct DataSource {
  std::string name;                ///< As given to `--dataset`.
  std::string folder;              ///< Its folder within the data directory.
  std::vector<std::string> homes;  ///< The URLs of folders that offer it, tried in turn.
  std::vector<SourceFile> files;   ///< Each is offered by itself, unless there is an archive.
  /// The name of a tar.gz that has each file as `FOLDER/NAME`.
  std::optional<std::string> archive;
  std::string suffix = ".gz";  ///< What follows the name of a file that is offered by itself.
};

/// The public source of a data set. \throws InputError with the nearest name if there is none.
const DataSource& find_source(std::string_view name);

/// The names of the source's files that, in this data directory, are missing or have other content.
/// \throws InputError if one cannot be read.
std::vector<std::string> altered_files(const DataSource& source,
                                       const std::filesystem::path& directory);

/// Where to put a data set, and how hard to try.
struct FetchOptions {
  std::filesystem::path directory;  ///< Holds a folder for each data set. It is made if need be.
  /// The http, https or file URL of a folder to use in place of all the source's homes.
  std::optional<std::string> mirror;
  std::size_t attempts = 4;  ///< For each download from each home, while its faults may pass.
  std::chrono::milliseconds first_pause{1000};  ///< Before the second attempt. Later ones double.
  /// An attempt ends after this long without a connection, or below 1 kB/s.
  std::chrono::seconds stall_limit{30};
};

/// Follows a fetch, and may stop it. The library itself prints nothing.
class FetchObserver {
 public:
  virtual ~FetchObserver() = default;

  /// An attempt to download `url` begins.
  virtual void on_download(std::string_view /*url*/) {}
  /// That many bytes have come, out of a total that is 0 if the server has not given it.
  virtual void on_progress(std::uint64_t /*bytes*/, std::uint64_t /*total*/) {}
  /// An attempt failed, and another will begin after the pause.
  virtual void on_retry(std::string_view /*cause*/, std::chrono::milliseconds /*pause*/) {}
  /// A file is in place and verified, whether it was downloaded or was there already.
  virtual void on_file(const std::filesystem::path& /*path*/, bool /*downloaded*/) {}
  /// Asked often. If it is true, fetch() throws FetchStopped.
  virtual bool should_stop() { return false; }
};

/// The observer stopped a fetch.
class FetchStopped : public std::runtime_error {
 public:
  /// With a fixed message.
  FetchStopped() : std::runtime_error("the fetch was stopped") {}
};

/// Downloads the files that are missing. Each gets its real name only once it is whole, verified
/// and on disk. Those that got so far stay, whatever is thrown; no temporary file does.
/// \throws InputError before any download, for a bad URL or directory, or a file that is there
///         already with other content. Such a file is left alone.
/// \throws std::runtime_error if no home gives the right content, or it cannot be written.
void fetch(const DataSource& source, const FetchOptions& options, FetchObserver& observer);

}  // namespace halp
