// The options of a run. The program's flags, the keys of a sweep file, Python's keywords and a
// trace's config all come from the one table in option_table.cpp.
#pragma once

#include <functional>
#include <span>
#include <variant>

#include "halp/experiments/run_spec.hpp"

namespace halp {

/// A default or a recorded value. std::monostate stands for none.
using OptionValue = std::variant<std::monostate, bool, std::uint64_t, double, std::string,
                                 std::vector<std::size_t>>;

/// What takes no notice of an option or a recorded fact. Several are joined with `|`. With none,
/// all of them do, which is always safe.
enum IgnoredBy : std::uint8_t {
  resuming = 1,  // A checkpoint may have been saved with another value.
  naming = 2,    // It is no part of a run's id in a sweep.
  auditing = 4,  // The audit neither restores nor compares it.
  loading = 8,   // Runs that differ only in it have the same data and model.
};

struct Setting;

/// A row of the table.
struct Option {
  enum class Type : std::uint8_t {
    flag,    // A switch, which takes no value.
    answer,  // "yes" or "no".
    integer,
    number,
    text,
    number_or_text,
    path,
    dataset,    // A name, or a path.
    model,      // The same.
    integers,   // Joined with commas.
    name,       // One of the user's own, such as a column's.
    names,      // The same, joined with commas.
    overrides,  // Each use adds to the last.
  };

  Type type;
  std::string placeholder;  // Stands for the value in the help, such as "N".
  std::function<void(RunSpec&, const std::string&)> set;
  /// What a trace's config holds for a resolved run. If this is empty, it holds nothing.
  std::function<OptionValue(const RunSpec&)> record{};
  OptionValue fallback{};  // The default, unless that depends on other options.

  std::string name{};   // Such as "n_epochs".
  std::string alias{};  // Such as "e".
  std::string group{};
  std::string help{};
  unsigned ignored_by = 0;
  bool always_recorded = false;  // If not, a value that equals the default is left out.
  bool sweepable = true;         // If not, a sweep chooses it for each run.
  std::string opposite{};        // The switch that stands for this one being false.

  /// Such as "--n-epochs", or "-T".
  std::string flag() const;
  /// \throws InputError if the option is a switch, or the text is empty.
  Setting with(std::string text) const;
  /// What `true` or `false` stands for. Nothing if it is to leave the option out.
  std::optional<Setting> with_truth(bool truth) const;
};

/// An option with its value, as the user spelt it. A switch has none.
struct Setting {
  const Option* option;
  std::string value{};

  /// Such as "--alpha=0.1".
  std::string flag() const { return option->flag() + (value.empty() ? "" : "=") + value; }
  bool operator==(const Setting&) const = default;
};
using Settings = std::vector<Setting>;

/// Every option, in the order of the help.
std::span<const Option> run_options();
/// The option with this name or alias, with any dashes before it and `-` for `_`; else null.
const Option* find_option(std::string_view key);
/// The name that was probably meant by a key that is no option's.
std::string_view nearest_option(std::string_view key, std::span<const Option> others = {});
/// Our flag for another program's word, which spelling alone would lead astray; else `flag`.
std::string_view usual_meaning(std::string_view flag);

/// Reads "name=value", or the name of a switch. \throws InputError for an unknown name.
Setting parse_setting(std::string_view word);
/// The same for an option that the caller knows.
Setting make_setting(std::string_view name, std::string value = {});
/// Such as "--alpha=0.1 --paper", quoted for a shell.
std::string flags_text(std::span<const Setting> settings);

/// The run that some settings ask for. A later one wins. \throws InputError naming a bad value.
RunSpec make_spec(std::span<const Setting> settings);

}  // namespace halp
