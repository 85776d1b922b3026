// What a process that fork() makes must not inherit: held mutexes, file locks and open writers.
#pragma once

namespace halp {

/// Holds a recursive mutex of the whole process, for which fork() also waits. Calls to HDF5 are
/// made under one, so that no child is made while another thread is inside that library.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

/// In a child of fork(), this descriptor will be a scratch file's, so the child can neither hold
/// the file's lock nor write to it. posix_spawn() can still hand it on.
void hide_from_forks(int descriptor);
/// Undoes that, if it was done. Call it before the number can be used again.
void stop_hiding_from_forks(int descriptor);

}  // namespace halp
