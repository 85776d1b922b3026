#include "format_flags.hpp"

#include "halp/emu/error.hpp"
#include "halp/emu/names.hpp"

namespace halp::cli {

FormatFlags::FormatFlags(CommandLine& line) {
  line.option("--bias", "N", "The exponent's bias", [this](const std::string& text) {
    if (text.find(':') != std::string::npos) throw InputError("'" + text + "' is not a number");
    bias_ = ":bias=" + text;
  });
  line.flag("--flush-to-zero", "Make subnormal results zero", flush_);
  line.flag("--saturate", "Clamp to the largest value instead of overflowing", saturate_);
}

std::string FormatFlags::modifiers() const {
  return bias_ + (flush_ ? ":ftz" : "") + (saturate_ ? ":sat" : "");
}

Format FormatFlags::apply(const Format& format) const {
  return parse_format(format_spec(format) + modifiers());
}

}  // namespace halp::cli
