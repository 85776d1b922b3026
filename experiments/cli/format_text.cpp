#include "format_text.hpp"

#include <fmt/format.h>

#include "halp/emu/names.hpp"

namespace halp::cli {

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

std::string range_text(const Format& format) {
  if (format.blocks) {
    return fmt::format("{}: {:g} bits a value, blocks of {}, elements from {:g} to {:g}",
                       format_name(format), format.bits_per_value(), format.blocks.size,
                       format.min_positive(), format.max());
  }
  if (format.is_integer()) {
    return fmt::format("{}: {} bits, from {} to {} in steps of {}", format_name(format),
                       format.bits(), format.lowest(), format.max(), format.min_positive());
  }
  return fmt::format("{}: {} bits, max {:g}, min normal {:g}, min positive {:g}, epsilon {:g}",
                     format_name(format), format.bits(), format.max(), format.min_normal(),
                     format.min_positive(), format.epsilon());
}

}  // namespace halp::cli
