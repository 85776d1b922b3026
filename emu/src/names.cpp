#include "halp/emu/names.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <optional>
#include <vector>

#include "halp/emu/error.hpp"
#include "modifiers.hpp"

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

constexpr std::array block_table{
    NamedFormat{"mxfp8_e4m3", formats::mxfp8_e4m3, ""},
    NamedFormat{"mxfp8_e5m2", formats::mxfp8_e5m2, ""},
    NamedFormat{"mxint8", formats::mxint8, ""},
    NamedFormat{"mxfp6_e3m2", formats::mxfp6_e3m2, ""},
    NamedFormat{"mxfp6_e2m3", formats::mxfp6_e2m3, ""},
    NamedFormat{"nvfp4", formats::nvfp4, ""},
    NamedFormat{"mxfp4", formats::mxfp4, "mxfp4_e2m1"},
};

/// Words that are not names, most because several formats share them, and what to suggest. The
/// nearest spelling would be a format of another width or kind.
constexpr auto usual_meanings =
    std::to_array<std::array<std::string_view, 2>>({{"fp8", "e4m3fn"},
                                                    {"float8", "e4m3fn"},
                                                    {"fp8_e4m3", "e4m3fn"},
                                                    {"fp8_e5m2", "e5m2"},
                                                    {"fp6", "e3m2fn"},
                                                    {"fp6_e3m2", "e3m2fn"},
                                                    {"fp6_e2m3", "e2m3fn"},
                                                    {"fp4", "e2m1fn"},
                                                    {"fp4_e2m1", "e2m1fn"},
                                                    {"mxfp8", "mxfp8_e4m3"},
                                                    {"mxfp6", "mxfp6_e3m2"},
                                                    {"half", "fp16"},
                                                    {"single", "fp32"},
                                                    {"float", "fp32"},
                                                    {"double", "fp64"}});

constexpr std::array<std::string_view, 7> specials_names{
    "IEEE specials", "no infinity", "fnuz", "P3109 specials", "finite", "scale", "integer"};
constexpr std::array<std::string_view, 3> subnormals_suffixes{"", " without subnormals",
                                                              ", flushing to zero"};

std::vector<NamedFormat> all_rows() {
  std::vector<NamedFormat> both(table.begin(), table.end());
  both.insert(both.end(), block_table.begin(), block_table.end());
  return both;
}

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

/// `eXmYfn`, which has no infinity. As in OCP's formats, one of over 6 bits keeps a code for NaN.
Format finite_format(int exponent_bits, int mantissa_bits) {
  const bool has_nan = 1 + exponent_bits + mantissa_bits > 6;
  return Format::make(exponent_bits, mantissa_bits,
                      {.specials = has_nan ? Specials::nan_only : Specials::none});
}

