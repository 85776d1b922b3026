// halp sweep
#include <fmt/format.h>

#include <algorithm>

#include "commands.hpp"
#include "flag_setters.hpp"
#include "halp/emu/error.hpp"
#include "stop_signal.hpp"
#include "sweep/columns.hpp"
#include "sweep/slurm.hpp"
#include "sweep/spec.hpp"
#include "sweep/summary.hpp"

namespace halp::cli {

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
  if (only_gather) return gather(out, plan);
  const std::vector<RunResult> earlier =
      out.empty() ? std::vector<RunResult>(plan.runs.size()) : read_results(out, plan.runs);
  print_count(plan, earlier);
  if (dry_run) {
    list_runs(plan, earlier);
    return Status::done;
  }
  write_summary(out, plan, earlier);
  if (!carry_out(out, plan.runs, runner, slurm)) {
    return stop_signalled() ? Status::failed : Status::done;
  }
  return gather(out, plan);
}

}  // namespace halp::cli
