#include "sweep/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include "counted.hpp"
#include "halp/analysis/printable.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/experiment.hpp"
#include "progress.hpp"
#include "sweep/options.hpp"
#include "sweep/records.hpp"
#include "sweep/spec.hpp"
#include "train_files.hpp"
#include "train_flags.hpp"

namespace halp::cli {
namespace {

namespace fs = std::filesystem;

/// A run whose options are sound. Its data are yet to be seen.
struct CheckedRun {
  PlannedRun run;
  TrainRequest request;  // Resolved.
  std::string problem;   // The same for runs with the same data and model.
  std::vector<std::string> warnings;
};

std::string format_axis_of(Role role) { return fmt::format("{}_format", role_names.name(role)); }

/// The format that a run stands for among the others.
Format swept_format(const std::vector<Label>& labels, const PrecisionPolicy& policy) {
  const std::string axis = swept_role_axis(labels);
  for (const Role role : all_roles) {
    if (axis == format_axis_of(role)) return policy[role].format;
  }
  return policy[Role::weight].format;
}

/// Stochastic rounding makes a format saturate, but does not make it another to the user.
std::string plain_name(Format format) {
  std::string name = format_spec(format);
  const std::size_t at = name.find(":sat");
  return at == std::string::npos ? name : name.erase(at, 4);
}

/// The run is to mean the same in another working folder, and with another $HALP_DATA_DIR.
std::vector<std::string> portable_flags(const CommandLine& line, const TrainConfig& resolved,
                                        std::string& problem) {
  std::vector<std::string> flags;
  for (const std::string& word : line.given()) {
    const std::string name = word.substr(0, word.find('='));
    const auto& flag = *std::ranges::find(line.flags(), name, &CommandLine::Flag::name);
    require_sweepable(flag);
    if (name == "--data-dir") continue;
    const std::string value = word.substr(std::min(name.size() + 1, word.size()));
    flags.push_back(is_path(flag, value) ? name + '=' + fs::absolute(value).string() : word);
    if (shapes_problem(flag)) problem += flags.back() + '\0';
  }
  if (resolved.resnet.load && resolved.resnet.folder == ".") {
    flags.push_back("--resnet-save-ckpt-path=" + fs::current_path().string());
  }
  flags.push_back("--data-dir=" + fs::absolute(resolved.data.directory).string());
  problem += flags.back();
  // The seed of a shuffle decides which examples a limit keeps.
  if (resolved.data.shuffle_seed) problem += '\0' + std::to_string(resolved.solver.seed);
  return flags;
}

CheckedRun check_run(const RunRequest& asked) {
  TrainFlags flags;
  std::optional<TrainRequest> request = flags.parse(asked.flags);
  if (!request) throw InputError("--help is not an option of a run");
  CheckedRun checked{{}, std::move(*request), {}, {}};
  TrainConfig& config = checked.request.config;
  if (config.resnet.save && config.resnet.folder) {
    throw InputError("a sweep saves each ResNet in its run's folder: drop --resnet-save-ckpt-path");
  }
  checked.warnings = resolve(config);
  PlannedRun& run = checked.run;
  run.flags = portable_flags(flags.line(), config, checked.problem);
  checked.request.trace = "trace.h5";
  require_valid_extras(checked.request);

  const Format format = swept_format(asked.labels, config.solver.precision);
  run.labels = asked.labels;
  run.epochs = config.solver.epochs;
  run.solver = config.solver.solver;
  run.seed = config.solver.seed;
  run.format = plain_name(format);
  run.exponent_bits = format.exponent_bits;
  run.mantissa_bits = format.mantissa_bits;
  run.bits = format.bits_per_value();
  return checked;
}

std::string read_sweep_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(largest_sweep_file + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.is_open() || file.bad()) {
    throw InputError(
        fmt::format("cannot read the sweep file '{}': {}", path.string(), std::strerror(errno)));
  }
  text.resize(static_cast<std::size_t>(file.gcount()));
  return text;
}

bool chooses_edition(const RunRequest& request) {
  const auto is_edition = [](const std::string& word) { return word.starts_with("--edition"); };
  return std::ranges::any_of(request.flags, is_edition) ||
         std::ranges::count(request.labels, "edition", &Label::axis) > 0;
}

RunRequest in_edition_1(RunRequest request) {
  request.flags.emplace(request.flags.begin(), edition_1_flag);
  return request;
}

template <class Work>
auto naming_the_run(const RunRequest& request, const Work& work) {
  try {
    return work();
  } catch (const InputError& error) {
    if (request.labels.empty()) throw;
    throw InputError(fmt::format("the run {}: {}", labels_text(request.labels), error.what()));
  }
}

}  // namespace

