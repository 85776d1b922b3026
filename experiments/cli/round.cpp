// halp round
#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <iostream>
#include <optional>
#include <sstream>

#include "command_line.hpp"
#include "commands.hpp"
#include "format_flags.hpp"
#include "halp/emu/block_array.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp::cli {
namespace {

/// What --scale asks for.
struct Scale {
  double factor = 1;
  bool from_values = false;
};

Scale parse_scale(const std::string& text) {
  if (lower_case(text) == "tensor") return {1, true};
  return {parse_positive(text)};
}

/// --rounding, --random-bits and --stoc-variant.
struct ModeFlags {
  Rounding named = Rounding::near;
  std::optional<std::uint32_t> bits;
  std::optional<StochasticVariant> variant;

  Rounding mode() const {
    if (!bits && variant) throw InputError("--stoc-variant needs --random-bits");
    if (!bits) return named;
    if (named != Rounding::stoc) throw InputError("--random-bits needs --rounding stoc");
    if (*bits > max_random_bits) {
      throw InputError(
          fmt::format("--random-bits is {}, but must be from 1 to {}", *bits, max_random_bits));
    }
    return few_bit(variant.value_or(StochasticVariant::c), static_cast<int>(*bits));
  }
};

class Printer {
 public:
  Printer(const Format& format, Rounding mode, std::optional<Scale> scale, std::uint64_t seed)
      : format_(format), mode_(mode), scale_(scale), random_{RandomStream(seed)} {
    if (scale && format.blocks) {
      throw InputError(fmt::format("{} chooses its own scales: drop --scale", format_name(format)));
    }
  }

  /// Whether a result depends on the values that follow it.
  bool needs_all() const { return format_.blocks || (scale_ && scale_->from_values); }

  /// Rounds and prints the values, and empties the list.
  void print(std::vector<double>& values) {
    scale_ ? round_scaled(values, *scale_) : round(values, values, format_, mode_, random_);
    random_.first += values.size();
    for (const double value : values) {
      if (std::isnan(value)) {
        fmt::print("nan\n");
        warn_of_nan();
      } else {
        fmt::print("{}\n", value);
      }
    }
    values.clear();
  }

 private:
  void round_scaled(std::vector<double>& values, Scale scale) const {
    if (scale.from_values) {
      const Precision precision{format_, mode_, Scaling::tensor};
      scale.factor = std::ldexp(1.0, choose_scale(largest_finite(values), precision, true));
    }
    std::uint64_t index = random_.first;
    for (double& x : values) {
      x = divide(x, scale.factor, format_, mode_, random_.stream.bits(index++)) * scale.factor;
    }
  }

  void warn_of_nan() {
    if (std::exchange(warned_, true)) return;
    if (format_.blocks) {
      fmt::print(stderr, "halp: warning: a block that holds an inf or a nan becomes all nan\n");
    } else if (!format_.has_nan()) {
      fmt::print(stderr, "halp: warning: {} has no NaN, so nan is printed as it came\n",
                 format_name(format_));
    }
  }

  Format format_;
  Rounding mode_;
  std::optional<Scale> scale_;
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
  ModeFlags rounding;
  std::optional<Scale> scale;
  std::uint64_t seed = 0;
  std::vector<std::string> words;
  CommandLine line("round", "Round numbers to a format, and print one result a line");
  line.operands("VALUE...", "Decimal or hex-float numbers; without any, standard input", words);
  line.option("--format", "F", "Such as fp16, e4m3fn, e6m9, mxfp4 or int8. Required",
              [&](auto& text) { format = parse_format(text); });
  line.option("--rounding", "R", "near (default), away, zero, up, down, odd or stoc",
              [&](auto& text) { rounding.named = parse_rounding(text); });
  line.option("--random-bits", "N", "Give stoc only N random bits",
              [&](auto& text) { rounding.bits = parse_count(text); });
  line.option("--stoc-variant", "V", "P3109's rule for those bits: A, B or C (default)",
              [&](auto& text) { rounding.variant = stochastic_variant_names.parse(text); });
  FormatFlags changes(line);
  line.option("--scale", "S",
              "Round x/S and multiply back (default 1). `tensor` fits a power of two to the values",
              [&](auto& text) { scale = parse_scale(text); });
  line.option("--seed", "S", "For stochastic rounding (default 0)",
              [&](auto& text) { seed = parse_seed(text); });
  if (!line.parse(arguments)) return Status::done;
  if (!format) throw InputError("--format is required, as in `halp round --format fp16 0.1`");

  Printer printer(changes.apply(*format), rounding.mode(), scale, seed);
  std::vector<double> values;
  values.reserve(words.size());
  for (const std::string& word : words) values.push_back(parse_number(word));
  if (words.empty()) {
    // A person gets each line's answer at once; a script gets all of the answers or none.
    const bool interactive = isatty(STDIN_FILENO) != 0 && !printer.needs_all();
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
