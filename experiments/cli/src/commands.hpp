// The commands of the halp program. Each takes the arguments after its name.
#pragma once

#include <span>
#include <string>

namespace halp::cli {

/// The program's exit status.
enum class Status : int { done = 0, failed = 1, bad_input = 2, diverged = 3 };

inline Status done_if(bool succeeded) { return succeeded ? Status::done : Status::failed; }

Status train_command(std::span<const std::string> arguments);
Status predict_command(std::span<const std::string> arguments);
Status sweep_command(std::span<const std::string> arguments);
Status sweep_run_command(std::span<const std::string> arguments);
Status slurm_job_command(std::span<const std::string> arguments);
Status minbits_command(std::span<const std::string> arguments);
Status inspect_command(std::span<const std::string> arguments);
Status blame_command(std::span<const std::string> arguments);
Status round_command(std::span<const std::string> arguments);
Status formats_command(std::span<const std::string> arguments);
Status selftest_command(std::span<const std::string> arguments);
Status data_command(std::span<const std::string> arguments);
Status audit_command(std::span<const std::string> arguments);
Status reproduce_command(std::span<const std::string> arguments);

}  // namespace halp::cli
