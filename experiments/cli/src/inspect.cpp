// halp inspect
#include <fmt/format.h>

#include "command_line.hpp"
#include "commands.hpp"
#include "halp/analysis/diagnosis.hpp"
#include "halp/emu/error.hpp"
#include "run/reports.hpp"

namespace halp::cli {

Status inspect_command(std::span<const std::string> arguments) {
  std::vector<std::string> paths;
  bool json = false;
  CommandLine line("inspect", "Read a trace: its rate, any floor, and what it shows of why");
  line.operands("TRACE", "A file from halp train --trace, finished or not", paths);
  line.flag("--json", "Print one JSON object", json);
  if (!line.parse(arguments)) return Status::done;
  if (paths.empty()) throw InputError("halp inspect needs a trace, as halp train --trace writes");
  if (paths.size() > 1) throw InputError(fmt::format("unexpected argument '{}'", paths[1]));
  const Diagnosis diagnosis = diagnose(read_trace(paths[0]));
  fmt::print("{}", json ? diagnosis_json(diagnosis) + '\n' : diagnosis_text(diagnosis));
  return Status::done;
}

}  // namespace halp::cli
