#include "run_flags.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp::cli {
namespace {

std::string default_text(const OptionValue& value) {
  std::string text;
  if (const auto* whole = std::get_if<std::uint64_t>(&value)) text = std::to_string(*whole);
  if (const auto* number = std::get_if<double>(&value)) text = fmt::format("{}", *number);
  if (const auto* name = std::get_if<std::string>(&value)) text = *name;
  return text.empty() ? text : fmt::format(" (default {})", text);
}

std::string checked_sbatch_option(const std::string& text) {
  if (!text.starts_with("--") || text.size() == 2) {
    throw InputError(fmt::format("'{}' is not a long option, as in --sbatch=--qos=high", text));
  }
  for (const std::string_view ours : {"--array", "--clusters", "--dependency", "--job-name",
                                      "--output", "--test-only", "--wait", "--wrap"}) {
    if (text.substr(0, text.find('=')) == ours) {
      throw InputError(fmt::format("{} would keep halp from following its jobs", ours));
    }
  }
  return text;
}

}  // namespace

void add_option_flag(CommandLine& line, const Option& option, Settings& settings) {
  const std::string names =
      option.alias.empty() ? option.flag() : fmt::format("-{},{}", option.alias, option.flag());
  if (option.type == Option::Type::flag) {
    return line.flag(names, option.help, [&] { settings.push_back({&option}); });
  }
  line.option(names, option.placeholder, option.help + default_text(option.fallback),
              [&](const std::string& text) {
                settings.push_back({&option, text});
              });
}

std::optional<RunSpec> parse_train_flags(std::span<const std::string> arguments) {
  Settings settings;
  CommandLine line("train", "Train a model with SGD, SVRG or HALP in any format");
  for (const Option& option : run_options()) {
    line.group(option.group);
    add_option_flag(line, option, settings);
  }
  if (!line.parse(arguments)) return std::nullopt;
  return make_spec(settings);
}

void add_runner_flags(CommandLine& line, sweep::RunnerOptions& options) {
  line.option("-j,--jobs", "N", "Runs at once (default: one for each core, or 1 on a GPU)",
              count_into(options.jobs));
  line.option("--threads", "N", "CPU threads of each run (default: the cores, shared out)",
              count_into(options.threads));
}

void add_slurm_flags(CommandLine& line, sweep::SlurmOptions& options) {
  const auto pass_on = [&](const std::string& name, const std::string& value,
                           const std::string& help) {
    line.option(name, value, help, [&options, name](const std::string& text) {
      options.sbatch.push_back(name + '=' + text);
    });
  };
  line.group("Slurm");
  line.flag("--slurm", "Submit job arrays: at most --jobs tasks at once, each with --threads CPUs",
            options.enabled);
  line.flag("--no-wait", "Submit and leave. A last job writes the summary", options.no_wait);
  pass_on("--partition", "NAME", "The partition");
  pass_on("--time", "TIME", "Time limit of each task, such as 30 or 2:00:00");
  line.option("--gpus", "[TYPE:]N", "GPUs of each task", text_into(options.gpus));
  pass_on("--mem", "SIZE", "Memory of each task, such as 4G");
  pass_on("--account", "NAME", "The account to charge");
  line.option("--sbatch", "OPTION", "Any other option, as in --sbatch=--qos=high. Repeatable",
              [&options](const std::string& text) {
                options.sbatch.push_back(checked_sbatch_option(text));
              });
  line.option("--array-size", "N", "Most tasks in an array (default: the cluster's limit)",
              count_into(options.array_size));
}

void check_slurm_flags(const sweep::SlurmOptions& options) {
  const auto refuse = [](const std::string& flag) { throw InputError(flag + " needs --slurm"); };
  if (options.enabled) return;
  if (options.no_wait) refuse("--no-wait");
  if (!options.gpus.empty()) refuse("--gpus");
  if (options.array_size > 0) refuse("--array-size");
  if (!options.sbatch.empty()) refuse(options.sbatch.front());
}

}  // namespace halp::cli
