// The reader of sweep files.
#include <algorithm>
#include <set>

#include "halp/emu/error.hpp"
#include "spec.hpp"
#include "target.hpp"

namespace halp::fuzz {
namespace {

/// On its own too, since few changes to a range leave the rest of its file valid.
void read_ranges(std::string_view text) try {
  const sweep::RangeText range(text);
  require(range.size() >= 1, "a range is not empty");
  const auto last = static_cast<std::uint64_t>(std::min(range.size(), 1e15)) - 1;
  require(range.has_ranges() || range.at(0) == text, "text without a range stays as it is");
  require(range.at(last).find("..") == std::string::npos, "no range is left in a value");
  require(last == 0 || range.at(last) != range.at(last - 1), "each value is a new one");
} catch (const InputError&) {  // NOLINT(bugprone-empty-catch)
  // The file may be sound all the same.
}

void check_request(const sweep::RunRequest& run) {
  for (const Setting& setting : run.settings) {
    const std::string flag = setting.flag();
    require(flag.starts_with('-') && flag.find('\0') == std::string::npos, "a flag is one word");
  }
  std::set<std::string_view> axes;
  for (const sweep::Label& label : run.labels) {
    require(axes.insert(label.axis).second && !label.value.empty(), "an axis has one value");
  }
}

const Target sweep_file{"sweep", [](std::string_view bytes) {
                          read_ranges(bytes.substr(0, bytes.find('\n')));
                          const sweep::Grid grid = sweep::parse_grid(bytes, "folder/sweep.toml");
                          require(!grid.runs.empty() && grid.runs.size() <= sweep::most_runs,
                                  "a grid has runs, and not too many");
                          check_request(grid.runs.front());
                          check_request(grid.runs[grid.runs.size() / 2]);
                          check_request(grid.runs.back());
                        }};

}  // namespace
}  // namespace halp::fuzz
