// A sweep file: what it says, and the runs that it stands for. docs/sweeps.md gives its form.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "sweep/plan.hpp"
#include "sweep/range_text.hpp"

namespace halp::sweep {

/// In bytes.
inline constexpr std::size_t largest_sweep_file = std::size_t{1} << 20;

/// What the file gives for one option.
struct SpecOption {
  struct Value {
    /// Empty to leave the option out. "true" for a switch. A line for each use of a repeated flag.
    RangeText text;
    std::size_t line;
  };

  const Option* flag;
  std::size_t line;
  bool is_axis = false;
  std::vector<Value> values{};
};

/// A table of the file.
struct SpecSection {
  std::string name;  // Of the solver or the variant.
  std::size_t line = 0;
  std::vector<SpecOption> options{};  // In the file's order.
};

struct Spec {
  std::filesystem::path path;
  std::string name;
  SpecSection common{};  // [train] and [grid].
  std::vector<SpecSection> solvers{};
  std::vector<SpecSection> variants{};

  /// A message, after the file and the line if the text is from a file.
  std::string at_line(std::size_t line, std::string_view text) const;
  /// \throws InputError with that.
  [[noreturn]] void refuse(std::size_t line, std::string_view cause) const;
};

/// The runs of a sweep file, before they are checked as a whole.
struct Grid {
  std::string name;
  std::vector<RunRequest> runs;
  std::vector<std::string> warnings;
};

/// Reads the text of a sweep file. `path` is for messages, and for the paths that the file holds.
/// \throws InputError with the line of an unknown option, a bad value or the like, and before it
/// makes any run if there would be more than most_runs.
Grid parse_grid(std::string_view text, const std::filesystem::path& path);

/// The runs that a file stands for. \throws InputError as parse_grid does.
Grid expand(const Spec& spec);

}  // namespace halp::sweep
