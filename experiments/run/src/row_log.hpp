// The file beside a checkpoint that holds the trace's rows. docs/checkpoints.md gives its format.
//
// It only grows, so each epoch's rows are written once. A checkpoint names the part of it that is
// its own, and is committed after that part is synced: what a crash leaves beyond is ignored.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "halp/experiments/checkpoint.hpp"

namespace halp {

/// Whether this is a name that a row log can have.
bool is_row_log_name(const std::filesystem::path& name);

/// Reads the rows of a checkpoint in `folder`. \throws std::system_error if the file cannot be
/// read, and any other std::runtime_error if it is missing or damaged.
TraceRows read_row_log(const std::filesystem::path& folder, const RowLogExtent& extent);

class RowLog {
 public:
  /// A new log, which is made at the first append, under a name that no file has.
  explicit RowLog(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// Goes on with the log of a checkpoint instead, whose `rows` have been read from it.
  void adopt(const RowLogExtent& extent, const TraceRows& rows);
  /// Writes and syncs those of `rows` that are new. Returns the extent that holds them all.
  RowLogExtent append(const TraceRows& rows);
  /// Removes the folder's other logs. Call it once the checkpoint names this one.
  void remove_others() const;

 private:
  std::filesystem::path folder_;
  std::optional<RowLogExtent> extent_;
  std::vector<std::size_t> logged_;  // The bytes of each block that are in the file.
};

}  // namespace halp
