#include "data/tar_reader.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <vector>

#include "data/download.hpp"

namespace halp {
namespace {

constexpr std::size_t piece = std::size_t{1} << 17;

}  // namespace

TarReader::TarReader(const std::filesystem::path& path)
    : archive_(archive_read_new(), archive_read_free) {
  if (!archive_) throw std::bad_alloc();
  archive_read_support_filter_gzip(archive_.get());
  archive_read_support_format_tar(archive_.get());
  if (archive_read_open_filename(archive_.get(), path.c_str(), piece) != ARCHIVE_OK) fail();
}

std::optional<TarReader::Member> TarReader::next() {
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return std::nullopt;
    if (status != ARCHIVE_OK && status != ARCHIVE_WARN) fail();
    const char* path = archive_entry_pathname(entry);
    if (path == nullptr || archive_entry_filetype(entry) != AE_IFREG) continue;
    std::string_view name = path;
    if (name.starts_with("./")) name.remove_prefix(2);
    return Member{std::string(name), static_cast<std::uint64_t>(archive_entry_size(entry))};
  }
}

void TarReader::copy(StagedFile& to) {
  std::vector<char> bytes(piece);
  while (const la_ssize_t count = archive_read_data(archive_.get(), bytes.data(), bytes.size())) {
    if (count < 0) fail();
    to.write(std::span(bytes).first(static_cast<std::size_t>(count)));
  }
}

void TarReader::fail() const {
  const char* cause = archive_error_string(archive_.get());
  throw DownloadError(DownloadError::passing,
                      fmt::format("it is not a whole tar.gz: {}", cause ? cause : "unknown fault"));
}

}  // namespace halp
