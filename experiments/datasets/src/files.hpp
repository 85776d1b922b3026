// Finding a data set's files.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "halp/experiments/dataset.hpp"

namespace halp {

/// The file that is read for `name`, under any of the names that downloads and unpackers give it.
std::optional<std::filesystem::path> find_data_file(const std::filesystem::path& folder,
                                                    std::string_view name);

/// The same. \throws InputError with the command that fetches the data set, if there is none.
std::filesystem::path require_data_file(const std::filesystem::path& folder, std::string_view name,
                                        const DataOptions& options);

}  // namespace halp
