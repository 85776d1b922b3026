// What a sweep must know of the options of halp train.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "command_line.hpp"

namespace halp::cli {

/// The two keys that are not options of halp train. Together they stand for --format.
inline constexpr std::string_view exponent_key = "--exponent-bits";
inline constexpr std::string_view mantissa_key = "--mantissa-bits";

/// The flags of halp train, and those two. A flag's setter only checks a value.
std::vector<CommandLine::Flag> sweep_flags();

/// The key that was probably meant by `typed`.
std::string_view nearest_key(const std::string& typed, std::span<const std::string_view> keys);

/// A solver's name as halp spells it; for empty text, the default's. \throws InputError if unknown.
std::string solver_name(std::string_view text);
/// Whether two names are of one solver, as `halp` and `bc-svrg` are.
bool same_solver(std::string_view a, std::string_view b);

/// \throws InputError for a flag that says where results go, which in a sweep is not a run's
/// choice.
void require_sweepable(const CommandLine::Flag& flag);

/// Whether this value of a flag names a file or a folder. A data file with a bare name, such as
/// a9a, is told by its being in `folder` or in the working folder.
bool is_path(const CommandLine::Flag& flag, std::string_view value,
             const std::filesystem::path& folder = {});

/// Whether this value of a flag is a name of the user's, in which `..` is no range.
bool is_own_name(const CommandLine::Flag& flag, std::string_view value);

/// Whether a flag can change the data as they are loaded, or the model that is built on them.
bool shapes_problem(const CommandLine::Flag& flag);

}  // namespace halp::cli
