// halp formats
#include <fmt/format.h>

#include <algorithm>

#include "command_line.hpp"
#include "commands.hpp"
#include "format_flags.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::cli {
namespace {

template <class T>
void property(std::string_view label, const T& value) {
  fmt::print("{:15}{}\n", label, value);
}

void print_float(const Format& format) {
  property("bits",
           fmt::format("{} ({} sign, {} exponent, {} mantissa)", format.bits(),
                       format.is_signed() ? 1 : 0, format.exponent_bits, format.mantissa_bits));
  property("bias", format.bias);
  property("max", format.max());
  const auto if_any = [](bool any, double value) {
    return any ? fmt::format("{}", value) : "none";
  };
  property("min normal", if_any(format.min_normal() <= format.max(), format.min_normal()));
  property("min subnormal",
           if_any(format.min_positive() < format.min_normal(), format.min_positive()));
  property("epsilon", format.epsilon());
}

void print_integer(const Format& format) {
  property("bits", fmt::format("{} (two's complement)", format.bits()));
  property("max", format.max());
  property("lowest", format.lowest());
  property("step", format.min_positive());
}

std::string specials_text(const Format& format) {
  const std::string text =
      fmt::format("{}{}{}", format.has_infinity() ? " inf" : "", format.has_nan() ? " nan" : "",
                  format.has_negative_zero() ? " -0" : "");
  return text.empty() ? "none" : text.substr(1);
}

std::string_view overflow_text(const Format& format) {
  if (format.clamps()) return "max";
  return format.has_infinity() ? "inf" : "nan";
}

std::string_view scale_text(const Format& format) {
  if (format.blocks.scale == BlockScale::e4m3) return "e4m3fn, times one fp32 for the tensor";
  if (format.blocks.scale == BlockScale::ceil)
    return "e8m0, from amax rounded up to a power of two";
  if (format.blocks.scale == BlockScale::even) return "e8m0, from amax rounded as an element";
  return format.blocks.scale == BlockScale::up ? "e8m0, rounded up" : "e8m0, rounded down";
}

/// An element always saturates, so its name need not say so.
std::string element_name(const Format& format) {
  Format plain = format.element();
  plain.saturate = false;
  return std::min(format_spec(plain), format_spec(format.element()),
                  [](const auto& a, const auto& b) { return a.size() < b.size(); });
}

void print_one(const Format& format) {
  property("format", format_name(format));
  if (format.blocks) {
    property("bits a value", fmt::format("{:g}", format.bits_per_value()));
    property("block", format.blocks.size);
    property("scale", scale_text(format));
    property("element", element_name(format));
  }
  format.is_integer() ? print_integer(format) : print_float(format);
  property("specials", specials_text(format));
  property("overflow", overflow_text(format));
}

void print_all() {
  fmt::print("{:12}{:>5}{:>6}{:>14}{:>14}{:>14}{:>13}  {:12}{}\n", "format", "bits", "bias", "max",
             "min normal", "min positive", "epsilon", "specials", "overflow");
  for (const auto& [name, format, alias] : named_formats()) {
    fmt::print("{:12}{:5}{:6}{:14g}{:14g}{:14g}{:13g}  {:12}{}\n", name, format.bits(), format.bias,
               format.max(), format.min_normal(), format.min_positive(), format.epsilon(),
               specials_text(format), overflow_text(format));
  }
  fmt::print("\n{:12}{:>13}{:>7}  {:13}{}\n", "format", "bits a value", "block", "element",
             "scale");
  for (const auto& [name, format, alias] : named_block_formats()) {
    fmt::print("{:12}{:13g}{:7}  {:13}{}\n", name, format.bits_per_value(), format.blocks.size,
               element_name(format), scale_text(format));
  }
  fmt::print(
      "\nAlso any IEEE-style eXmY, such as e3m2; any eXmYfn, which has no infinity; fixed point,\n"
      "int2 to int32; and P3109's binaryKpPse and binaryKpPsf, such as binary8p4se. A name takes\n"
      "modifiers, as in e4m3:bias=8:ftz:sat, int8:frac=4 and mxfp4:scale=up:block=16.\n");
}

}  // namespace

Status formats_command(std::span<const std::string> arguments) {
  std::vector<std::string> names;
  CommandLine line("formats", "Show the range and precision of one format, or of all");
  line.operands("FORMAT", "Such as fp16, e4m3fn, e6m9, mxfp4 or int8", names);
  FormatFlags changes(line);
  if (!line.parse(arguments)) return Status::done;
  if (names.size() > 1) throw InputError(fmt::format("unexpected argument '{}'", names[1]));
  if (names.empty()) {
    if (!changes.modifiers().empty()) throw InputError("name the format that the flags change");
    print_all();
  } else {
    print_one(changes.apply(parse_format(names[0])));
  }
  return Status::done;
}

}  // namespace halp::cli
