// What a sweep must know of the options of halp train.
#pragma once

#include <string_view>

#include "command_line.hpp"

namespace halp::cli {

/// \throws InputError for a flag that says where results go, which in a sweep is not a run's
/// choice.
void require_sweepable(const CommandLine::Flag& flag);

/// Whether this value of a flag names a file or a folder.
bool is_path(const CommandLine::Flag& flag, std::string_view value);

/// Whether a flag can change the data as they are loaded, or the model that is built on them.
bool shapes_problem(const CommandLine::Flag& flag);

}  // namespace halp::cli
