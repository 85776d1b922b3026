// From what a sweep file says to the runs that it stands for.
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "columns.hpp"
#include "halp/emu/error.hpp"
#include "options.hpp"
#include "spec.hpp"
#include "support/text.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;
using SpecOptions = std::vector<const SpecOption*>;

/// For the flags of all runs: 2.6 kB each, if there are as many runs as may be.
constexpr std::size_t most_bytes = std::size_t{256} << 20;

/// One value of an option.
struct OptionChoice {
  std::string text;
  Settings settings;
  Label label;
};

/// How much an option stands for, found without listing it.
struct Extent {
  double values = 0;
  double longest = 0;  // About as many bytes as any of its flags has.
};

/// The runs of one variant and one solver: every combination of the options' values.
struct GridBlock {
  const SpecSection* variant;
  const OptionChoice* solver;  // Null for the default one.
  SpecOptions options;
};

bool is_bits(const SpecOption* option) {
  return option->flag == &width_options()[0] || option->flag == &width_options()[1];
}

bool is_format(const SpecOption* option) { return option->flag->name == "format"; }

const SpecOption* find_option(const SpecOptions& options, std::string_view name) {
  const auto named = [name](const SpecOption* option) { return option->flag->name == name; };
  const auto found = std::ranges::find_if(options, named);
  return found == options.end() ? nullptr : *found;
}

/// A switch that asks for a metric must leave the column of that name to the metric.
std::string axis_of(const Option& flag) {
  const std::string& axis = flag.name;
  const auto is_named = [&axis](const Metric& metric) { return axis == metric.name; };
  return std::ranges::any_of(metrics, is_named) ? "with_" + axis : axis;
}

class Expander {
 public:
  explicit Expander(const Spec& spec) : spec_(spec), grid_{spec.name, {}, {}} {}

  Grid expand() {
    for (const SpecSection& variant : spec_.variants) add_blocks(&variant);
    if (spec_.variants.empty()) add_blocks(nullptr);
    if (runs_ > most_runs) {
      throw InputError(fmt::format("{}: the grid has {:.15g} runs, but the limit is {}",
                                   spec_.path.string(), runs_, most_runs));
    }
    if (bytes_ > most_bytes) {
      throw InputError(fmt::format("{}: the runs' options come to more than the limit of {} MiB",
                                   spec_.path.string(), most_bytes >> 20));
    }
    for (const SpecSection& section : spec_.solvers) {
      if (used_.contains(&section)) continue;
      grid_.warnings.push_back(spec_.at_line(
          section.line,
          fmt::format("no run uses the solver {}, so its table has no effect", section.name)));
    }
    grid_.runs.reserve(static_cast<std::size_t>(runs_));
    for (const GridBlock& block : blocks_) add_runs(block);
    return std::move(grid_);
  }

 private:
  /// A section's options take the places of those that they replace. The format and the bits
  /// replace each other, as do shuffle and no-shuffle.
  void overlay(SpecOptions& options, const SpecSection* section) const {
    if (section == nullptr) return;
    SpecOptions own;
    for (const SpecOption& option : section->options) own.push_back(&option);
    const SpecOption* format = find_option(own, "format");
    const bool bits = std::ranges::any_of(own, is_bits);
    if (format != nullptr && bits) {
      spec_.refuse(format->line, "format cannot be set beside exponent-bits or mantissa-bits");
    }
    if (format != nullptr) std::erase_if(options, is_bits);
    if (bits) std::erase_if(options, is_format);
    const SpecOption* shuffle = find_option(own, "shuffle");
    const SpecOption* no_shuffle = find_option(own, "no_shuffle");
    if (shuffle != nullptr && no_shuffle != nullptr) {
      spec_.refuse(no_shuffle->line, "no-shuffle cannot be set beside shuffle");
    }
    if (shuffle != nullptr) std::erase(options, find_option(options, "no_shuffle"));
    if (no_shuffle != nullptr) std::erase(options, find_option(options, "shuffle"));
    for (const SpecOption* option : own) {
      const auto place = std::ranges::find(options, option->flag, &SpecOption::flag);
      if (place == options.end()) {
        options.push_back(option);
      } else {
        *place = option;
      }
    }
  }

  void add_blocks(const SpecSection* variant) {
    SpecOptions options;
    overlay(options, &spec_.common);
    overlay(options, variant);
    if (const SpecOption* solvers = find_option(options, "solver")) {
      if (solvers->is_axis) axes_.insert("solver");
      for (const OptionChoice& solver : choices(*solvers)) add_block(variant, &solver);
    } else if (spec_.solvers.empty()) {
      add_block(variant, nullptr);
    } else {  // The solvers' tables are then the list of solvers.
      axes_.insert("solver");
      for (const SpecSection& table : spec_.solvers) {
        const OptionChoice solver{
            table.name, {make_setting("solver", table.name)}, {"solver", table.name}};
        add_block(variant, &listed_solvers_.try_emplace(table.name, solver).first->second);
      }
    }
  }

  const SpecSection* table_for(const OptionChoice* solver) {
    if (solver == nullptr) return nullptr;
    const NamedSolver named =
        solver->text.empty() ? SolverOptions().solver : find_solver(solver->text);
    const SpecSection* found = nullptr;
    for (const SpecSection& table : spec_.solvers) {
      const NamedSolver& other = find_solver(table.name);  // As halp and bc-svrg, two can be one.
      const bool same = other.make == named.make && other.family == named.family;
      if (table.name == named.name || (found == nullptr && same)) found = &table;
    }
    used_.insert(found);
    return found;
  }