std::optional<Format> parse_finite(const std::string_view name) {
  std::string_view rest = name;
  const auto exponent_bits = take_number(rest, "e");
  const auto mantissa_bits = take_number(rest, "m");
  if (!exponent_bits || !mantissa_bits || rest != "fn") return std::nullopt;
  const Format format = finite_format(*exponent_bits, *mantissa_bits);
  if (format.valid()) return format;
  throw InputError(fmt::format(
      "format '{}' is out of range: eXmYfn takes 0 to 52 mantissa bits, and 1 to 10 exponent bits "
      "so that its values fit in a double",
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

std::optional<Format> parse_integer(const std::string_view name) {
  std::string_view rest = name;
  const auto bits = take_number(rest, "int");
  if (!bits || !rest.empty()) return std::nullopt;
  if (formats::integer(*bits).valid()) return formats::integer(*bits);
  throw InputError(fmt::format("format '{}' is out of range: intB takes 2 to 32 bits", name));
}

/// The format of a name without modifiers.
Format parse_base(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const NamedFormat& row : all_rows()) {
    if (lower == row.name || (!row.alias.empty() && lower == row.alias)) return row.format;
  }
  if (const auto format = parse_ieee(lower)) return *format;
  if (const auto format = parse_finite(lower)) return *format;
  if (const auto format = parse_p3109(lower)) return *format;
  if (const auto format = parse_integer(lower)) return *format;

  std::string_view meant = lower;
  for (const auto& [word, usual] : usual_meanings) meant = lower == word ? usual : meant;
  std::vector<std::string_view> names{"binary8p4se", "binary8p4sf", "int8"};
  for (const NamedFormat& row : all_rows()) {
    names.push_back(row.name);
    if (!row.alias.empty()) names.push_back(row.alias);
  }
  throw InputError(
      fmt::format("unknown format '{}': did you mean '{}'? Any eXmY, eXmYfn, intB, binaryKpPse or "
                  "binaryKpPsf works, and `halp formats` lists the other names",
                  name, nearest_name(meant, names)));
}

/// The name without modifiers that is exactly this format, if there is one.
std::optional<std::string> exact_name(const Format& format) {
  for (const NamedFormat& row : all_rows()) {
    if (row.format == format) return std::string(row.name);
  }
  if (!format.valid()) return std::nullopt;
  if (format == formats::integer(format.bits())) return fmt::format("int{}", format.bits());
  if (format.is_integer()) return std::nullopt;
  if (format == Format::make(format.exponent_bits, format.mantissa_bits)) {
    const std::string name = fmt::format("e{}m{}", format.exponent_bits, format.mantissa_bits);
    return parse_base(name) == format ? std::optional(name) : std::nullopt;
  }
  const int precision = format.mantissa_bits + 1;
  if (format.is_signed() && format.bits() >= 3 && format.bits() <= 16 &&
      format == formats::p3109(format.bits(), precision, format.has_infinity())) {
    return fmt::format("binary{}p{}{}", format.bits(), precision,
                       format.has_infinity() ? "se" : "sf");
  }
  return std::nullopt;
}

/// exact_name, or else `eXmYfn`. A spec never takes that name: checkpoints compare specs as text,
/// and hold such a format as `eXmY:specials=S`.
std::optional<std::string> shown_name(const Format& format) {
  if (auto name = exact_name(format)) return name;
  if (!format.valid() || format != finite_format(format.exponent_bits, format.mantissa_bits)) {
    return std::nullopt;
  }
  return fmt::format("e{}m{}fn", format.exponent_bits, format.mantissa_bits);
}

/// The name from which few modifiers lead to this format.
std::string base_name(const Format& format) {
  if (const auto name = exact_name(format)) return *name;
  for (const NamedFormat& row : block_table) {
    const bool same_kind =
        (row.format.blocks.scale == BlockScale::e4m3) == (format.blocks.scale == BlockScale::e4m3);
    if (format.blocks && same_kind && row.format.element() == format.element()) {
      return std::string(row.name);
    }
  }
  if (format.is_integer()) return fmt::format("int{}", format.bits());
  Format plain = format.element();
  plain.subnormals = Subnormals::gradual;
  if (const auto name = exact_name(plain)) return *name;
  plain.saturate = false;
  if (const auto name = exact_name(plain)) return *name;
  for (const NamedFormat& row : table) {
    plain.bias = row.format.bias;
    if (row.format == plain) return std::string(row.name);
  }
  return fmt::format("e{}m{}", format.exponent_bits, format.mantissa_bits);
}

std::string spec_of(const Format& format) {
  const std::string base = base_name(format);
  return base + detail::modifiers_between(parse_base(base), format);
}

/// What valid() asks of a format of this kind.
std::string_view rule_for(const Format& format) {
  Format exact = format;
  exact.blocks.dialect = Dialect::exact;
  if (exact.valid()) {
    return "a dialect is for block formats whose elements fit in a float and end between 1 and "
           "2^32, and that of te also needs scale=up or scale=e4m3";
  }
  if (format.element().valid()) {
    return "a block has 1 to 65536 elements, which are signed, saturate, have a value above zero "
           "and exponents within ±512, and under an e4m3 scale have at most 15 mantissa bits";
  }
  if (format.is_integer()) {
    return "a fixed-point format has 2 to 32 bits, no subnormals to drop, and values that all fit "
           "in a double";
  }
  return "a format has 1 to 11 exponent bits, 0 to 52 mantissa bits (none in a scale format), "
         "normal numbers if it has no subnormals, and values that all fit in a double";
}

}  // namespace

std::span<const NamedFormat> named_formats() { return table; }

std::span<const NamedFormat> named_block_formats() { return block_table; }

Format parse_format(std::string_view name) {
  const std::size_t colon = std::min(name.find(':'), name.size());
  const Format format = detail::modified(parse_base(name.substr(0, colon)), name.substr(colon));
  if (format.valid()) return format;
  throw InputError(fmt::format("format '{}' is out of range: {}", name, rule_for(format)));
}

std::string format_spec(const Format& format) {
  require_valid(format);
  return spec_of(format);
}

std::string format_name(const Format& format) {
  if (const auto name = shown_name(format)) return *name;
  if ((format.blocks || format.is_integer()) && format.valid()) return spec_of(format);
  Format plain = format.element();
  plain.saturate = false;
  plain.subnormals = Subnormals::gradual;
  const std::string base = shown_name(plain).value_or(
      fmt::format("e{}m{} (bias {}, {})", format.exponent_bits, format.mantissa_bits, format.bias,
                  specials_names.at(static_cast<std::size_t>(format.specials))));
  return fmt::format("{}{}{}{}", base,
                     subnormals_suffixes.at(static_cast<std::size_t>(format.subnormals)),
                     format.saturate ? ", saturating" : "",
                     format.blocks ? fmt::format(", in blocks of {}", format.blocks.size) : "");
}

void require_valid(const Format& format) {
  if (format.valid()) return;
  throw InputError(fmt::format("invalid format {}: {}", format_name(format), rule_for(format)));
}

Rounding parse_rounding(std::string_view name) {
  const std::string lower = lower_case(name);
  if (!lower.starts_with("stoc-")) return rounding_names.parse(name);
  for (const std::string_view variant : stochastic_variant_names.names) {
    std::string_view rest = std::string_view(lower).substr(5);
    const auto bits = take_number(rest, variant);
    if (bits && rest.empty() && *bits >= 1 && *bits <= max_random_bits) {
      return few_bit(stochastic_variant_names.parse(variant), *bits);
    }
  }
  throw InputError(
      fmt::format("unknown rounding '{}': a few-bit mode has a variant, a, b or c, and 1 to {} "
                  "random bits, as in stoc-b4",
                  name, max_random_bits));
}

std::string rounding_name(Rounding mode) {
  if (!is_few_bit(mode)) return std::string(rounding_names.name(mode));
  return fmt::format("stoc-{}{}", stochastic_variant_names.name(stochastic_variant(mode)),
                     random_bit_count(mode));
}

}  // namespace halp
