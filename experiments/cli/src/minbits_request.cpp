#include "minbits_request.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "command_line.hpp"
#include "halp/emu/error.hpp"
#include "halp/nn/models.hpp"
#include "run_flags.hpp"
#include "sweep/range_text.hpp"

namespace halp::cli {
namespace {

using namespace sweep;

/// With these, even the widest range of formats stays within most_runs.
constexpr std::size_t most_seeds = 100;
constexpr std::uint32_t default_seeds = 5;
/// With five, a recipe for LeNet was confirmed that missed on one seed in five.
constexpr std::size_t default_fresh_seeds = 20;

struct Range {
  Widths least{2, 1};
  Widths most{8, 23};
};

/// Takes "2..8" or "5" for one field of the least and the most.
CommandLine::Setter widths_into(std::optional<Range>& range_asked, int Widths::*field, int lowest,
                                int highest) {
  return [=, &range_asked](const std::string& text) {
    const RangeText range(text);
    const auto width = [&](double index) {
      const std::string word = range.at(static_cast<std::uint64_t>(index));
      for (int bits = lowest; bits <= highest; ++bits) {
        if (word == std::to_string(bits)) return bits;
      }
      throw InputError(fmt::format("'{}' is not a range within {}..{}", text, lowest, highest));
    };
    if (!range_asked) range_asked.emplace();
    range_asked->least.*field = width(0);
    range_asked->most.*field = width(range.size() - 1);
  };
}

/// Such as "1..3" or "1,7,20..22".
Seeds parse_seeds(std::string_view text) {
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
  return {seeds.begin(), seeds.end()};
}

double parse_accuracy(const std::string& text) {
  const double value = parse_number(text);
  if (value > 0 && value <= 1) return value;
  throw InputError(fmt::format("'{}' is not above 0 and at most 1. Write 0.9 for 90%", text));
}

std::size_t parse_fresh_seeds(const std::string& text) {
  const std::size_t count = parse_count(text);
  if (count > most_seeds) throw InputError(fmt::format("{} is more than {}", count, most_seeds));
  return count;
}

void add_search_flags(CommandLine& line, MinbitsRequest& request, std::optional<Range>& range) {
  line.option("--target-grad-norm", "X", "The full gradient's norm must end at X or less",
              into(request.target.grad_norm, parse_positive));
  line.option("--target-accuracy", "X", "The test accuracy must end at X or more, from 0 to 1",
              into(request.target.accuracy, parse_accuracy));
  line.option("--exponent-bits", "A..B", "Where to search (default 2..8)",
              widths_into(range, &Widths::exponent, 1, 11));
  line.option("--mantissa-bits", "A..B", "Where to search (default 1..23)",
              widths_into(range, &Widths::mantissa, 0, 52));
  line.option("--formats", "NAME,...", "Search among these instead, such as mxfp4,nvfp4,int4..8",
              [&](const std::string& text) { request.space = FormatSpace(text); });
  line.option("--role", "ROLE", "Vary one format alone: weight, activation, gradient or momentum",
              [&](const std::string& text) { request.role = role_names.parse(text); });
  line.flag("--per-layer", "Go on to find a format for each layer and role", request.per_layer);
  line.option("--seeds", "LIST",
              "Such as 1..3. Each must reach the target (default 42..46 if runs are random)",
              into(request.seeds, parse_seeds));
  line.option("--fresh-seeds", "N", "Confirm the answer of --per-layer on N new seeds (default 20)",
              into(request.fresh_seeds, parse_fresh_seeds));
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

RunSpec widest_run(const MinbitsRequest& request) {
  Settings settings = request.settings;
  settings.push_back(make_setting(request.format_option(), request.space.formats().back().name));
  return make_spec(settings);
}

/// Whether chance steers the run. If not, a seed picks only where a convex problem is started from.
bool is_random(const MinbitsRequest& request) try {
  const ResolvedRun config(widest_run(request));
  return config.solver.shuffle || rounds_stochastically(config.solver.precision) ||
         (config.model != "logreg" && config.model != "linreg");
} catch (const InputError&) {
  return false;  // The planner refuses it too, and names the run.
}

bool is_seed(const Setting& setting) { return setting.option->name == "seed"; }

void require_consistent(const MinbitsRequest& request, const RunSpec& config) {
  for (const Setting& setting : request.settings) {
    require_sweepable(*setting.option);
    if (setting.option->name == request.format_option()) {
      throw InputError(setting.option->flag() +
                       " is what the search varies: see --formats, --exponent-bits, "
                       "--mantissa-bits and --role");
    }
    if (is_seed(setting) && !request.seeds.empty()) {
      throw InputError("--seed and --seeds exclude each other");
    }
  }
  if (!request.target.grad_norm && !request.target.accuracy) {
    throw InputError("halp minbits needs --target-grad-norm X or --target-accuracy X");
  }
  if (config.precision.no_rounding) {
    throw InputError("--rounding void does not round, so every format would be the same");
  }
  if (request.target.accuracy && config.named_model().prediction != Prediction::classes) {
    throw InputError(config.model + " has no accuracy: use --target-grad-norm");
  }
  if (request.fresh_seeds > 0 && !request.per_layer) {
    throw InputError("--fresh-seeds is for --per-layer");
  }
}

void choose_seeds(MinbitsRequest& request, const RunSpec& config) {
  if (request.per_layer && request.fresh_seeds == 0) request.fresh_seeds = default_fresh_seeds;
  if (!request.seeds.empty()) return;
  // They begin with halp train's own, so that a folder's runs with that seed are reused.
  const auto first = static_cast<std::uint32_t>(config.solver.seed);
  if (std::ranges::none_of(request.settings, is_seed) && config.edition != 1 &&
      is_random(request)) {
    for (std::uint32_t i = 0; i < default_seeds; ++i) request.seeds.push_back(first + i);
  } else if (request.per_layer) {
    request.seeds = {first};
    std::erase_if(request.settings, is_seed);
  }
}

}  // namespace

std::optional<double> measured(const RunRecord& result, Measure measure) {
  if (result.status != RunStatus::finished) return std::nullopt;
  const std::optional<double> value = result.epochs.back().*measure;
  return value && std::isfinite(*value) ? value : std::nullopt;
}

bool Target::is_reached(const RunRecord& result) const {
  // A measure that is missing compares false, as NaN does.
  return (!grad_norm ||
          measured(result, &EpochEvent::full_grad_norm).value_or(NAN) <= *grad_norm) &&
         (!accuracy || measured(result, &EpochEvent::test_accuracy).value_or(NAN) >= *accuracy);
}

std::string MinbitsRequest::format_option() const {
  return role ? fmt::format("{}_format", role_names.name(*role)) : "format";
}

Settings MinbitsRequest::settings_for(const Recipe& recipe) const {
  const std::string& common = space.formats()[recipe.common].name;
  Settings added{make_setting(format_option(), common)};
  if (recipe.parts.empty()) return added;
  std::vector<std::string> names;
  names.reserve(parts.size());
  for (const FormatIndex format : recipe.parts) names.push_back(space.formats()[format].name);
  std::ranges::copy(part_overrides(parts, names, common), std::back_inserter(added));
  // The user's own overrides come again, since a module's would replace those within it.
  std::ranges::copy_if(settings, std::back_inserter(added),
                       [](const Setting& setting) { return setting.option->name == "layer"; });
  return added;
}

std::string seeds_text(Seeds seeds) {
  std::ranges::sort(seeds);
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < seeds.size(); first = ++last) {
    while (last + 1 < seeds.size() && seeds[last + 1] == std::uint64_t{seeds[last]} + 1) ++last;
    ranges.push_back(first == last ? std::to_string(seeds[first])
                                   : fmt::format("{}..{}", seeds[first], seeds[last]));
  }
  return fmt::to_string(fmt::join(ranges, ","));
}

std::optional<MinbitsRequest> parse_minbits_flags(std::span<const std::string> arguments) {
  MinbitsRequest request;
  std::optional<Range> range;
  CommandLine line("minbits",
                   "Find the fewest bits with which a solver reaches a target.\n"
                   "The run is given by the flags of `halp train`, without its --format");
  add_search_flags(line, request, range);
  line.group("");  // Out of the help's sight.
  for (const Option& option : run_options()) {
    if (option.name != "threads" && option.name != "json")
      add_option_flag(line, option, request.settings);
  }
  if (!line.parse(arguments)) return std::nullopt;

  if (!request.space.is_named()) {
    request.space = {range.value_or(Range()).least, range.value_or(Range()).most};
  } else if (range) {
    throw InputError(
        "--formats excludes --exponent-bits and --mantissa-bits. It takes ranges too, as in "
        "e4..5m1..3");
  }
  const RunSpec config = make_spec(request.settings);
  require_consistent(request, config);
  if (request.target.grad_norm) request.settings.push_back(make_setting("full_grad_norm"));
  choose_seeds(request, config);
  return request;
}

std::vector<Part> parts_to_search(const MinbitsRequest& request) {
  const ResolvedRun config(widest_run(request));
  if (config.solver.fixed_point || config.solver.automatic) {
    throw InputError(fmt::format(
        "--per-layer is not for {}: leave it out, or try --role",
        config.solver.fixed_point ? "the fixed-point solvers" : "a solver that tunes itself"));
  }
  // Those that the varied option governs.
  std::vector<Role> roles;
  for (const Role role : all_roles) {
    const bool apart = config.precision.role_formats.at(static_cast<std::size_t>(role)) ||
                       (role == Role::momentum && config.precision.master_weights);
    if (request.role ? role == request.role : !apart) roles.push_back(role);
  }
  Settings settings = request.settings;
  settings.push_back(make_setting("seed", std::to_string(request.seeds.at(0))));
  fmt::print(stderr, "halp: taking one step, to count the values of each layer\n");
  std::vector<Part> parts = count_parts(settings, roles);
  if (parts.empty()) {
    throw InputError("--per-layer has nothing to choose: the run stores no value in " +
                     find_option(request.format_option())->flag());
  }
  return parts;
}

}  // namespace halp::cli
