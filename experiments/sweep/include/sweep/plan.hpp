// The runs of a sweep: as they are asked for, and once they have been checked and named.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "run/options.hpp"

namespace halp::sweep {

/// The most runs that a sweep may have.
inline constexpr std::size_t most_runs = 100'000;

/// A run's value on one axis of a sweep.
struct Label {
  std::string axis;     // A column of the summary, such as "alpha" or "variant".
  std::string value;    // As it is shown.
  bool number = false;  // Whether `value` is a finite number as JSON writes it, rather than text.

  bool operator==(const Label&) const = default;
};

/// A run as it is asked for.
struct RunRequest {
  Settings settings;  // None may say where results go.
  /// What sets it apart. The runs that differ only in "seed" are one row of the closing table.
  std::vector<Label> labels;
};

/// A run that has been checked.
struct PlannedRun {
  std::string id;     // See run_id. Runs that differ only in length share it.
  Settings settings;  // Those that were asked for, with absolute paths, and the data's folder.
  std::vector<Label> labels;
  std::size_t epochs = 0;
  std::string solver;
  std::size_t seed = 0;
  std::string format;  // That of a role, if a label names one; else the weights'.
  int exponent_bits = 0;
  int mantissa_bits = 0;
  double bits = 0;  // For each value, with its share of a block's scale.

  bool operator==(const PlannedRun&) const = default;
};

struct Plan {
  std::string name;  // For people.
  std::vector<PlannedRun> runs;
};

/// Checks runs and names them. It loads each distinct data set once, on the CPU.
class Planner {
 public:
  /// A run that halp 0.1 left in the sweep's folder `out` is planned in edition 1, so that
  /// it keeps its id, its results and its bits.
  /// `poll` is called often, and may throw to abandon the plan.
  explicit Planner(
      std::filesystem::path out = {}, std::function<void()> poll = [] {});
  ~Planner();

  /// \throws InputError for whatever halp train would refuse before its first step, the lack of a
  /// GPU aside.
  /// It checks every run's options before it loads any data, names the labels of
  /// a run that it refuses, and prints each distinct warning once.
  std::vector<PlannedRun> plan(std::vector<RunRequest> requests);

 private:
  void keep_stored_editions(std::vector<RunRequest>& requests);

  struct Known;
  std::filesystem::path out_;
  std::unique_ptr<Known> known_;
};

/// A hash of all that bears on a run's results and trace but for its length: the options as used,
/// the data's checksum and the version of halp. `description` is from Experiment::describe.
std::string run_id(const std::string& description, const RunSpec& spec);

/// Reads the text of a sweep file and checks all its runs, for the folder `out`. Paths in it are
/// relative to `path`, which is empty for text from no file. \throws InputError with the line of an
/// unknown option or a bad value, and as Planner does.
Plan plan_sweep(
    std::string_view text, const std::filesystem::path& path, const std::filesystem::path& out,
    const std::function<void()>& poll = [] {});
/// The same for the file at `path`.
Plan plan_sweep_file(const std::filesystem::path& path, const std::filesystem::path& out);

/// \throws InputError for an option that a sweep chooses for each run, such as its trace.
void require_sweepable(const Option& option);

/// The axis of the role whose format a run stands for, such as "gradient_format"; else empty.
std::string swept_role_axis(const std::vector<Label>& labels);

/// Whether a label with this value can be a number.
bool is_json_number(std::string_view text);

/// Text that is safe to print, on one line.
std::string one_line(std::string_view text);
/// Such as "solver=halp alpha=0.1", safe to print.
std::string labels_text(const std::vector<Label>& labels);

/// Writes a plan durably, a run to a line, for a process that has no sweep file.
void save_plan(const std::filesystem::path& path, const Plan& plan);
/// \throws InputError if the file is missing or damaged.
Plan load_plan(const std::filesystem::path& path);
/// One run of a saved plan, counted from 0, without parsing the others.
PlannedRun load_planned_run(const std::filesystem::path& path, std::size_t index);

}  // namespace halp::sweep
