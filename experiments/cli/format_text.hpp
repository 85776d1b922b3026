// Words for a format's properties.
#pragma once

#include <string>
#include <string_view>

#include "halp/emu/format.hpp"

namespace halp::cli {

/// Which of infinity, NaN and -0 the format has.
std::string specials_text(const Format& format);
/// What overflow gives when rounding to nearest.
std::string_view overflow_text(const Format& format);
/// The name, the width and the range, in one line.
std::string range_text(const Format& format);

}  // namespace halp::cli
