// Writing files so that a crash at any moment leaves the old one or the new one, whole.
#pragma once

#include <filesystem>
#include <functional>

namespace halp {

/// Has `write` make a file beside `path`, syncs it, renames it to `path` and syncs the folder.
void replace_durably(const std::filesystem::path& path,
                     const std::function<void(const std::filesystem::path&)>& write);

/// Makes a folder for checkpoints if there is none. \throws InputError unless it can be written.
void require_writable_folder(const std::filesystem::path& folder);

}  // namespace halp
