#include "support/staged_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <random>
#include <system_error>

#include "halp/emu/error.hpp"
#include "support/file_lock.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

// A temporary name is .halp-HOST-RANDOM.part, with eight hexadecimal digits for each.
constexpr std::string_view prefix = ".halp-";
constexpr std::string_view suffix = ".part";
constexpr std::size_t name_length = prefix.size() + 8 + 1 + 8 + suffix.size();

std::string this_hosts_prefix() {
  utsname system{};
  uname(&system);
  const auto host = static_cast<std::uint32_t>(std::hash<std::string_view>{}(system.nodename));
  return fmt::format("{}{:08x}-", prefix, host);
}

fs::path folder_of(const fs::path& file) { return fs::absolute(file).parent_path(); }

/// A writer's mark may not show on another host, nor at all on a file system without locks. There
/// a file must also have been idle for far longer than any writer pauses.
void remove_abandoned_files(const fs::path& folder) {
  constexpr std::chrono::hours idle(24);
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name.size() != name_length || !name.starts_with(prefix) || !name.ends_with(suffix))
      continue;
    try {
      const Descriptor file(entry.path(), O_WRONLY | O_NOFOLLOW);
      const Claim outcome = claim(file);
      if (outcome == Claim::taken) continue;
      if ((outcome == Claim::granted && name.starts_with(this_hosts_prefix())) ||
          entry.last_write_time() < fs::file_time_type::clock::now() - idle) {
        fs::remove(entry.path());
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch)
      // It is gone already, or is another user's.
    }
  }
}

[[noreturn]] void fail() { throw std::system_error(errno, std::generic_category()); }

void sync_folder_of(const fs::path& file) {
  // A folder that may be written but not listed cannot be opened.
  if (access(folder_of(file).c_str(), R_OK) == 0) Descriptor(folder_of(file), O_RDONLY).sync();
}

}  // namespace

std::string file_stamp(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {} {}.{}", status.st_dev, status.st_ino, status.st_size,
                     status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

template <class Action>
auto StagedFile::naming_the_target(const Action& action) const {
  try {
    return action();
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), fmt::format("cannot write '{}'", target_.string()));
  }
}

StagedFile::StagedFile(fs::path target) : target_(std::move(target)), owner_(getpid()) {
  naming_the_target([this] {
    remove_abandoned_files(folder_of(target_));
    do {  // Until it is marked, another writer can take it for abandoned.
      path_ = folder_of(target_) /
              fmt::format("{}{:08x}{}", this_hosts_prefix(), std::random_device{}(), suffix);
      file_ = Descriptor(path_, O_RDWR | O_CREAT | O_EXCL);
      mark_as_being_written(file_);
    } while (file_.is_unlinked());
    // What replaces a private file is private too. Not every file system has permissions.
    if (struct stat old{}; stat(target_.c_str(), &old) == 0) {
      fchmod(file_.number(), (old.st_mode & 0666) | 0600);
    }
  });
}

StagedFile::~StagedFile() {
  if (getpid() == owner_) unlink(path_.c_str());  // After a commit there is nothing of that name.
}

void StagedFile::write(std::span<const char> bytes) {
  naming_the_target([&] { file_.write_at(written_, bytes); });
  written_ += bytes.size();
}

void StagedFile::commit() {
  naming_the_target([this] {
    file_.sync();
    fs::rename(path_, target_);
    sync_folder_of(target_);
  });
}

bool StagedFile::commit_over(const std::string& stamp) {
  return naming_the_target([&] {
    file_.sync();
    // Unlike a rename, a link fails if the name is taken. Some file systems have no links.
    if (stamp.empty() && link(path_.c_str(), target_.c_str()) == 0) {
      fs::remove(path_);
    } else {
      if (stamp.empty() && errno == EEXIST) return false;
      const bool writable = access(target_.c_str(), W_OK) == 0;
      const Descriptor old = writable ? Descriptor(target_, O_WRONLY) : Descriptor();
      if (claim(old) == Claim::taken || file_stamp(target_) != stamp) return false;
      if (rename(path_.c_str(), target_.c_str()) != 0) fail();
    }
    sync_folder_of(target_);
    return true;
  });
}

void write_file(const fs::path& path, std::string_view text) {
  StagedFile file(path);
  file.write(text);
  file.commit();
}

void require_writable_folder(const fs::path& folder, std::string_view contents) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), R_OK | W_OK | X_OK) != 0) {
    error = {errno, std::generic_category()};
  }
  if (error) {
    throw InputError(
        fmt::format("cannot save {} in '{}': {}", contents, folder.string(), error.message()));
  }
}

}  // namespace halp
