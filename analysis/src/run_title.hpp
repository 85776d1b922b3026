// The first line of a diagnosis.
#pragma once

#include "run_settings.hpp"

namespace halp {

/// The model, data, solver and format, and each setting that overrides the format or its use.
std::string run_title(const RunSettings& settings);

}  // namespace halp
