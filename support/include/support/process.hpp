// Starting other programs. No shell is involved, so every word arrives as it is.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace halp {

/// What a Process runs. Its standard input is empty.
struct ProcessOptions {
  std::string program;             ///< A path, or a name to look for on the PATH.
  std::vector<std::string> words;  ///< Its arguments, after the name that it is to go by.
  int output;                      ///< The descriptor that becomes its standard output.
  int errors;                      ///< The descriptor that becomes its standard error.
  int inherited = -1;              ///< One more for it to hold open, such as a lock's.
  /// It gets our environment, less the "NAME=value" entries that begin with one of these.
  std::vector<std::string> unset{};
  bool own_group = false;  ///< Whether to keep it from the terminal's signals, such as Ctrl-C.
};

/// A child process. It is killed if this is destroyed before wait() is called.
class Process {
 public:
  /// \throws std::system_error if the program cannot be started.
  explicit Process(ProcessOptions options);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  /// Sends it a signal, unless wait() has seen it end.
  void signal(int number) const;
  /// Waits for its end, and returns its status as waitpid gives it.
  int wait();

 private:
  pid_t pid_ = 0;
  int status_ = 0;
};

}  // namespace halp
