// A library for LD_PRELOAD, which makes chosen calls on files fail. faults.py sets its variables.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

static long matches;
static long written;

static int fails_on(const char* call, const char* path) {
  const char* calls = getenv("FAULT_CALLS");
  if (!calls || !strstr(calls, call) || !strstr(path, getenv("FAULT_PATH"))) return 0;
  const long only = atol(getenv("FAULT_ONLY"));
  if (++matches != only && only != 0) return 0;
  dprintf(STDERR_FILENO, "fault in %s\n", call);
  const int error = atoi(getenv("FAULT_ERRNO"));
  if (error < 0) raise(-error);
  errno = error;
  return error > 0;
}

static int fails(const char* call, int descriptor) {
  char link[32];
  char path[4096] = "";
  snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
  return readlink(link, path, sizeof path - 1) > 0 && fails_on(call, path);
}

int flock(int descriptor, int operation) {
  return fails("flock", descriptor) ? -1 : REAL(flock)(descriptor, operation);
}

int fcntl(int descriptor, int command, ...) {
  va_list rest;
  va_start(rest, command);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  const int locks = command == F_OFD_SETLK || command == F_OFD_SETLKW || command == F_OFD_GETLK;
  return locks && fails("fcntl", descriptor) ? -1 : REAL(fcntl)(descriptor, command, argument);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = va_arg(rest, int);
  va_end(rest);
  return fails_on("open", path) ? -1 : REAL(open)(path, flags, mode);
}

ssize_t pread(int descriptor, void* bytes, size_t count, off_t offset) {
  return fails("pread", descriptor) ? -1 : REAL(pread)(descriptor, bytes, count, offset);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t count, off_t offset) {
  written += (long)count;
  return fails("pwrite", descriptor) ? -1 : REAL(pwrite)(descriptor, bytes, count, offset);
}

int fsync(int descriptor) { return fails("fsync", descriptor) ? -1 : REAL(fsync)(descriptor); }

int close(int descriptor) {
  if (!fails("close", descriptor)) return REAL(close)(descriptor);
  const int error = errno;
  REAL(close)(descriptor);
  errno = error;
  return -1;
}

int open64(const char*, int, ...) __attribute__((alias("open")));
int fcntl64(int, int, ...) __attribute__((alias("fcntl")));
ssize_t pread64(int, void*, size_t, off64_t) __attribute__((alias("pread")));
ssize_t pwrite64(int, const void*, size_t, off64_t) __attribute__((alias("pwrite")));

__attribute__((destructor)) static void report(void) {
  if (getenv("FAULT_COUNT_BYTES")) dprintf(STDERR_FILENO, "wrote %ld bytes\n", written);
}
