#include "format_text.hpp"

#include <fmt/core.h>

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
  return fmt::format("{}: {} bits, max {:g}, min normal {:g}, min positive {:g}, epsilon {:g}",
                     format_name(format), format.bits(), format.max(), format.min_normal(),
                     format.min_positive(), format.epsilon());
}

}  // namespace halp::cli
