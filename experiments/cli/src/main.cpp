#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <vector>

#include "commands.hpp"
#include "halp/analysis/printable.hpp"
#include "halp/emu/choice.hpp"
#include "halp/emu/error.hpp"
#include "halp/experiments/experiment.hpp"

namespace halp::cli {
namespace {

struct Command {
  std::string_view name;
  std::string_view summary;
  Status (*run)(std::span<const std::string>);
};

constexpr std::array commands{
    Command{"train", "Train a model with SGD, SVRG or HALP in any format", train_command},
    Command{"predict", "Print a trained model's outputs as CSV", predict_command},
    Command{"sweep", "Train over a grid of formats, solvers, seeds or any option", sweep_command},
    Command{"minbits", "Find the fewest bits with which a solver reaches a target",
            minbits_command},
    Command{"inspect", "Read a trace: its rate, any floor, and what it shows of why",
            inspect_command},
    Command{"blame", "Find by experiment what holds a traced run back", blame_command},
    Command{"audit", "Recompute in 50 digits what a traced run believed", audit_command},
    Command{"reproduce", "Run an experiment of the paper, beside its figures", reproduce_command},
    Command{"round", "Round numbers to a format", round_command},
    Command{"formats", "Show the range and precision of one format, or of all", formats_command},
    Command{"data", "Download and verify a data set: `halp data fetch NAME`", data_command},
    Command{"selftest", "Check this machine's kernels, on the CPU or a GPU", selftest_command},
};

/// Those by which halp starts itself.
constexpr std::array internal_commands{
    Command{"sweep-run", "", sweep_run_command},
    Command{"slurm-job", "", slurm_job_command},
};

void print_usage(std::FILE* to) {
  fmt::print(to, "Exact low-precision arithmetic and bit-centred training\n\n");
  fmt::print(to, "Usage: halp COMMAND [FLAGS]\n\n");
  for (const Command& command : commands) {
    fmt::print(to, "  {:11}{}\n", command.name, command.summary);
  }
  fmt::print(to,
             "\n`halp COMMAND --help` lists a command's flags; `halp --version` the version.\n");
}

Status dispatch(std::span<const std::string> arguments) {
  if (arguments.empty()) {
    print_usage(stderr);
    return Status::bad_input;
  }
  const std::string& first = arguments[0];
  for (const Command& command : internal_commands) {
    if (first == command.name) return command.run(arguments.subspan(1));
  }
  if (first == "--help" || first == "-h" || first == "help") {
    print_usage(stdout);
  } else if (first == "--version") {
    fmt::print("halp {}\n", version());
  } else {
    return find_row("command", first, commands).run(arguments.subspan(1));
  }
  return Status::done;
}

Status report(Status status, const char* message) {
  std::fprintf(stderr, "halp: error: %s\n", printable(message).c_str());  // It may quote a file.
  return status;
}

/// If a standard stream is closed, the next file to be opened takes its place, and is printed into.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
}

Status run(int argc, char** argv) {
  fill_closed_streams();
  try {
    const Status status = dispatch(std::vector<std::string>(argv + 1, argv + argc));
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw std::runtime_error(fmt::format("cannot write the results: {}", std::strerror(errno)));
    }
    return status;
  } catch (const InputError& error) {
    return report(Status::bad_input, error.what());
  } catch (const std::bad_alloc&) {
    return report(Status::failed, "out of memory");
  } catch (const std::exception& error) {
    return report(Status::failed, error.what());
  }
}

}  // namespace
}  // namespace halp::cli

int main(int argc, char** argv) { return static_cast<int>(halp::cli::run(argc, argv)); }
