// Reading a sweep file's TOML.
#include "spec.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <map>

#include "halp/emu/choice.hpp"
#include "halp/emu/error.hpp"
#include "options.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t longest_value = 4096;  // As long as a path can be.
/// toml++ recurses for each part of a dotted key, with no limit of its own.
constexpr std::ptrdiff_t most_dots = 10'000;

std::size_t line_of(const toml::node& node) { return node.source().begin.line; }

struct TomlEntry {
  std::string key;
  const toml::node* node;
};

/// toml++ sorts a table by its keys, but the axes are to be in the order of the file.
std::vector<TomlEntry> entries_of(const toml::table& table) {
  std::vector<TomlEntry> entries;
  for (const auto& [key, node] : table) entries.push_back({std::string(key.str()), &node});
  std::sort(entries.begin(), entries.end(), [](const TomlEntry& a, const TomlEntry& b) {
    return a.node->source().begin < b.node->source().begin;
  });
  return entries;
}

std::string shortened(const std::string& text) {
  constexpr std::size_t shown = 60;
  return text.size() > shown ? text.substr(0, shown) + "..." : text;
}

class SpecReader {
 public:
  explicit SpecReader(const fs::path& path) : spec_{path, path.stem().string()} {}

  const Spec& read(const toml::table& file) {
    for (const auto& [key, node] : entries_of(file)) {
      const std::size_t line = line_of(*node);
      if (key == "name") {
        spec_.name = name_in(*node);
      } else if (key == "train" || key == "grid") {
        read_options(table_in(*node, key), spec_.common, key == "grid");
      } else if (key == "solver" && node->is_table()) {
        for (const TomlEntry& entry : entries_of(*node->as_table())) read_solver(entry);
      } else if (key == "variant") {
        if (!node->is_array_of_tables()) spec_.refuse(line, "a variant begins with [[variant]]");
        for (const toml::node& variant : *node->as_array()) read_variant(*variant.as_table());
      } else if (!node->is_table() && !node->is_array_of_tables()) {
        find_flag(key, line);
        spec_.refuse(line, fmt::format("{} belongs under [train] or [grid]", key));
      } else {
        constexpr std::array<std::string_view, 4> tables{"train", "grid", "solver", "variant"};
        spec_.refuse(line, fmt::format("unknown table '{}': did you mean '{}'? The tables are "
                                       "[train], [grid], [solver.NAME] and [[variant]]",
                                       shortened(key), nearest_name(shortened(key), tables)));
      }
    }
    if (spec_.common.options.empty() && spec_.solvers.empty() && spec_.variants.empty()) {
      spec_.refuse(1, "it sets no option. Put those to vary under [grid], the rest under [train]");
    }
    return spec_;
  }

 private:
  std::vector<TomlEntry> table_in(const toml::node& node, const std::string& name) const {
    if (node.is_table()) return entries_of(*node.as_table());
    spec_.refuse(line_of(node), fmt::format("{0} must be a table, begun with [{0}]", name));
  }

  std::string name_in(const toml::node& node) const {
    const std::string name = node.value_exact<std::string>().value_or("");
    if (name.empty() || name.size() > longest_value) {
      spec_.refuse(line_of(node),
                   fmt::format("a name is text in quotes, of 1 to {} bytes", longest_value));
    }
    return name;
  }

  void read_solver(const TomlEntry& entry) {
    SpecSection section{"", line_of(*entry.node)};
    try {
      section.name = find_solver(shortened(entry.key)).name;
    } catch (const InputError& error) {
      spec_.refuse(section.line, error.what());
    }
    read_options(table_in(*entry.node, "solver." + entry.key), section, false);
    for (const SpecOption& option : section.options) {
      if (option.flag->name != "solver") continue;
      spec_.refuse(option.line, "a solver's own table cannot set the solver");
    }
    add(spec_.solvers, std::move(section));
  }

  void read_variant(const toml::table& table) {
    if (!table.contains("name")) spec_.refuse(line_of(table), "a variant needs a name");
    SpecSection section{name_in(*table.get("name")), line_of(table)};
    std::vector<TomlEntry> entries = entries_of(table);
    std::erase_if(entries, [](const TomlEntry& entry) { return entry.key == "name"; });
    read_options(entries, section, false);
    add(spec_.variants, std::move(section));
  }

  void add(std::vector<SpecSection>& sections, SpecSection section) {
    const auto [twin, is_new] = lines_.try_emplace({&sections, section.name}, section.line);
    if (!is_new) {
      spec_.refuse(section.line,
                   fmt::format("line {} has the name '{}' too", twin->second, section.name));
    }
    sections.push_back(std::move(section));
  }

