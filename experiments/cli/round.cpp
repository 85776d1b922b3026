// halp round
#include <fmt/core.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <optional>
#include <sstream>

#include "command_line.hpp"
#include "commands.hpp"
#include "halp/emu/array.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::cli {
namespace {

class Printer {
 public:
  Printer(const Format& format, Rounding mode, std::uint64_t seed)
      : format_(format), mode_(mode), random_{RandomStream(seed)} {}

  /// Rounds and prints the values, and empties the list.
  void print(std::vector<double>& values) {
    round(values, values, format_, mode_, random_);
    random_.first += values.size();
    for (const double value : values) {
      if (!std::isnan(value)) {
        fmt::print("{}\n", value);
        continue;
      }
      fmt::print("nan\n");
      if (!format_.has_nan() && !std::exchange(warned_, true)) {
        fmt::print(stderr, "halp: warning: {} has no NaN, so nan is printed as it came\n",
                   format_name(format_));
      }
    }
    values.clear();
  }

 private:
  Format format_;
  Rounding mode_;
  RandomBits random_;
  bool warned_ = false;
};

void read_line(std::string line, std::size_t number, std::vector<double>& values) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (number == 1 && line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
  if (line.find('\0') != std::string::npos) {
    throw InputError("standard input is not plain text. If it is UTF-16, save it as UTF-8");
  }
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    try {
      values.push_back(parse_number(word));
    } catch (const InputError& error) {
      const bool comma = word.find_first_of(",;") != std::string::npos;
      throw InputError(fmt::format(
          "line {} of standard input: {}{}", number, error.what(),
          comma ? ". Separate numbers by white space, and write a decimal point as '.'" : ""));
    }
  }
}

}  // namespace

Status round_command(std::span<const std::string> arguments) {
  std::optional<Format> format;
  Rounding mode = Rounding::near;
  bool saturate = false;
  std::uint64_t seed = 0;
  std::vector<std::string> words;
  CommandLine line("round", "Round numbers to a format, and print one result a line");
  line.operands("VALUE...", "Decimal or hex-float numbers; without any, standard input", words);
  line.option("--format", "F", "Such as fp16, e4m3fn or e6m9. Required",
              [&](auto& text) { format = parse_format(text); });
  line.option("--rounding", "R", "near (default), away, zero, up, down, odd or stoc",
              [&](auto& text) { mode = rounding_names.parse(text); });
  line.flag("--saturate", "Clamp to the largest value instead of overflowing", saturate);
  line.option("--seed", "S", "For stochastic rounding (default 0)",
              [&](auto& text) { seed = parse_seed(text); });
  if (!line.parse(arguments)) return Status::done;
  if (!format) throw InputError("--format is required, as in `halp round --format fp16 0.1`");

  Printer printer(saturate ? format->saturating() : *format, mode, seed);
  std::vector<double> values;
  values.reserve(words.size());
  for (const std::string& word : words) values.push_back(parse_number(word));
  if (words.empty()) {
    // A person gets each line's answer at once; a script gets all of the answers or none.
    const bool interactive = isatty(STDIN_FILENO) != 0;
    std::ios::sync_with_stdio(false);
    std::size_t number = 0;
    for (std::string text; std::getline(std::cin, text);) {
      read_line(text, ++number, values);
      if (interactive) printer.print(values);
    }
    if (std::cin.bad()) throw InputError("standard input cannot be read");
  }
  printer.print(values);
  return Status::done;
}

}  // namespace halp::cli
