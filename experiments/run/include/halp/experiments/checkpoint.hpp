/// \file
/// The HDF5 file that holds a run at the end of an epoch. docs/checkpoints.md gives its schema.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "halp/analysis/trace_rows.hpp"
#include "halp/emu/error.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

/// The newest `checkpoint_version` that this release reads. A file of version 1 holds the trace's
/// rows itself, and one of version 2 has them in a row log beside it.
inline constexpr int checkpoint_version = 2;

/// The start of a row log, which holds a checkpoint's rows.
struct RowLogExtent {
  std::int64_t number = 0;     ///< The N of its name, `checkpoint-N.rows`.
  std::uint64_t bytes = 0;     ///< How much of it is meant.
  std::uint32_t checksum = 0;  ///< The CRC-32 of those bytes.
};

/// The contents of a checkpoint.
struct Checkpoint {
  std::string config;               ///< The run's Experiment::describe.
  SolverState state;                ///< The solver.
  TraceRows rows;                   ///< The trace so far.
  std::uint32_t checksum = 0;       ///< The CRC-32 of those three, but for any rows in a log.
  std::optional<RowLogExtent> log;  ///< Where the rows were, if not in the file.
};

/// A file was read, and is no whole checkpoint. Trying again will not help.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// Checks that a checkpoint may be saved at `path` if the user allows replacing one.
/// \throws InputError if a file of another kind is there, or one that cannot be read.
void require_checkpoint_or_nothing(const std::filesystem::path& path);

/// Writes a checkpoint, in one file. A crash at any moment leaves the old file or the new one,
/// whole. \throws InputError as require_checkpoint_or_nothing does, and std::runtime_error naming
/// the file and the cause.
void save_checkpoint(const std::filesystem::path& path, const std::string& config,
                     const SolverState& state, const TraceRows& rows = {});
/// Writes one whose rows are in a log in the same folder, over whatever file is at `path`.
void save_checkpoint(const std::filesystem::path& path, const std::string& config,
                     const SolverState& state, const RowLogExtent& log);

/// Reads a checkpoint. \throws DamagedCheckpoint, or a plain InputError if it is missing, cannot be
/// read just now or is of a newer version.
Checkpoint load_checkpoint(const std::filesystem::path& path);

}  // namespace halp
