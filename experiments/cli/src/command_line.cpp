#include "command_line.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <optional>

#include "halp/emu/choice.hpp"
#include "halp/emu/error.hpp"
#include "run/options.hpp"

namespace halp::cli {
namespace {

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace

CommandLine::CommandLine(const std::string& command, const std::string& summary)
    : app_(std::make_unique<CLI::App>(summary, "halp " + command)) {
  app_->get_formatter()->column_width(34);
  // As in Python's argparse, a later flag overrides an earlier one.
  app_->option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
}

CommandLine::~CommandLine() = default;

std::string CommandLine::register_names(const std::string& names) {
  const std::size_t comma = names.find(',');
  std::string last = names.substr(comma + 1);
  names_.push_back(last);
  if (comma == std::string::npos) return names;
  names_.push_back(names.substr(0, comma));
  if (comma == 2) return names;
  long_shorts_.emplace_back(names_.back(), last);
  return last;
}

void CommandLine::option(const std::string& names, const std::string& value,
                         const std::string& help, const Setter& set) {
  const std::size_t known = names_.size();
  const std::string accepted = register_names(names);
  valued_names_.insert(valued_names_.end(), names_.begin() + static_cast<std::ptrdiff_t>(known),
                       names_.end());
  std::string shown = names;
  std::replace(shown.begin(), shown.end(), ',', '/');
  const auto set_or_blame = [set, shown](const std::string& text) {
    try {
      set(text);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}: {}", shown, error.what()));
    }
  };
  const std::string also = accepted == names ? "" : fmt::format(". Also {}", names_.back());
  app_->add_option_function<std::string>(accepted, set_or_blame, help + also)
      ->type_name(value)
      ->group(group_)
      ->trigger_on_parse();
}

void CommandLine::flag(const std::string& names, const std::string& help, bool& set) {
  app_->add_flag(register_names(names), set, help)->group(group_);
}

void CommandLine::flag(const std::string& names, const std::string& help,
                       const std::function<void()>& set) {
  app_->add_flag_callback(register_names(names), set, help)->group(group_)->trigger_on_parse();
}

void CommandLine::operands(const std::string& name, const std::string& help,
                           std::vector<std::string>& set) {
  operands_ = &set;
  app_->add_option(name, help)->type_name("");  // For the help alone: parse() collects them.
}

bool CommandLine::parse(std::span<const std::string> arguments) {
  // CLI11 knows neither `-T=600` nor `-bs`, and takes `-inf` for flags. So flags are told from
  // values here, and it gets each flag in a spelling that it knows.
  std::vector<std::string> flags;
  bool only_operands = false;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const std::string& word = arguments[i];
    if (!only_operands && word == "--") {
      only_operands = true;
      continue;
    }
    if (only_operands || word.size() < 2 || word[0] != '-' || is_number(word)) {
      if (operands_ == nullptr) throw InputError(fmt::format("unexpected argument '{}'", word));
      operands_->push_back(word);
      continue;
    }
    std::string name = word.substr(0, word.find('='));
    std::optional<std::string> value;
    if (name != word) value = word.substr(name.size() + 1);
    if (contains(valued_names_, word.substr(0, 2)) && is_number(word.substr(2))) {
      name = word.substr(0, 2);  // As in `-e10`.
      value = word.substr(2);
    }
    if (!contains(names_, name)) {
      const std::vector<std::string_view> names(names_.begin(), names_.end());
      throw InputError(fmt::format("unknown flag '{}': did you mean '{}'? See `{} --help`", name,
                                   nearest_name(usual_meaning(name), names), app_->get_name()));
    }
    if (contains(valued_names_, name)) {
      if (!value && i + 1 < arguments.size() && !arguments[i + 1].starts_with("--")) {
        value = arguments[++i];
      }
      if (!value || value->empty()) throw InputError(fmt::format("{} needs a value", name));
    } else if (value) {
      throw InputError(fmt::format("{} takes no value", name));
    }
    for (const auto& [alias, known] : long_shorts_) name = name == alias ? known : name;
    flags.push_back(value ? name + (name.size() == 2 ? "" : "=") + *value : name);
  }

  std::reverse(flags.begin(), flags.end());  // CLI11 takes them from the back.
  try {
    app_->parse(flags);
  } catch (const CLI::CallForHelp&) {
    fmt::print("{}", app_->help());
    return false;
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  return true;
}

void add_threads_option(CommandLine& line, int& threads) {
  line.option("--threads", "N", "CPU threads (default: all cores). Changes no result",
              [&threads](const std::string& text) {
                threads = static_cast<int>(std::min(parse_count(text), 1U << 30));
              });
}

}  // namespace halp::cli
