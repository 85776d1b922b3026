#include "halp/emu/names.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <optional>
#include <vector>

#include "halp/emu/error.hpp"

namespace halp {
namespace {

constexpr std::array table{
    NamedFormat{"fp64", formats::fp64, "float64"},
    NamedFormat{"fp32", formats::fp32, "float32"},
    NamedFormat{"tf32", formats::tf32, ""},
    NamedFormat{"fp16", formats::fp16, "float16"},
    NamedFormat{"bf16", formats::bf16, "bfloat16"},
    NamedFormat{"e5m2", formats::e5m2, "float8_e5m2"},
    NamedFormat{"e4m3", formats::e4m3, "float8_e4m3"},
    NamedFormat{"e3m4", Format::make(3, 4), "float8_e3m4"},
    NamedFormat{"e4m3fn", formats::e4m3fn, "float8_e4m3fn"},
    NamedFormat{"e4m3fnuz", formats::e4m3fnuz, "float8_e4m3fnuz"},
    NamedFormat{"e5m2fnuz", formats::e5m2fnuz, "float8_e5m2fnuz"},
    NamedFormat{"e4m3b11fnuz", formats::e4m3b11fnuz, "float8_e4m3b11fnuz"},
    NamedFormat{"e8m0", formats::e8m0, "float8_e8m0fnu"},
    NamedFormat{"e3m2fn", formats::e3m2fn, "float6_e3m2fn"},
    NamedFormat{"e2m3fn", formats::e2m3fn, "float6_e2m3fn"},
    NamedFormat{"e2m1fn", formats::e2m1fn, "float4_e2m1fn"},
};

constexpr std::array<std::string_view, 6> specials_names{"IEEE specials",  "no infinity", "fnuz",
                                                         "P3109 specials", "finite",      "scale"};

/// Takes `prefix` and the digits after it off the front of `text`.
std::optional<int> take_number(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return std::nullopt;
  std::uint16_t number = 0;
  const auto [end, error] =
      std::from_chars(text.data() + prefix.size(), text.data() + text.size(), number);
  if (error != std::errc{}) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return number;
}

std::optional<Format> parse_ieee(const std::string_view name) {
  std::string_view rest = name;
  const auto exponent_bits = take_number(rest, "e");
  const auto mantissa_bits = take_number(rest, "m");
  if (!exponent_bits || !mantissa_bits || !rest.empty()) return std::nullopt;
  const Format format = Format::make(*exponent_bits, *mantissa_bits);
  if (format.valid()) return format;
  throw InputError(fmt::format(
      "format '{}' is out of range: eXmY takes 1 to 11 exponent bits and 0 to 52 mantissa bits",
      name));
}

std::optional<Format> parse_p3109(const std::string_view name) {
  std::string_view rest = name;
  const auto bits = take_number(rest, "binary");
  const auto precision = take_number(rest, "p");
  if (!bits || !precision || (rest != "se" && rest != "sf")) return std::nullopt;
  if (*bits >= 3 && *bits <= 16 && *precision >= 1 && *precision < *bits) {
    const Format format = formats::p3109(*bits, *precision, rest == "se");
    if (format.valid()) return format;
  }
  throw InputError(fmt::format(
      "format '{}' is out of range: binaryKpP takes K from 3 to 16 and P from 1 to K - 1, and "
      "K - P at most 11 so that its values fit in a double",
      name));
}

/// The name that parse_format reads as exactly this format, if there is one.
std::optional<std::string> exact_name(const Format& format) {
  for (const NamedFormat& row : table) {
    if (row.format == format) return std::string(row.name);
  }
  if (!format.valid()) return std::nullopt;
  if (format == Format::make(format.exponent_bits, format.mantissa_bits)) {
    const std::string name = fmt::format("e{}m{}", format.exponent_bits, format.mantissa_bits);
    return parse_format(name) == format ? std::optional(name) : std::nullopt;
  }
  const int precision = format.mantissa_bits + 1;
  if (format.is_signed() && format.bits() >= 3 && format.bits() <= 16 &&
      format == formats::p3109(format.bits(), precision, format.has_infinity())) {
    return fmt::format("binary{}p{}{}", format.bits(), precision,
                       format.has_infinity() ? "se" : "sf");
  }
  return std::nullopt;
}

}  // namespace

std::span<const NamedFormat> named_formats() { return table; }

Format parse_format(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const NamedFormat& row : table) {
    if (lower == row.name || (!row.alias.empty() && lower == row.alias)) return row.format;
  }
  if (const auto format = parse_ieee(lower)) return *format;
  if (const auto format = parse_p3109(lower)) return *format;

  if (lower.starts_with("mx") || lower.starts_with("int") || lower == "nvfp4") {
    throw InputError(
        fmt::format("unknown format '{}': block and fixed-point formats are not supported. `halp "
                    "formats` lists those that are",
                    name));
  }
  // Several formats share each of these widths, so they are not names. The usual one is suggested.
  std::string_view meant = lower;
  if (lower == "fp8" || lower == "float8") meant = "e4m3fn";
  if (lower == "fp6") meant = "e3m2fn";
  if (lower == "fp4") meant = "e2m1fn";
  std::vector<std::string_view> names{"binary8p4se", "binary8p4sf"};
  for (const NamedFormat& row : table) {
    names.push_back(row.name);
    if (!row.alias.empty()) names.push_back(row.alias);
  }
  throw InputError(
      fmt::format("unknown format '{}': did you mean '{}'? Any eXmY, binaryKpPse or binaryKpPsf "
                  "works, and `halp formats` lists the other names",
                  name, nearest_name(meant, names)));
}

std::string format_name(const Format& format) {
  if (const auto name = exact_name(format)) return *name;
  Format plain = format;
  plain.saturate = false;
  plain.subnormals = Subnormals::gradual;
  const std::string base = exact_name(plain).value_or(
      fmt::format("e{}m{} (bias {}, {})", format.exponent_bits, format.mantissa_bits, format.bias,
                  specials_names.at(static_cast<std::size_t>(format.specials))));
  return base + (format.subnormals == Subnormals::none ? " without subnormals" : "") +
         (format.saturate ? ", saturating" : "");
}

void require_valid(const Format& format) {
  if (format.valid()) return;
  throw InputError(fmt::format(
      "invalid format {}: a format has 1 to 11 exponent bits, 0 to 52 mantissa bits (none in a "
      "scale format), normal numbers if it has no subnormals, and values that all fit in a double",
      format_name(format)));
}

}  // namespace halp
