#include "sweep/shared_paths.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "halp/emu/choice.hpp"
#include "halp/experiments/dataset.hpp"
#include "support/shell.hpp"
#include "sweep/options.hpp"

namespace halp::cli {
namespace {

namespace fs = std::filesystem;

/// The absolute path that a word such as "--dataset=/home/ann/a.csv" gives, if any. Links are
/// followed up to its last part, as `link/..` is not the folder that holds the link.
std::optional<fs::path> absolute_path_in(const std::string& word) {
  static const std::vector<CommandLine::Flag> flags = sweep_flags();
  const std::size_t end = word.find('=');
  if (end == std::string::npos || word[end + 1] != '/') return std::nullopt;
  const auto flag = std::ranges::find(flags, word.substr(0, end), &CommandLine::Flag::name);
  const fs::path given = word.substr(end + 1);
  if (flag == flags.end() || !is_path(*flag, given.native())) return std::nullopt;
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

/// A run's flags, without a --data-dir that it does not read or would find by itself.
std::vector<std::string> needed_flags(const PlannedRun& run) {
  std::vector<std::string> flags = run.flags;
  const bool unread = std::ranges::any_of(flags, [](const std::string& word) {
    return word.starts_with("--dataset=/") || lower_case(word) == "--dataset=synthetic";
  });
  const std::string usual = "--data-dir=" + fs::absolute(default_data_directory()).string();
  std::erase_if(flags, [&](const std::string& word) {
    return word == usual || (unread && word.starts_with("--data-dir="));
  });
  return flags;
}

}  // namespace

std::vector<fs::path> inputs_of(const PlannedRun& run) {
  std::vector<fs::path> paths;
  for (const std::string& word : needed_flags(run)) {
    if (const auto path = absolute_path_in(word)) paths.push_back(*path);
  }
  return paths;
}

std::string shared_command(const PlannedRun& run) {
  const fs::path folder = folder_holding(inputs_of(run));
  std::vector<std::string> flags = needed_flags(run);
  for (std::string& word : flags) {
    const std::optional<fs::path> path = absolute_path_in(word);
    if (!path) continue;
    const std::string relative = path->lexically_relative(folder).string();
    // A file that is called mnist must not be taken for that data set.
    const bool bare = relative.find_first_of("/.") == std::string::npos;
    word.erase(word.find('=') + 1).append(bare ? "./" : "").append(relative);
  }
  return "halp train " + shell_words(flags);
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
    std::string flag = "--" + axis + '=';
    std::ranges::replace(flag, '_', '-');
    std::vector<fs::path> paths;
    for (const std::string& value : values) {
      if (const auto path = absolute_path_in(flag + value)) paths.push_back(*path);
    }
    const fs::path folder = folder_holding(paths);
    auto value = values.begin();
    for (const fs::path& path : paths) {
      shared[{axis, *value++}] = ".../" + path.lexically_relative(folder).string();
    }
  }
  return shared;
}

}  // namespace halp::cli
