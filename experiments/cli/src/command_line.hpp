// Declaring and parsing a command's flags. CLI11 does the parsing, out of sight, as it is slow to
// compile.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/text.hpp"

namespace CLI {
class App;
}

namespace halp::cli {

/// The flags of one command. Every fault is an InputError that names the flag.
class CommandLine {
 public:
  using Setter = std::function<void(const std::string&)>;

  CommandLine(const std::string& command, const std::string& summary);
  ~CommandLine();

  /// The heading under which the help lists the flags that follow.
  void group(const std::string& heading) { group_ = heading; }

  /// `names` is such as "-e,--n-epochs". A short name may have several letters, as in "-bs". `set`
  /// is called at each use, so of two that set one thing the later wins.
  void option(const std::string& names, const std::string& value, const std::string& help,
              const Setter& set);
  void flag(const std::string& names, const std::string& help, bool& set);
  void flag(const std::string& names, const std::string& help, const std::function<void()>& set);
  /// Accepts arguments that are not flags.
  void operands(const std::string& name, const std::string& help, std::vector<std::string>& set);

  /// Returns false if the help was asked for, and has been printed.
  bool parse(std::span<const std::string> arguments);

 private:
  std::string register_names(const std::string& names);

  std::unique_ptr<CLI::App> app_;
  std::string group_ = "Options";
  std::vector<std::string> names_{"--help", "-h"};
  std::vector<std::string> valued_names_;
  std::vector<std::pair<std::string, std::string>> long_shorts_;  // "-bs" and its long name.
  std::vector<std::string>* operands_ = nullptr;
};

/// A setter that reads a flag's value into a field.
template <class Field, class Parse>
CommandLine::Setter into(Field& field, Parse parse) {
  return [&field, parse](const std::string& text) { field = parse(text); };
}
CommandLine::Setter text_into(auto& field) { return into(field, std::identity()); }
CommandLine::Setter count_into(auto& field) {
  return into(field, [](const std::string& text) { return parse_count(text); });
}

/// `--threads`, for a command that repeats a trace's run.
void add_threads_option(CommandLine& line, int& threads);

}  // namespace halp::cli
