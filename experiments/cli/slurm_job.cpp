// halp slurm-job, which the job script of a sweep runs.
#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/error.hpp"
#include "sweep/runner.hpp"
#include "sweep/summary.hpp"

namespace halp::cli {

Status slurm_job_command(std::span<const std::string> arguments) {
  if (arguments.size() != 1 && arguments.size() != 4) {
    throw InputError("halp slurm-job is started by halp sweep --slurm, and not by hand");
  }
  const std::filesystem::path out = arguments[0];
  if (arguments.size() == 1) return gather(out, load_plan(plan_path(out)));

  const PlannedRun run = load_planned_run(arguments[1], parse_count(arguments[2], 0));
  const RunnerOptions options{.jobs = 1, .threads = parse_count(arguments[3])};
  return run_locally(out, {&run, 1}, options)[0].is_done() ? Status::done : Status::failed;
}

}  // namespace halp::cli