  /// A key is a flag's name, with or without its dashes, and with `_` for `-` if one likes.
  const Option& find_flag(const std::string& key, std::size_t line) const {
    for (const Option& option : width_options()) {
      if (option.flag() == key || key_of(option.name) == key_of(key)) return option;
    }
    if (const Option* option = find_option(key)) return *option;
    spec_.refuse(
        line, fmt::format("unknown option '{}': did you mean '{}'? See `halp train --help`",
                          shortened(key), key_of(nearest_option(shortened(key), width_options()))));
  }

  void read_options(const std::vector<TomlEntry>& entries, SpecSection& section, bool in_grid) {
    for (const auto& [key, node] : entries) {
      SpecOption option{&find_flag(key, line_of(*node)), line_of(*node)};
      try {
        require_sweepable(*option.flag);
      } catch (const InputError& error) {
        spec_.refuse(option.line, error.what());
      }
      for (const SpecOption& earlier : section.options) {
        if (earlier.flag != option.flag) continue;
        spec_.refuse(option.line, fmt::format("{} is set on line {} too", key, earlier.line));
      }
      read_values(*node, in_grid, option);
      section.options.push_back(std::move(option));
    }
  }

  void read_values(const toml::node& node, bool in_grid, SpecOption& option) const {
    const toml::array* list = node.as_array();
    const auto is_list = [](const toml::node& item) { return item.is_array(); };
    const bool several = list != nullptr && (in_grid || !takes_list(*option.flag) ||
                                             std::any_of(list->begin(), list->end(), is_list));
    if (several) {
      for (const toml::node& item : *list) add_value(item, option);
    } else {
      add_value(node, option);
    }
    if (option.values.empty()) {
      spec_.refuse(option.line, fmt::format("{} has no values", key_of(option.flag->name)));
    }
    option.is_axis = in_grid || several || option.values[0].text.has_ranges();
  }

  void add_value(const toml::node& node, SpecOption& option) const {
    const Option& flag = *option.flag;
    try {
      const std::string text = value_text(node, flag);
      if (text.size() > longest_value) {
        throw InputError(fmt::format("the value is longer than {} bytes", longest_value));
      }
      option.values.push_back(
          {is_own_name(flag, text) ? RangeText::literal(text) : RangeText(text), line_of(node)});
    } catch (const InputError& error) {
      spec_.refuse(line_of(node), fmt::format("{}: {}", key_of(flag.name), error.what()));
    }
  }

  static std::string value_text(const toml::node& node, const Option& flag) {
    const std::optional<bool> truth = node.value_exact<bool>();
    if (flag.type == Option::Type::flag) {
      if (!truth) throw InputError("it is a switch, so write true or false, without quotes");
      return *truth ? "true" : "";
    }
    // Left out, such an option would be guessed, which is not what `false` says.
    if (truth && flag.type == Option::Type::answer) return *truth ? "yes" : "no";
    if (truth && !*truth) return "";
    if (!node.is_array() || !takes_list(flag)) return scalar_text(node);
    std::string text;
    for (const toml::node& item : *node.as_array()) {
      text += (text.empty()                           ? ""
               : flag.type == Option::Type::overrides ? "\n"
                                                      : ",") +
              scalar_text(item);
    }
    return text;
  }

  static std::string scalar_text(const toml::node& node) {
    if (node.is_integer()) return std::to_string(node.as_integer()->get());
    if (node.is_floating_point()) return fmt::format("{}", node.as_floating_point()->get());
    if (node.is_table()) throw InputError(R"(write a value, a list, or a range such as "2..8")");
    if (!node.is_string()) throw InputError("a value must be a number, or text in quotes");
    const std::string& text = node.as_string()->get();
    if (text.empty()) throw InputError("the value is empty. To leave an option out, write false");
    if (text.find('\0') != std::string::npos || text.find('\n') != std::string::npos) {
      throw InputError("the value holds a null character or a line break");
    }
    return text;
  }

  Spec spec_;
  std::map<std::pair<const void*, std::string>, std::size_t> lines_;  // Of the named sections.
};

}  // namespace

std::string Spec::at_line(std::size_t line, std::string_view text) const {
  return path.empty() ? std::string(text) : fmt::format("{}:{}: {}", path.string(), line, text);
}

void Spec::refuse(std::size_t line, std::string_view cause) const {
  throw InputError(at_line(line, cause));
}

Grid parse_grid(std::string_view text, const fs::path& path) {
  if (text.size() > largest_sweep_file || std::ranges::count(text, '.') > most_dots) {
    throw InputError(fmt::format("{}: a sweep file may have at most {} bytes, and {} dots",
                                 path.string(), largest_sweep_file, most_dots));
  }
  toml::table file;
  try {
    file = toml::parse(text);
  } catch (const toml::parse_error& error) {
    const toml::source_position at = error.source().begin;
    throw InputError(fmt::format(
        R"({}:{}:{}: {}. This is TOML, in UTF-8: text and ranges need quotes, as in "halp" or "2..8")",
        path.string(), at.line, at.column, error.description()));
  }
  SpecReader reader(path);
  return expand(reader.read(file));
}

}  // namespace halp::sweep
