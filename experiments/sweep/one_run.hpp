// The process that carries out one run of a sweep: the hidden command `halp sweep-run`.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "sweep/plan.hpp"

namespace halp::cli {

/// What a run may take of the machine, unless its own flags say otherwise.
struct RunShare {
  std::size_t threads;
  std::size_t cache_bytes;  // 0 for the default of halp train.
};

/// The command line with which this process starts a run whose lock it holds.
///
/// The run prints a line for each epoch, and all else to standard error. It exits with status 0
/// once it has recorded its result, or if it was told to stop, as by SIGUSR1. It dies with this
/// process.
std::vector<std::string> run_command_line(const std::filesystem::path& out, const PlannedRun& run,
                                          const RunShare& share);

}  // namespace halp::cli
