// halp sweep, and the two commands by which it starts its runs.
#include <fmt/format.h>

#include "commands.hpp"
#include "halp/emu/error.hpp"
#include "run_flags.hpp"
#include "support/stop_signal.hpp"
#include "sweep/one_run.hpp"
#include "sweep/summary.hpp"

namespace halp::cli {

using namespace sweep;

Status sweep_command(std::span<const std::string> arguments) {
  std::vector<std::string> files;
  std::filesystem::path out;
  RunnerOptions runner;
  SlurmOptions slurm;
  bool dry_run = false;
  bool only_gather = false;
  CommandLine line("sweep", "Train over a grid of options. Run again, it does what is missing");
  line.operands("FILE", "TOML, with fixed options under [train] and lists or ranges under [grid]",
                files);
  line.option("--out", "DIR", "Where the runs and summary.csv go", text_into(out));
  add_runner_flags(line, runner);
  line.flag("--dry-run", "Check and list the runs, and write nothing", dry_run);
  line.flag("--gather", "Summarise the results so far, and run nothing", only_gather);
  add_slurm_flags(line, slurm);
  if (!line.parse(arguments)) return Status::done;
  check_slurm_flags(slurm);
  if (files.empty()) throw InputError("halp sweep needs a file: halp sweep FILE.toml --out DIR");
  if (files.size() > 1) throw InputError(fmt::format("unexpected argument '{}'", files[1]));
  if (out.empty() && !dry_run) throw InputError("halp sweep needs --out DIR, for its results");
  if (dry_run && only_gather) throw InputError("--dry-run and --gather exclude each other");

  const Plan plan = plan_sweep_file(files[0], out);
  if (only_gather) return done_if(gather(out, plan));
  if (dry_run) {
    const auto earlier =
        out.empty() ? std::vector<RunRecord>(plan.runs.size()) : read_results(out, plan.runs);
    print_count(plan, earlier);
    list_runs(plan, earlier);
    return Status::done;
  }
  const auto results = run_sweep(out, plan, runner, slurm);
  if (!results) return done_if(!stop_signalled());
  fmt::print("{}", summary_table(plan, *results));
  return done_if(report_outcome(out, *results));
}

Status sweep_run_command(std::span<const std::string> arguments) {
  run_in_child(arguments);
  return Status::done;
}

Status slurm_job_command(std::span<const std::string> arguments) {
  if (arguments.size() != 1 && arguments.size() != 4) {
    throw InputError("halp slurm-job is started by halp sweep --slurm, and not by hand");
  }
  const std::filesystem::path out = arguments[0];
  if (arguments.size() == 1) return done_if(gather(out, load_plan(plan_path(out))));

  const PlannedRun run = load_planned_run(arguments[1], parse_count(arguments[2], 0));
  const RunnerOptions options{.jobs = 1, .threads = parse_count(arguments[3])};
  return done_if(run_locally(out, {&run, 1}, options)[0].is_done());
}

}  // namespace halp::cli
