// The process that carries out one run of a sweep.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "sweep/plan.hpp"

namespace halp::sweep {

/// What a run may take of the machine, unless its own flags say otherwise.
struct RunShare {
  std::size_t threads;
  std::size_t cache_bytes;  // 0 for the default of halp train.
};

/// The arguments for run_in_child, with which this process starts a run whose lock it holds.
std::vector<std::string> child_arguments(const std::filesystem::path& out, const PlannedRun& run,
                                         const RunShare& share);

/// Carries out that run, and dies with the process that started this one. It prints a line for each
/// epoch, and all else to standard error. It returns once it has recorded its result, or if it is
/// told to stop, as by SIGUSR1. Whatever it throws, it has first recorded as the run's failure.
void run_in_child(std::span<const std::string> arguments);

}  // namespace halp::sweep
