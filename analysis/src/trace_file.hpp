// A trace as a file: who is writing it, and how to open it in any state.
#pragma once

#include <filesystem>
#include <string_view>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"

namespace halp {

/// While it lives, and no longer than the process, is_being_written() is true of a file.
class WriterMark {
 public:
  explicit WriterMark(const std::filesystem::path& path);
  WriterMark(const WriterMark&) = delete;
  WriterMark& operator=(const WriterMark&) = delete;
  ~WriterMark();

 private:
  int descriptor_;
};

bool is_being_written(const std::filesystem::path& path);

/// The error for a trace that cannot be read.
InputError unreadable_trace(const std::filesystem::path& path, std::string_view cause);

/// Opens a trace to read, whether it is closed, live or was left by a kill.
/// \throws InputError if it is no trace, is cut short or is too new; std::runtime_error if damaged.
hdf5::Handle open_trace(const std::filesystem::path& path);

}  // namespace halp
