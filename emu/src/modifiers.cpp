#include "modifiers.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "halp/emu/choice.hpp"
#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::detail {
namespace {

enum class Modifier : std::uint8_t { bias, frac, specials, block, scale, dialect, ftz, nosub, sat };

constexpr Choices<Modifier, 9> modifier_names{
    "format modifier",
    {"bias", "frac", "specials", "block", "scale", "dialect", "ftz", "nosub", "sat"}};
constexpr Choices<Specials, 6> specials_names{
    "specials", {"ieee", "nan_only", "fnuz", "p3109", "none", "scale"}};
constexpr Choices<BlockScale, 6> scale_names{"block scale",
                                             {"none", "floor", "up", "e4m3", "ceil", "even"}};

constexpr int mx_block_size = 32;

int whole_number(std::string_view name, std::string_view text) {
  constexpr int limit = 1 << 30;  // Leaves room for arithmetic on it.
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || number < -limit ||
      number > limit) {
    throw InputError(
        fmt::format("'{0}' takes a whole number, as in :{0}=8, not '{1}'", name, text));
  }
  return number;
}

void require_fitting(Modifier modifier, const Format& format) {
  if (modifier == Modifier::frac && !format.is_integer()) {
    throw InputError("'frac' is for intB. Move a floating-point format's range with :bias=N");
  }
  const bool for_floats = modifier == Modifier::bias || modifier == Modifier::specials ||
                          modifier == Modifier::ftz || modifier == Modifier::nosub;
  if (for_floats && format.is_integer()) {
    throw InputError(fmt::format(
        "'{}' is for floating-point formats. Set a fixed-point format's unit to 2^-N with :frac=N",
        modifier_names.name(modifier)));
  }
}

Format with_scale(const Format& format, BlockScale scale) {
  if (scale == BlockScale::none) return format.element();
  return format.in_blocks(format.blocks ? format.blocks.size : mx_block_size, scale);
}

/// Applies one modifier, such as "bias=8".
void apply(std::string_view text, Format& format) {
  if (std::ranges::count(rounding_names.names, lower_case(text.substr(0, text.find('-')))) != 0) {
    throw InputError(fmt::format(
        "'{0}' is a rounding mode, which is no part of a format. Write --rounding {0}, or fp16,{0} "
        "for an accumulator, or fp16/{0} for a layer",
        text));
  }
  const std::size_t equals = text.find('=');
  const Modifier modifier = modifier_names.parse(text.substr(0, equals));
  const std::string_view name = modifier_names.name(modifier);
  const std::string_view value = equals == std::string_view::npos ? "" : text.substr(equals + 1);
  if (modifier >= Modifier::ftz && equals != std::string_view::npos) {
    throw InputError(fmt::format("the format modifier '{}' takes no value", name));
  }
  require_fitting(modifier, format);
  switch (modifier) {
    case Modifier::bias: format.bias = whole_number(name, value); break;
    case Modifier::frac:
      format.bias = formats::integer(format.bits(), whole_number(name, value)).bias;
      break;
    case Modifier::specials: format.specials = specials_names.parse(value); break;
    case Modifier::block:
      format = format.in_blocks(whole_number(name, value),
                                format.blocks ? format.blocks.scale : BlockScale::floor);
      break;
    case Modifier::scale: format = with_scale(format, scale_names.parse(value)); break;
    case Modifier::dialect: format.blocks.dialect = dialect_names.parse(value); break;
    case Modifier::ftz: format.subnormals = Subnormals::flush; break;
    case Modifier::nosub: format.subnormals = Subnormals::none; break;
    case Modifier::sat: format.saturate = true; break;
  }
}

}  // namespace

Format modified(Format format, std::string_view modifiers) {
  while (!modifiers.empty()) {
    const std::size_t end = std::min(modifiers.find(':', 1), modifiers.size());
    apply(modifiers.substr(1, end - 1), format);
    modifiers.remove_prefix(end);
  }
  return format;
}

std::string modifiers_between(const Format& base, const Format& format) {
  std::string text;
  if (format.bias != base.bias) {
    text += format.is_integer()
                ? fmt::format(":frac={}", format.mantissa_bits - format.min_exponent())
                : fmt::format(":bias={}", format.bias);
  }
  if (format.specials != base.specials) {
    text += fmt::format(":specials={}", specials_names.name(format.specials));
  }
  if (format.subnormals == Subnormals::flush) text += ":ftz";
  if (format.subnormals == Subnormals::none) text += ":nosub";
  if (!format.blocks) return text + (format.saturate && !base.saturate ? ":sat" : "");
  if (format.blocks.scale != (base.blocks ? base.blocks.scale : BlockScale::floor)) {
    text += fmt::format(":scale={}", scale_names.name(format.blocks.scale));
  }
  if (format.blocks.size != base.blocks.size) text += fmt::format(":block={}", format.blocks.size);
  if (format.blocks.dialect != Dialect::exact) {
    text += fmt::format(":dialect={}", dialect_names.name(format.blocks.dialect));
  }
  return text;
}

}  // namespace halp::detail
