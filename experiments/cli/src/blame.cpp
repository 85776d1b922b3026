// halp blame
#include "blame/blame.hpp"

#include <fmt/format.h>

#include "blame/report.hpp"
#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/error.hpp"

namespace halp::cli {
namespace {

struct TrialLog final : BlameObserver {
  void on_trial(const TrialResult& trial) override {
    fmt::print(stderr, "tried {}\n", trial_text(trial));
  }
};

}  // namespace

Status blame_command(std::span<const std::string> arguments) {
  std::vector<std::string> paths;
  TraceToBlame file;
  double budget = default_blame_budget;
  bool json = false;
  CommandLine line("blame", "Repeat a run with one thing changed at a time, and rank the causes");
  line.operands("TRACE", "A file from halp train --trace, finished or not", paths);
  line.option("--budget", "X",
              fmt::format("Spend at most X times the run's cost (default {})", budget),
              into(budget, parse_positive));
  line.option("--data-dir", "DIR", "Holds the run's data, and any files of its model or weights",
              text_into(file.data_directory));
  line.option("--device", "D", "cpu or cuda (default: the run's)",
              [&](const std::string& text) { file.device = device_names.parse(text); });
  add_threads_option(line, file.threads);
  line.flag("--json", "Print one JSON object", json);
  if (!line.parse(arguments)) return Status::done;
  if (paths.size() != 1) throw InputError("give one trace: halp blame TRACE");
  file.path = paths[0];
  TrialLog log;
  const Blame found = blame(file, budget, log);
  fmt::print("{}", json ? blame_json(found) + '\n' : blame_text(found));
  return Status::done;
}

}  // namespace halp::cli
