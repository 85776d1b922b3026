// halp formats
#include <fmt/core.h>

#include "command_line.hpp"
#include "commands.hpp"
#include "format_text.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::cli {
namespace {

void print_one(const Format& format) {
  const auto row = [](std::string_view label, const auto& value) {
    fmt::print("{:15}{}\n", label, value);
  };
  row("format", format_name(format));
  row("bits", fmt::format("{} ({} sign, {} exponent, {} mantissa)", format.bits(),
                          format.is_signed() ? 1 : 0, format.exponent_bits, format.mantissa_bits));
  row("bias", format.bias);
  row("max", format.max());
  const auto if_any = [](bool any, double value) {
    return any ? fmt::format("{}", value) : "none";
  };
  row("min normal", if_any(format.min_normal() <= format.max(), format.min_normal()));
  row("min subnormal", if_any(format.min_positive() < format.min_normal(), format.min_positive()));
  row("epsilon", format.epsilon());
  row("specials", specials_text(format));
  row("overflow", overflow_text(format));
}

void print_all() {
  fmt::print("{:12}{:>5}{:>6}{:>14}{:>14}{:>14}{:>13}  {:12}{}\n", "format", "bits", "bias", "max",
             "min normal", "min positive", "epsilon", "specials", "overflow");
  for (const auto& [name, format, alias] : named_formats()) {
    fmt::print("{:12}{:5}{:6}{:14g}{:14g}{:14g}{:13g}  {:12}{}\n", name, format.bits(), format.bias,
               format.max(), format.min_normal(), format.min_positive(), format.epsilon(),
               specials_text(format), overflow_text(format));
  }
  fmt::print(
      "\nAlso any IEEE-style eXmY, such as e3m2, and P3109's binaryKpPse and binaryKpPsf, such as "
      "binary8p4se.\n");
}

}  // namespace

Status formats_command(std::span<const std::string> arguments) {
  std::vector<std::string> names;
  CommandLine line("formats", "Show the range and precision of one format, or of all");
  line.operands("FORMAT", "Such as fp16, e4m3fn or e6m9", names);
  if (!line.parse(arguments)) return Status::done;
  if (names.size() > 1) throw InputError(fmt::format("unexpected argument '{}'", names[1]));
  if (names.empty()) {
    print_all();
  } else {
    print_one(parse_format(names[0]));
  }
  return Status::done;
}

}  // namespace halp::cli
