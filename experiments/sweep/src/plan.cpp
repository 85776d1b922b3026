#include "sweep/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <map>
#include <set>

#include "halp/analysis/printable.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/experiments/experiment.hpp"
#include "options.hpp"
#include "records.hpp"
#include "spec.hpp"
#include "support/progress.hpp"
#include "support/text.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;

/// A run whose options are sound. Its data are yet to be seen.
struct CheckedRun {
  PlannedRun run;
  ResolvedRun resolved;
  std::string problem;  // The same for runs with the same data and model.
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
Settings portable(const Settings& asked, const ResolvedRun& resolved) {
  Settings settings;
  for (const auto& [option, value] : asked) {
    if (option->name == "data_dir") continue;
    settings.push_back({option, is_path(*option, value) ? fs::absolute(value).string() : value});
  }
  if (resolved.resnet.load && resolved.resnet.folder == ".") {
    settings.push_back(make_setting("resnet_save_ckpt_path", fs::current_path()));
  }
  settings.push_back(make_setting("data_dir", fs::absolute(resolved.data.directory)));
  return settings;
}

/// `models` keeps the ONNX files that have been read, by name, as all runs may have the same one.
CheckedRun check_run(const RunRequest& asked, std::map<std::string, OnnxModel>& models) {
  for (const Setting& setting : asked.settings) require_sweepable(*setting.option);
  RunSpec spec = make_spec(asked.settings);
  if (spec.resnet.save && spec.resnet.folder) {
    throw InputError("a sweep saves each ResNet in its run's folder: drop --resnet-save-ckpt-path");
  }
  spec.output.trace = "trace.h5";
  if (spec.takes_onnx()) spec.onnx = models.try_emplace(spec.model, spec.model).first->second;
  CheckedRun checked{{}, ResolvedRun(std::move(spec))};
  const ResolvedRun& config = checked.resolved;
  require_valid(config.output);
  PlannedRun& run = checked.run;
  run.settings = portable(asked.settings, config);
  for (const Setting& setting : run.settings) {
    if ((setting.option->ignored_by & loading) == 0) checked.problem += setting.flag() + '\0';
  }
  // The seed of a shuffle decides which examples a limit keeps.
  if (config.data.shuffle_seed) checked.problem += std::to_string(config.solver.seed);

  const Format format = swept_format(asked.labels, config.solver.precision);
  run.labels = asked.labels;
  run.epochs = config.solver.epochs;
  run.solver = config.solver.solver.name;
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
  return std::ranges::count(request.settings, find_option("edition"), &Setting::option) > 0 ||
         std::ranges::count(request.labels, "edition", &Label::axis) > 0;
}

RunRequest in_edition_1(RunRequest request) {
  request.settings.insert(request.settings.begin(), make_setting("edition", "1"));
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
  std::function<void()> poll;
  std::string problem;
  std::optional<Experiment> experiment;
  std::set<std::string> warned;
  std::map<std::string, OnnxModel> models;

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
      RunSpec spec = make_spec(checked.run.settings);
      spec.onnx = checked.resolved.onnx;
      spec.device = Device::cpu;
      spec.data.poll = poll;
      experiment.emplace(ResolvedRun(std::move(spec)));
      problem = checked.problem;
    }
    checked.run.id = run_id(experiment->describe(checked.resolved), checked.resolved);
    return std::move(checked.run);
  }
};

Planner::Planner(fs::path out, std::function<void()> poll)
    : out_(std::move(out)), known_(new Known{std::move(poll)}) {}

Planner::~Planner() = default;

// Edition 1 is tried first, as the current one may refuse the data. What edition 1 refuses was
// never stored, and is left for the current one to judge.
void Planner::keep_stored_editions(std::vector<RunRequest>& requests) {
  std::map<std::string, std::vector<std::size_t>> by_problem;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    if (chooses_edition(requests[i])) continue;
    try {
      const std::string problem = check_run(in_edition_1(requests[i]), known_->models).problem;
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
        if (!fs::exists(run_folder(out_, known_->name(check_run(request, known_->models)).id)))
          continue;
        requests[i] = std::move(request);
        ++kept;
      }
    } catch (const InputError&) {
      continue;
    }
  }
  if (kept == 0) return;
  fmt::print(stderr,
             "halp: keeping the defaults of halp 0.1 (--edition=1) for {} that it stored here\n",
             counted(kept, "run"));
}

std::vector<PlannedRun> Planner::plan(std::vector<RunRequest> requests) {
  if (!out_.empty() && first_edition_of(out_) == 1) keep_stored_editions(requests);
  ProgressBar bar;
  std::size_t steps = 0;
  const auto step = [&] {
    known_->poll();
    if (++steps > 1000 && bar.is_due()) {
      bar.show("checking the runs", double(steps), 2 * double(requests.size()));
    }
  };
  // A resolved run takes kilobytes, so it is made twice rather than kept.
  std::map<std::string, std::vector<std::size_t>> by_problem;
  for (std::size_t i = 0; i < requests.size(); ++i, step()) {
    const CheckedRun checked =
        naming_the_run(requests[i], [&] { return check_run(requests[i], known_->models); });
    by_problem[checked.problem].push_back(i);
    known_->warn(checked.resolved.warnings, bar);
  }
  std::vector<PlannedRun> runs(requests.size());
  for (const auto& group : by_problem) {
    for (const std::size_t i : group.second) {
      runs[i] = naming_the_run(
          requests[i], [&] { return known_->name(check_run(requests[i], known_->models)); });
      known_->warn(known_->experiment->config().warnings, bar);
      requests[i] = {};
      step();
    }
  }
  return runs;
}

Plan plan_sweep_file(const fs::path& path, const fs::path& out) {
  return plan_sweep(read_sweep_file(path), path, out);
}

Plan plan_sweep(std::string_view text, const fs::path& path, const fs::path& out,
                const std::function<void()>& poll) {
  Grid grid = parse_grid(text, path);
  for (const std::string& warning : grid.warnings) {
    fmt::print(stderr, "halp: warning: {}\n", printable(warning));
  }
  try {
    return {grid.name, Planner(out, poll).plan(std::move(grid.runs))};
  } catch (const InputError& error) {
    if (path.empty()) throw;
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

}  // namespace halp::sweep
