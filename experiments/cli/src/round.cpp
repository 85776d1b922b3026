// halp round
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <limits>
#include <optional>
#include <sstream>

#include "command_line.hpp"
#include "commands.hpp"
#include "exact_number.hpp"
#include "format_flags.hpp"
#include "halp/emu/block.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"
#include "halp/numerics/map_plan.hpp"

namespace halp::cli {
namespace {

/// What --scale asks for.
struct Scale {
  ExactNumber factor{1.0};
  bool from_values = false;
};

Scale parse_scale(const std::string& text) {
  if (lower_case(text) == "tensor") return {.from_values = true};
  parse_positive(text);
  return {ExactNumber(text)};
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

/// The greatest finite magnitude, rounded to a double in a mode that is `up` or `odd`.
double largest_finite(std::span<const ExactNumber> values, Rounding mode) {
  double largest = 0;
  for (const ExactNumber& x : values) {
    if (!x.is_finite()) continue;
    largest = std::max(largest, x.magnitude().round(formats::fp64.saturating(), mode));
  }
  return largest;
}

class Printer {
 public:
  Printer(const Format& format, Rounding mode, const std::optional<Scale>& scale,
          RandomStream random)
      : format_(format), mode_(mode), scale_(scale), random_(random) {
    if (scale && format.blocks) {
      throw InputError(fmt::format("{} chooses its own scales: drop --scale", format_name(format)));
    }
  }

  /// Whether a result depends on the values that follow it.
  bool needs_all() const { return format_.blocks || (scale_ && scale_->from_values); }

  /// Rounds and prints the values, and empties the list.
  void print(std::vector<ExactNumber>& values) {
    format_.blocks ? print_blocks(values) : print_scaled(values, scale_.value_or(Scale{}));
    values.clear();
  }

 private:
  void print_scaled(std::span<const ExactNumber> values, Scale scale) {
    if (scale.from_values) {
      const Precision precision{format_, mode_, Scaling::tensor};
      const int exponent = choose_scale(largest_finite(values, Rounding::up), precision, true);
      scale.factor = ExactNumber(std::ldexp(1.0, exponent));
    }
    for (const ExactNumber& x : values) {
      const ExactNumber element(x.round(format_, mode_, random_.bits(printed_), scale.factor));
      print_value(element.times(scale.factor).round(formats::fp64, Rounding::near));
    }
  }

  // A scale depends on which side of certain doubles the greatest magnitude lies. For
  // BlockScale::up they are bounds that it may reach, so rounding up keeps the side. For the others
  // they have under 52 bits, so rounding to odd does. It also gives a dialect the nearest floats.
  void print_blocks(std::span<const ExactNumber> values) {
    const bool exact = format_.blocks.dialect == Dialect::exact;
    const Rounding keeps_side =
        format_.blocks.scale == BlockScale::up && exact ? Rounding::up : Rounding::odd;
    const double factor = tensor_factor(largest_finite(values, keeps_side), format_);
    const BlockLayout layout{1, values.size(), 1};
    for (std::size_t number = 0; number < layout.block_count(format_); ++number) {
      const auto [first, count] = layout.block(number, format_);
      const auto block = values.subspan(first, count);
      const SharedScale shared =
          std::ranges::all_of(block, &ExactNumber::is_finite)
              ? block_scale(largest_finite(block, keeps_side), format_, factor)
              : std::numeric_limits<double>::quiet_NaN();
      const double scale = shared.value;
      // Under the scale 0 or NaN, an element gives the result no more than its sign.
      const ExactNumber divisor(scale > 0 ? scale : 1.0);
      for (const ExactNumber& x : block) {
        if (!exact) {
          print_value(round_in_block(x.round(formats::fp32, Rounding::near), shared, format_, mode_,
                                     random_.bits(printed_)));
          continue;
        }
        const double element = x.round(format_, mode_, random_.bits(printed_), divisor);
        print_value(scale == 0 && !format_.has_negative_zero() ? 0 : element * scale);
      }
    }
  }

  void print_value(double value) {
    ++printed_;
    if (std::isnan(value)) {
      fmt::print("nan\n");
      warn_of_nan();
    } else {
      fmt::print("{}\n", value);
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
  RandomStream random_;
  std::uint64_t printed_ = 0;
  bool warned_ = false;
};

void read_line(std::string line, std::size_t number, std::vector<ExactNumber>& values) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (number == 1 && line.starts_with(byte_order_mark)) line.erase(0, byte_order_mark.size());
  if (line.find('\0') != std::string::npos) {
    throw InputError("standard input is not plain text. If it is UTF-16, save it as UTF-8");
  }
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    try {
      values.emplace_back(word);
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
  std::optional<RandomStream> random;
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
  line.option("--seed", "S", "Makes stochastic rounding repeatable. Without it the bits are fresh",
              [&](auto& text) { random = RandomStream(parse_seed(text)); });
  if (!line.parse(arguments)) return Status::done;
  if (!format) throw InputError("--format is required, as in `halp round --format fp16 0.1`");

  Printer printer(changes.apply(*format), rounding.mode(), scale,
                  random ? *random : fresh_stream());
  std::vector<ExactNumber> values;
  values.reserve(words.size());
  for (const std::string& word : words) values.emplace_back(word);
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