/// The problem that was loaded last. One at a time, as each may fill the memory.
struct Planner::Known {
  std::string problem;
  std::optional<Experiment> experiment;
  std::set<std::string> warned;

  void warn(const std::vector<std::string>& warnings, ProgressBar& bar) {
    for (const std::string& warning : warnings) {
      if (!warned.insert(warning).second) continue;
      bar.clear();
      fmt::print(stderr, "halp: warning: {}\n", printable(warning));
    }
  }

  PlannedRun name(CheckedRun checked) {
    if (!experiment || problem != checked.problem) {
      experiment.reset();
      TrainConfig config = parse_train_flags(checked.run.flags)->config;
      config.device = Device::cpu;
      experiment.emplace(std::move(config));
      problem = checked.problem;
    }
    checked.run.id = run_id(experiment->describe(checked.request.config), checked.request);
    return std::move(checked.run);
  }
};

Planner::Planner(fs::path out) : out_(std::move(out)), known_(std::make_unique<Known>()) {}

Planner::~Planner() = default;

// Edition 1 is tried first, as the current one may refuse the data. What edition 1 refuses was
// never stored, and is left for the current one to judge.
void Planner::keep_stored_editions(std::vector<RunRequest>& requests) {
  std::map<std::string, std::vector<std::size_t>> by_problem;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    if (chooses_edition(requests[i])) continue;
    try {
      const std::string problem = check_run(in_edition_1(requests[i])).problem;
      by_problem[problem].push_back(i);
    } catch (const InputError&) {
      continue;
    }
  }
  std::size_t kept = 0;
  for (const auto& group : by_problem) {
    try {
      for (const std::size_t i : group.second) {
        RunRequest request = in_edition_1(requests[i]);
        if (!fs::exists(run_folder(out_, known_->name(check_run(request)).id))) continue;
        requests[i] = std::move(request);
        ++kept;
      }
    } catch (const InputError&) {
      continue;
    }
  }
  if (kept == 0) return;
  fmt::print(stderr, "halp: keeping the defaults of halp 0.1 ({}) for {} that it stored here\n",
             edition_1_flag, counted(kept, "run"));
}

std::vector<PlannedRun> Planner::plan(std::vector<RunRequest> requests) {
  if (!out_.empty() && first_edition_of(out_) == 1) keep_stored_editions(requests);
  ProgressBar bar;
  std::size_t steps = 0;
  const auto step = [&] {
    if (++steps > 1000 && bar.is_due()) {
      bar.show("checking the runs", double(steps), 2 * double(requests.size()));
    }
  };
  // A resolved run takes kilobytes, so it is made twice rather than kept.
  std::map<std::string, std::vector<std::size_t>> by_problem;
  for (std::size_t i = 0; i < requests.size(); ++i, step()) {
    const CheckedRun checked = naming_the_run(requests[i], [&] { return check_run(requests[i]); });
    by_problem[checked.problem].push_back(i);
    known_->warn(checked.warnings, bar);
  }
  std::vector<PlannedRun> runs(requests.size());
  for (const auto& group : by_problem) {
    for (const std::size_t i : group.second) {
      runs[i] = naming_the_run(requests[i], [&] { return known_->name(check_run(requests[i])); });
      known_->warn(known_->experiment->warnings(), bar);
      requests[i] = {};
      step();
    }
  }
  return runs;
}

Plan plan_sweep_file(const fs::path& path, const fs::path& out) {
  Grid grid = parse_grid(read_sweep_file(path), path);
  for (const std::string& warning : grid.warnings) {
    fmt::print(stderr, "halp: warning: {}\n", printable(warning));
  }
  try {
    return {grid.name, Planner(out).plan(std::move(grid.runs))};
  } catch (const InputError& error) {
    throw InputError(fmt::format("{}: {}", path.string(), error.what()));
  }
}

std::string swept_role_axis(const std::vector<Label>& labels) {
  const auto varies = [&labels](std::string_view axis) {
    return std::ranges::count(labels, axis, &Label::axis) > 0;
  };
  if (varies("format") || varies("exponent_bits") || varies("mantissa_bits")) return "";
  for (const Role role : all_roles) {
    if (varies(format_axis_of(role))) return format_axis_of(role);
  }
  return "";
}

std::string labels_text(const std::vector<Label>& labels) {
  std::string text;
  for (const Label& label : labels) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", label.axis, label.value);
  }
  return one_line(text);
}

std::string one_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace(line, '\n', ' ');
  std::ranges::replace(line, '\t', ' ');
  return line;
}

}  // namespace halp::cli
