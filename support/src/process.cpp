#include "support/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string_view>
#include <system_error>

namespace halp {
namespace {

std::vector<char*> environment_without(const std::vector<std::string>& prefixes) {
  std::vector<char*> kept;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const auto begins_entry = [text = std::string_view(*entry)](const std::string& prefix) {
      return text.starts_with(prefix);
    };
    if (std::ranges::none_of(prefixes, begins_entry)) kept.push_back(*entry);
  }
  kept.push_back(nullptr);
  return kept;
}

}  // namespace

Process::Process(ProcessOptions options) {
  std::vector<char*> words(options.words.size() + 1);
  std::ranges::transform(options.words, words.begin(), [](auto& word) { return word.data(); });
  const std::vector<char*> environment = environment_without(options.unset);
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, no child's status can be had.

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, options.output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, options.errors, STDERR_FILENO);
  if (options.inherited >= 0) {
    posix_spawn_file_actions_adddup2(&actions, options.inherited, STDERR_FILENO + 1);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (options.own_group) posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error = posix_spawnp(&pid_, options.program.c_str(), &actions, &attributes,
                                 words.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), "cannot run " + options.program);
  }
}

Process::~Process() {
  signal(SIGKILL);
  wait();
}

void Process::signal(int number) const {
  if (pid_ != 0) kill(pid_, number);
}

int Process::wait() {
  while (pid_ != 0 && waitpid(pid_, &status_, 0) < 0 && errno == EINTR) continue;
  pid_ = 0;
  return status_;
}

}  // namespace halp
