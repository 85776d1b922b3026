// halp minbits
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <set>
#include <system_error>

#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/error.hpp"
#include "halp/nn/models.hpp"
#include "minbits_report.hpp"
#include "run_flags.hpp"
#include "support/stop_signal.hpp"
#include "sweep/range_text.hpp"
#include "sweep/runner.hpp"
#include "sweep/summary.hpp"

namespace halp::cli {
namespace {

using namespace sweep;
namespace fs = std::filesystem;

/// With these, even the widest range of formats stays within most_runs.
constexpr std::size_t most_seeds = 100;
constexpr std::uint32_t default_seeds = 5;

struct MinbitsRequest {
  Target target;
  Widths least{2, 1};
  Widths most{8, 23};
  std::optional<Role> role;
  std::set<std::uint32_t> seeds;
  fs::path out;
  RunnerOptions runner;
  bool json = false;
  Settings settings;  // Those of halp train.

  std::string format_option() const {
    return role ? fmt::format("{}_format", role_names.name(*role)) : "format";
  }
};

/// Takes "2..8" or "5" for one field of the least and the most.
CommandLine::Setter widths_into(MinbitsRequest& request, int Widths::*field, int lowest,
                                int highest) {
  return [=, &request](const std::string& text) {
    const RangeText range(text);
    const auto width = [&](double index) {
      const std::string word = range.at(static_cast<std::uint64_t>(index));
      for (int bits = lowest; bits <= highest; ++bits) {
        if (word == std::to_string(bits)) return bits;
      }
      throw InputError(fmt::format("'{}' is not a range within {}..{}", text, lowest, highest));
    };
    request.least.*field = width(0);
    request.most.*field = width(range.size() - 1);
  };
}

/// Such as "1..3" or "1,7,20..22".
std::set<std::uint32_t> parse_seeds(std::string_view text) {
  std::set<std::uint32_t> seeds;
  for (const std::string& part : split(text, ',')) {
    const RangeText range(part);
    if (range.size() + double(seeds.size()) > most_seeds) {
      throw InputError(fmt::format("'{}' is more than {} seeds", text, most_seeds));
    }
    for (std::uint64_t i = 0; double(i) < range.size(); ++i) {
      seeds.insert(parse_count(range.at(i), 0));
    }
  }
  if (text.find_first_of(",.") == std::string_view::npos) {
    throw InputError(
        fmt::format("write 1..{0} for so many seeds, or --seed {0} for that one", text));
  }
  return seeds;
}

double parse_accuracy(const std::string& text) {
  const double value = parse_number(text);
  if (value > 0 && value <= 1) return value;
  throw InputError(fmt::format("'{}' is not above 0 and at most 1. Write 0.9 for 90%", text));
}

void add_search_flags(CommandLine& line, MinbitsRequest& request) {
  line.option("--target-grad-norm", "X", "The full gradient's norm must end at X or less",
              into(request.target.grad_norm, parse_positive));
  line.option("--target-accuracy", "X", "The test accuracy must end at X or more, from 0 to 1",
              into(request.target.accuracy, parse_accuracy));
  line.option("--exponent-bits", "A..B", "Where to search (default 2..8)",
              widths_into(request, &Widths::exponent, 1, 11));
  line.option("--mantissa-bits", "A..B", "Where to search (default 1..23)",
              widths_into(request, &Widths::mantissa, 0, 52));
  line.option("--role", "ROLE", "Vary one format alone: weight, activation, gradient or momentum",
              [&](const std::string& text) { request.role = role_names.parse(text); });
  line.option("--seeds", "LIST",
              "Such as 1..3. Each must reach the target (default 42..46 if runs are random)",
              into(request.seeds, parse_seeds));
  line.option("--out", "DIR", "Keep the runs here as a sweep, and reuse those that it holds",
              text_into(request.out));
  add_runner_flags(line, request.runner);
  line.flag("--json", "Print one JSON object, with every run", request.json);
}

bool rounds_stochastically(const PrecisionPolicy& policy) {
  const auto in_role = [&](Role role) { return is_stochastic(policy[role].rounding); };
  const auto in_layer = [](const LayerPrecision& row) { return is_stochastic(row.rounding); };
  return std::ranges::any_of(all_roles, in_role) || std::ranges::any_of(policy.layers, in_layer) ||
         is_stochastic(policy.accumulation.rounding);
}

/// Whether chance steers the run. If not, a seed picks only where a convex problem is started from.
bool is_random(const MinbitsRequest& request) try {
  Settings settings = request.settings;
  settings.push_back(make_setting(request.format_option(), request.most.name()));
  const ResolvedRun config(make_spec(settings));
  return config.solver.shuffle || rounds_stochastically(config.solver.precision) ||
         (config.model != "logreg" && config.model != "linreg");
} catch (const InputError&) {
  return false;  // plan_range refuses it too, and names the run.
}

/// Returns nothing if the help was asked for, and has been printed.
std::optional<MinbitsRequest> parse_minbits_flags(std::span<const std::string> arguments) {
  MinbitsRequest request;
  CommandLine line("minbits",
                   "Find the fewest bits with which a solver reaches a target.\n"
                   "The run is given by the flags of `halp train`, without its --format");
  add_search_flags(line, request);
  line.group("");  // Out of the help's sight.
  for (const Option& option : run_options()) {
    if (option.name != "threads" && option.name != "json")
      add_option_flag(line, option, request.settings);
  }
  if (!line.parse(arguments)) return std::nullopt;

  const RunSpec config = make_spec(request.settings);
  bool has_seed = false;
  for (const auto& [option, value] : request.settings) {
    require_sweepable(*option);
    if (option->name == request.format_option()) {
      throw InputError(
          option->flag() +
          " is what the search varies: see --exponent-bits, --mantissa-bits and --role");
    }
    has_seed = has_seed || option->name == "seed";
  }
  if (has_seed && !request.seeds.empty()) throw InputError("--seed and --seeds exclude each other");
  if (!request.target.grad_norm && !request.target.accuracy) {
    throw InputError("halp minbits needs --target-grad-norm X or --target-accuracy X");
  }
  if (config.precision.no_rounding) {
    throw InputError("--rounding void does not round, so every format would be the same");
  }
  if (request.target.accuracy && config.named_model().prediction != Prediction::classes) {
    throw InputError(config.model + " has no accuracy: use --target-grad-norm");
  }
  if (request.target.grad_norm) request.settings.push_back(make_setting("full_grad_norm"));
  if (!has_seed && request.seeds.empty() && config.edition != 1 && is_random(request)) {
    // They begin with halp train's own, so that a folder's runs with that seed are reused.
    for (std::uint32_t i = 0; i < default_seeds; ++i) {
      request.seeds.insert(static_cast<std::uint32_t>(config.solver.seed) + i);
    }
  }
  return request;
}

/// Checks the runs of every format in the range, so that none is refused in mid-search.
std::map<Widths, std::vector<PlannedRun>> plan_range(const MinbitsRequest& request) {
  const auto number = [](const char* axis, auto value) {
    return Label{axis, std::to_string(value), true};
  };
  std::vector<Widths> formats;  // One for each run.
  std::vector<RunRequest> asked;
  const auto add = [&](Widths widths, std::optional<std::uint32_t> seed) {
    RunRequest run{
        request.settings,
        {number("exponent_bits", widths.exponent), number("mantissa_bits", widths.mantissa)}};
    run.settings.push_back(make_setting(request.format_option(), widths.name()));
    if (request.role) {
      run.labels = {{request.format_option(), widths.name()}};
    }
    if (seed) {
      run.settings.push_back(make_setting("seed", std::to_string(*seed)));
      run.labels.push_back(number("seed", *seed));
    }
    formats.push_back(widths);
    asked.push_back(std::move(run));
  };
  for (int exponent = request.least.exponent; exponent <= request.most.exponent; ++exponent) {
    for (int mantissa = request.least.mantissa; mantissa <= request.most.mantissa; ++mantissa) {
      if (request.seeds.empty()) add({exponent, mantissa}, std::nullopt);
      for (const std::uint32_t seed : request.seeds) add({exponent, mantissa}, seed);
    }
  }
  std::vector<PlannedRun> runs = Planner().plan(std::move(asked));
  std::map<Widths, std::vector<PlannedRun>> planned;
  for (std::size_t i = 0; i < runs.size(); ++i) planned[formats[i]].push_back(std::move(runs[i]));
  return planned;
}

/// The folder that was asked for, or else a temporary one that is deleted with this.
class OutFolder {
 public:
  explicit OutFolder(const fs::path& asked) : path_(asked), is_temporary_(asked.empty()) {
    if (!is_temporary_) return;
    std::string name = fs::temp_directory_path() / "halp-minbits-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      throw std::system_error(errno, std::generic_category(), "no temporary folder: pass --out");
    }
    path_ = name;
  }
  OutFolder(const OutFolder&) = delete;
  OutFolder& operator=(const OutFolder&) = delete;
  ~OutFolder() {
    std::error_code ignored;
    if (is_temporary_) fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  bool is_temporary_;
};

/// A run with no result says nothing of its format, so the search cannot go on.
void require_evidence(const MinbitsRequest& request, const RunRecord& result) {
  if (!result.is_done()) {
    throw std::runtime_error(fmt::format(
        "the search {}. {}", result.status == RunStatus::failed ? "has lost a run" : "was stopped",
        request.out.empty() ? "With --out DIR, its runs would be kept"
                            : "Repeat the command to go on"));
  }
  if (request.target.accuracy && result.status == RunStatus::finished &&
      !result.epochs.back().test_accuracy) {
    throw InputError("--target-accuracy needs a test set: use --target-grad-norm");
  }
}

}  // namespace

Status minbits_command(std::span<const std::string> arguments) {
  const std::optional<MinbitsRequest> parsed = parse_minbits_flags(arguments);
  if (!parsed) return Status::done;
  const MinbitsRequest& request = *parsed;
  const std::map<Widths, std::vector<PlannedRun>> planned = plan_range(request);

  catch_stop_signals({SIGINT, SIGTERM, SIGHUP});
  const OutFolder out(request.out);
  SearchReport report{request.target, request.least, request.most};
  Plan plan{"minbits", {}};
  report.search = search_bits(request.least, request.most, [&](const std::vector<Widths>& formats) {
    const std::size_t first = plan.runs.size();
    for (const Widths widths : formats) {
      plan.runs.insert(plan.runs.end(), planned.at(widths).begin(), planned.at(widths).end());
    }
    write_summary(out.path(), plan, read_results(out.path(), plan.runs));
    run_locally(out.path(), std::span(plan.runs).subspan(first), request.runner);
    write_summary(out.path(), plan, read_results(out.path(), plan.runs));

    std::vector<bool> verdicts;
    for (const Widths widths : formats) {
      bool reached = true;
      for (const PlannedRun& run : planned.at(widths)) {
        const RunRecord result = read_result(out.path(), run);
        require_evidence(request, result);
        reached = reached && request.target.is_reached(result);
        report.runs[widths].push_back({run, result});
      }
      verdicts.push_back(reached);
      fmt::print(stderr, "halp: {} {} the target\n", widths.name(), reached ? "reaches" : "misses");
    }
    return verdicts;
  });
  fmt::print("{}", request.json ? search_json(report) : search_text(report));
  return done_if(!report.search.best.empty());
}

}  // namespace halp::cli
