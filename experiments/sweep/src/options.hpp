// What a sweep must know of the options of a run.
#pragma once

#include "run/options.hpp"

namespace halp::sweep {

/// The two keys that are not options of a run: exponent_bits and mantissa_bits. Together they stand
/// for the format.
std::span<const Option> width_options();

/// An option's name as the manual spells it in a sweep file, such as "n-epochs".
std::string key_of(std::string_view name);

/// Whether an option's value is itself a list, as those of hidden and layer are.
bool takes_list(const Option& option);

/// Whether this value names a file or a folder. A data file with a bare name, such as a9a, is told
/// by its being in `folder` or in the working folder.
bool is_path(const Option& option, std::string_view value,
             const std::filesystem::path& folder = {});

/// Whether this value is a name of the user's, in which `..` is no range.
bool is_own_name(const Option& option, std::string_view value);

}  // namespace halp::sweep
