// The flags that the commands which train have in common.
#pragma once

#include "command_line.hpp"
#include "run/options.hpp"
#include "sweep/run_sweep.hpp"

namespace halp::cli {

/// Declares a flag that appends an option to `settings`.
void add_option_flag(CommandLine& line, const Option& option, Settings& settings);
/// Reads the flags of halp train. Returns nothing if the help was asked for, and has been printed.
std::optional<RunSpec> parse_train_flags(std::span<const std::string> arguments);

/// Declares --jobs and --threads.
void add_runner_flags(CommandLine& line, sweep::RunnerOptions& options);
/// Declares --slurm and the flags that go with it.
void add_slurm_flags(CommandLine& line, sweep::SlurmOptions& options);
/// \throws InputError if one of those was given without --slurm.
void check_slurm_flags(const sweep::SlurmOptions& options);

}  // namespace halp::cli
