/// \file
/// Finding a run's data files again. A trace is made to be shared, so it holds only their names and
/// checksum. Where they lie is noted apart from it, in the user's cache folder.
#pragma once

#include <filesystem>

#include "halp/experiments/dataset.hpp"

namespace halp {

/// A checksum as a trace records it, and as the functions below take it.
std::string checksum_text(std::uint32_t checksum);

/// Notes where the files of `options` lie, if it names any. A cache that cannot be written is no
/// fault: the user can still give the folder.
void note_data_files(const DataOptions& options, const std::string& checksum);

/// The same for one file, such as a model.
void note_file(const std::filesystem::path& file, const std::string& checksum);

/// The file that a trace calls `recorded`, of data with this checksum. It is looked for in `given`,
/// where it was noted, in `beside` and in the working folder.
/// \throws InputError if it is in none of them.
std::filesystem::path locate_data_file(const std::filesystem::path& recorded,
                                       const std::string& checksum,
                                       const std::filesystem::path& given,
                                       const std::filesystem::path& beside);

}  // namespace halp