  void add_block(const SpecSection* variant, const OptionChoice* solver) {
    GridBlock block{variant, solver, {}};
    SpecOptions& options = block.options;
    for (const SpecSection* section : {&spec_.common, table_for(solver), variant}) {
      overlay(options, section);
    }
    std::erase(options, find_option(options, "solver"));
    // The seeds of a setting are run one after another.
    std::stable_partition(options.begin(), options.end(),
                          [](auto* each) { return each->flag->name != "seed"; });
    double runs = 1;
    double bytes = variant != nullptr ? double(variant->name.size()) : 0;
    for (const SpecOption* option : options) {
      runs *= extent(*option).values;
      bytes += extent(*option).longest;
      if (option->is_axis) axes_.insert(axis_of(*option->flag));
    }
    runs_ += runs;
    bytes_ += runs * bytes;
    if (runs_ <= most_runs) blocks_.push_back(std::move(block));
  }

  const Extent& extent(const SpecOption& option) {
    Extent& extent = extents_[&option];
    if (extent.values > 0) return extent;
    for (const SpecOption::Value& value : option.values) {
      const std::string text = value.text.at(0);
      const std::size_t flags = 1 + std::ranges::count(text, '\n');
      const std::size_t bytes =
          text.size() + flags * (option.flag->name.size() + sizeof(std::string));
      extent = {extent.values + value.text.size(), std::max(extent.longest, double(bytes))};
    }
    return extent;
  }

  std::string path_for(const std::string& text) const {
    const char* home = std::getenv("HOME");
    if (text.starts_with("~/") && home != nullptr) return home + text.substr(1);
    return (spec_.path.parent_path() / text).string();
  }

  OptionChoice make_choice(const Option& flag, const std::string& text) const {
    OptionChoice choice{text, {}, {axis_of(flag), text}};
    if (text.empty()) {
      choice.label.value = flag.type == Option::Type::flag ? "false" : "default";
      if (const auto setting = flag.with_truth(false)) choice.settings = {*setting};
    } else if (flag.type == Option::Type::flag) {
      choice.settings = {{&flag}};
    } else if (is_path(flag, text, spec_.path.parent_path())) {
      choice.settings = {{&flag, path_for(text)}};
    } else {
      for (const std::string& part : split(text, '\n')) {
        flag.set(scratch_, part);
        choice.settings.push_back({&flag, part});
      }
      std::ranges::replace(choice.label.value, '\n', ' ');
      choice.label.number = !takes_list(flag) && is_json_number(text);
    }
    return choice;
  }

  /// Every value of an option, each checked by its flag's own parser.
  const std::vector<OptionChoice>& choices(const SpecOption& option) {
    std::vector<OptionChoice>& all = choices_[&option];
    if (!all.empty()) return all;
    std::set<std::string> seen;
    for (const SpecOption::Value& value : option.values) {
      for (std::uint64_t i = 0; static_cast<double>(i) < value.text.size(); ++i) {
        try {
          all.push_back(make_choice(*option.flag, value.text.at(i)));
          if (!seen.insert(all.back().text).second) {
            throw InputError(fmt::format("{} is there twice", all.back().label.value));
          }
        } catch (const InputError& error) {
          spec_.refuse(value.line, fmt::format("{}: {}", key_of(option.flag->name), error.what()));
        }
      }
    }
    return all;
  }

  void add(RunRequest& run, const OptionChoice& choice, bool with_settings) {
    if (with_settings) std::ranges::copy(choice.settings, std::back_inserter(run.settings));
    if (axes_.contains(choice.label.axis)) run.labels.push_back(choice.label);
  }

  void add_runs(const GridBlock& block) {
    const SpecOptions& options = block.options;
    std::vector<std::size_t> at(options.size());
    for (bool more = true; more;) {
      RunRequest& run = grid_.runs.emplace_back();
      if (block.variant != nullptr) {
        add(run, {"", {}, {"variant", block.variant->name}}, false);
      }
      if (block.solver != nullptr) add(run, *block.solver, true);
      std::map<std::string_view, std::string> bits;
      std::size_t bits_line = 0;
      for (std::size_t i = 0; i < options.size(); ++i) {
        const OptionChoice& choice = choices(*options[i])[at[i]];
        add(run, choice, !is_bits(options[i]));
        if (!is_bits(options[i]) || choice.text.empty()) continue;
        bits[options[i]->flag->name] = choice.text;
        bits_line = options[i]->line;
      }
      if (bits.size() == 1) {
        spec_.refuse(bits_line,
                     "exponent-bits and mantissa-bits make a format together, so give both");
      }
      if (!bits.empty()) {
        const std::string format =
            fmt::format("e{}m{}", bits["exponent_bits"], bits["mantissa_bits"]);
        run.settings.push_back(make_setting("format", format));
      }
      more = false;
      for (std::size_t i = options.size(); i-- > 0 && !more;) {
        at[i] = (at[i] + 1) % choices(*options[i]).size();
        more = at[i] != 0;
      }
    }
  }

  const Spec& spec_;
  Grid grid_;
  mutable RunSpec scratch_;  // Takes each value, to check it.
  std::vector<GridBlock> blocks_;
  double runs_ = 0;
  double bytes_ = 0;
  std::set<std::string> axes_{"variant"};  // An option that is an axis anywhere labels every run.
  std::set<const SpecSection*> used_;
  std::map<const SpecOption*, std::vector<OptionChoice>> choices_;
  std::map<const SpecOption*, Extent> extents_;
  std::map<std::string, OptionChoice> listed_solvers_;
};

}  // namespace

bool is_json_number(std::string_view text) {
  return text.find_first_not_of("0123456789+-.eE") == std::string_view::npos &&
         nlohmann::json::accept(text);
}

Grid expand(const Spec& spec) { return Expander(spec).expand(); }

}  // namespace halp::sweep
