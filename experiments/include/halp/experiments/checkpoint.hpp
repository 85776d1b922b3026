/// \file
/// The HDF5 file that holds a run at the end of an epoch. docs/checkpoints.md gives its schema.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "halp/analysis/trace_rows.hpp"
#include "halp/solvers/state.hpp"

namespace halp {

/// The `checkpoint_version` of the files that this release writes, and the newest that it reads.
inline constexpr int checkpoint_version = 1;

/// The contents of a checkpoint.
struct Checkpoint {
  std::string config;          ///< The run's Experiment::describe.
  SolverState state;           ///< The solver.
  TraceRows rows;              ///< The trace so far.
  std::uint32_t checksum = 0;  ///< The CRC-32 of those three.
};

/// Writes a checkpoint. A crash at any moment leaves the old file or the new one, whole.
/// \throws std::runtime_error naming the file and the cause.
void save_checkpoint(const std::filesystem::path& path, const std::string& config,
                     const SolverState& state, const TraceRows& rows = {});

/// Reads a checkpoint. \throws InputError if it is missing, damaged or of a newer version.
Checkpoint load_checkpoint(const std::filesystem::path& path);

}  // namespace halp
