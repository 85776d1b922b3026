#include "support/fork_safety.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <memory>
#include <mutex>
#include <set>

namespace halp {
namespace {

struct Shared {
  std::recursive_mutex mutex;
  std::set<int> hidden;
};

/// Never destroyed, as a thread may still be training when the process exits.
Shared& shared() {
  static auto* const instance = new Shared;
  return *instance;
}

void enter_child() {
  std::construct_at(&shared().mutex);  // It cannot be unlocked, as its owner's id has changed.
  for (const int descriptor : shared().hidden) {
    // HDF5 knows its open files by their inodes. This keeps a new file from getting the same one.
    std::array<char, 32> name{};
    std::snprintf(name.data(), name.size(), "/proc/self/fd/%d", descriptor);
    open(name.data(), O_PATH | O_CLOEXEC);
    const int scratch = memfd_create("halp", MFD_CLOEXEC);
    dup3(scratch, descriptor, O_CLOEXEC);
    close(scratch);
  }
  shared().hidden.clear();
}

[[maybe_unused]] const int registered =
    pthread_atfork([] { shared().mutex.lock(); }, [] { shared().mutex.unlock(); }, enter_child);

}  // namespace

ForkGuard::ForkGuard() { shared().mutex.lock(); }

ForkGuard::~ForkGuard() { shared().mutex.unlock(); }

void hide_from_forks(int descriptor) {
  const ForkGuard guard;
  shared().hidden.insert(descriptor);
}

void stop_hiding_from_forks(int descriptor) {
  const ForkGuard guard;
  shared().hidden.erase(descriptor);
}

}  // namespace halp
