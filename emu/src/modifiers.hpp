// The modifiers that may follow a format's name, as in "e4m3:bias=8:sat".
#pragma once

#include <string>
#include <string_view>

#include "halp/emu/format.hpp"

namespace halp::detail {

/// `format` changed by `modifiers`, each of which starts with a colon. The result may be invalid.
Format modified(Format format, std::string_view modifiers);

/// The modifiers that turn `base` into `format`, which has the same widths and drops nothing of it.
std::string modifiers_between(const Format& base, const Format& format);

}  // namespace halp::detail
