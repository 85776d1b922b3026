#include "shared_paths.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "halp/emu/choice.hpp"
#include "halp/experiments/dataset.hpp"
#include "options.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;

/// The absolute path that a setting gives, if any. Links are followed up to its last part, as
/// `link/..` is not the folder that holds the link.
std::optional<fs::path> absolute_path_in(const Setting& setting) {
  if (!setting.value.starts_with('/') || !is_path(*setting.option, setting.value))
    return std::nullopt;
  const fs::path given = setting.value;
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(given.parent_path(), error);
  const fs::path path = (error ? given : folder / given.filename()).lexically_normal();
  return path.has_filename() ? path : path.parent_path();
}

fs::path folder_holding(const std::vector<fs::path>& paths) {
  fs::path folder = paths.empty() ? fs::path() : paths.front().parent_path();
  for (const fs::path& path : paths) {
    const fs::path parent = path.parent_path();
    while (std::ranges::mismatch(folder, parent).in1 != folder.end()) folder = folder.parent_path();
  }
  return folder;
}

/// A run's settings, without a data folder that it does not read or would find by itself.
Settings needed_settings(const PlannedRun& run) {
  const bool unread = std::ranges::any_of(run.settings, [](const Setting& setting) {
    return setting.option->name == "dataset" &&
           (setting.value.starts_with('/') || lower_case(setting.value) == "synthetic");
  });
  Settings settings = run.settings;
  std::erase_if(settings,
                [unread, usual = fs::absolute(default_data_directory())](const Setting& setting) {
                  return setting.option->name == "data_dir" && (unread || setting.value == usual);
                });
  return settings;
}

}  // namespace

std::vector<fs::path> inputs_of(const PlannedRun& run) {
  std::vector<fs::path> paths;
  for (const Setting& setting : needed_settings(run)) {
    if (const auto path = absolute_path_in(setting)) paths.push_back(*path);
  }
  return paths;
}

std::string shared_command(const PlannedRun& run) {
  const fs::path folder = folder_holding(inputs_of(run));
  Settings settings = needed_settings(run);
  for (Setting& setting : settings) {
    const std::optional<fs::path> path = absolute_path_in(setting);
    if (!path) continue;
    const std::string relative = path->lexically_relative(folder).string();
    // A file that is called mnist must not be taken for that data set.
    const bool bare = relative.find_first_of("/.") == std::string::npos;
    setting.value = (bare ? "./" : "") + relative;
  }
  return "halp train " + flags_text(settings);
}

SharedLabels shared_labels(const Plan& plan) {
  std::map<std::string, std::set<std::string>>
      rooted;  // The values of each axis that begin with /.
  for (const PlannedRun& run : plan.runs) {
    for (const Label& label : run.labels) {
      if (label.value.starts_with('/')) rooted[label.axis].insert(label.value);
    }
  }
  SharedLabels shared;
  for (const auto& [axis, values] : rooted) {
    const Option* option = find_option(axis);
    if (option == nullptr) continue;
    std::vector<fs::path> paths;
    for (const std::string& value : values) {
      if (const auto path = absolute_path_in({option, value})) paths.push_back(*path);
    }
    const fs::path folder = folder_holding(paths);
    auto value = values.begin();
    for (const fs::path& path : paths) {
      shared[{axis, *value++}] = ".../" + path.lexically_relative(folder).string();
    }
  }
  return shared;
}

}  // namespace halp::sweep
