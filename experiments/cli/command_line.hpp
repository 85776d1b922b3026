// Declaring and parsing a command's flags. CLI11 does the parsing, out of sight, as it is slow to
// compile.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace halp::cli {

/// The flags of one command. Every fault is an InputError that names the flag.
class CommandLine {
 public:
  using Setter = std::function<void(const std::string&)>;

  /// A flag as it was declared.
  struct Flag {
    std::string name;        // Such as "--n-epochs".
    std::string short_name;  // Such as "-e". The same as `name` if it has only one.
    std::string group;
    std::string value{};  // As the help shows it, such as "FILE". Empty for a switch.
    Setter set{};         // Empty for a switch.
    bool repeated = false;
  };

  CommandLine(const std::string& command, const std::string& summary);
  ~CommandLine();

  /// The heading under which the help lists the flags that follow.
  void group(const std::string& heading) { group_ = heading; }

  /// `names` is such as "-e,--n-epochs". A short name may have several letters, as in "-bs".
  void option(const std::string& names, const std::string& value, const std::string& help,
              const Setter& set);
  /// An option that calls `set` each time that it is given, not for the last alone. It has one
  /// name.
  void repeated(const std::string& name, const std::string& value, const std::string& help,
                const Setter& set);
  void flag(const std::string& names, const std::string& help, bool& set);
  /// Of two flags that set one thing, the later wins.
  void flag(const std::string& names, const std::string& help, const std::function<void()>& set);
  /// Accepts arguments that are not flags.
  void operands(const std::string& name, const std::string& help, std::vector<std::string>& set);

  /// Returns false if the help was asked for, and has been printed.
  bool parse(std::span<const std::string> arguments);

  /// Every flag, in the order of declaration.
  std::span<const Flag> flags() const { return flags_; }
  /// The flags that parse() found, each as its long name, with `=` and its value if it has one.
  const std::vector<std::string>& given() const { return given_; }

 private:
  std::string register_names(const std::string& names);

  std::unique_ptr<CLI::App> app_;
  std::string group_ = "Options";
  std::vector<std::string> names_{"--help", "-h"};
  std::vector<std::string> valued_names_;
  std::vector<std::pair<std::string, std::string>> long_shorts_;  // "-bs" and its long name.
  std::vector<std::string>* operands_ = nullptr;
  std::vector<Flag> flags_;
  std::vector<std::string> given_;
};

/// Our flag for another program's word, which spelling alone would lead astray; else `flag`.
std::string_view usual_meaning(std::string_view flag);

/// A whole number from `least` to 2^32 - 1.
std::uint32_t parse_count(std::string_view text, std::uint32_t least = 1);
/// A whole number from 0 to 2^64 - 1.
std::uint64_t parse_seed(std::string_view text);
/// A decimal or hexadecimal number, an infinity or a NaN, rounded to a double.
double parse_number(const std::string& text);
/// A finite number above zero.
double parse_positive(const std::string& text);
/// A finite number, zero or above.
double parse_non_negative(const std::string& text);

}  // namespace halp::cli
