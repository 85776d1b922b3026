#include "support/available_memory.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>

namespace halp {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

/// The number after `key` at the start of a line; with no key, that at the start of the file.
std::optional<std::size_t> read_number(const fs::path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::size_t number = 0;
    if (line.starts_with(key) && std::istringstream(line.substr(key.size())) >> number)
      return number;
  }
  return std::nullopt;
}

std::size_t room(std::size_t limit, std::size_t used) { return limit - std::min(limit, used); }

std::size_t system_room(const fs::path& root) {
  if (const auto kib = read_number(root / "proc/meminfo", "MemAvailable:")) return *kib * 1024;
  const auto pages = sysconf(_SC_PHYS_PAGES);
  return pages > 0 ? static_cast<std::size_t>(pages * sysconf(_SC_PAGESIZE)) : unlimited;
}

/// Where one version of control groups keeps its figures.
struct GroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* reclaimable;  // The usage counts cached files, which the kernel drops when it must.
};

std::size_t group_room(const fs::path& root, const GroupFiles& files, fs::path group) {
  std::size_t least = unlimited;
  // The limits of the enclosing groups hold too. In a container the mount is itself the group.
  for (;; group = group.parent_path()) {
    const fs::path folder = root / files.mount / group;
    if (const auto limit = read_number(folder / files.limit)) {
      const std::size_t used =
          room(read_number(folder / files.usage).value_or(0),
               read_number(folder / "memory.stat", files.reclaimable).value_or(0));
      least = std::min(least, room(*limit, used));
    }
    if (group.empty()) return least;
  }
}

std::size_t groups_room(const fs::path& root) {
  constexpr GroupFiles version_1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                                 "memory.usage_in_bytes", "total_inactive_file "};
  constexpr GroupFiles version_2{"sys/fs/cgroup", "memory.max", "memory.current", "inactive_file "};
  std::size_t least = unlimited;
  std::ifstream file(root / "proc/self/cgroup");
  // Each line is "id:controllers:path".
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (!controllers.empty() && controllers.find("memory") == std::string::npos) continue;
    least = std::min(least, group_room(root, controllers.empty() ? version_2 : version_1,
                                       fs::path(path).relative_path()));
  }
  return least;
}

std::size_t limit_room(const fs::path& root, int resource, std::string_view used) {
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return unlimited;
  return room(limit.rlim_cur, read_number(root / "proc/self/status", used).value_or(0) * 1024);
}

}  // namespace

std::size_t available_memory(const fs::path& root) {
  return std::min({system_room(root), groups_room(root), limit_room(root, RLIMIT_AS, "VmSize:"),
                   limit_room(root, RLIMIT_DATA, "VmData:")});
}

}  // namespace halp
