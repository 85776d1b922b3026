#include "sweep/summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "columns.hpp"
#include "halp/emu/error.hpp"
#include "records.hpp"
#include "support/file_lock.hpp"
#include "support/staged_file.hpp"
#include "support/text.hpp"

namespace halp::sweep {
namespace {

namespace fs = std::filesystem;

std::string csv_field(const Cell& cell) {
  return cell.kind == Cell::text ? csv_text(cell.value) : cell.value;
}

std::string summary_csv(const Plan& plan, std::span<const RunRecord> results) {
  const Columns columns(plan);
  std::string text;
  for (const std::string& name : columns.names()) text += name + ',';
  text.back() = '\n';
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (const Cell& cell : columns.row(plan.runs[i], results[i])) text += csv_field(cell) + ',';
    text.back() = '\n';
  }
  return text;
}

bool is_summary(const fs::path& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return is_summary_heading(line);
}

/// A sweep replaces only a file that a sweep wrote, and that none of its runs reads.
void require_replaceable(const fs::path& path, bool (*is_ours)(const fs::path&), const Plan& plan) {
  const auto refuse = [&path](std::string_view which) {
    throw InputError(
        fmt::format("cannot keep a sweep in '{}': it holds a {} {}, which would be replaced. Move "
                    "that file, or "
                    "choose another --out",
                    path.parent_path().string(), path.filename().string(), which));
  };
  std::error_code error;
  if (!fs::exists(path, error)) return;
  if (!fs::is_regular_file(path, error) || !is_ours(path)) refuse("that is not a sweep's");
  for (const PlannedRun& run : plan.runs) {
    for (const fs::path& input : inputs_of(run)) {
      if (fs::equivalent(input, path, error)) refuse("that a run reads");
    }
  }
}

void note_other_sweep(const fs::path& out, const Plan& plan) {
  const std::optional<PlanHeading> earlier = read_plan_heading(plan_path(out));
  if (!earlier || earlier->name == plan.name) return;
  fmt::print(stderr,
             "halp: warning: this replaces the summary of the sweep '{}'. Its runs are kept, and "
             "repeating it brings its summary back\n",
             one_line(earlier->name));
}

}  // namespace

void print_count(const Plan& plan, std::span<const RunRecord> results) {
  const auto done = std::ranges::count_if(results, &RunRecord::is_done);
  fmt::print(stderr, "halp: {}: {}, {} done already\n", one_line(plan.name),
             counted(results.size(), "run"), done);
}

void list_runs(const Plan& plan, std::span<const RunRecord> results) {
  for (std::size_t i = 0; i < results.size(); ++i) {
    const PlannedRun& run = plan.runs[i];
    fmt::print("{}  {:8}  halp train {}\n", run.id, run_status_names.name(results[i].status),
               one_line(flags_text(run.settings)));
  }
}

void write_summary(const fs::path& out, const Plan& plan, std::span<const RunRecord> results,
                   std::string_view search) {
  const auto is_plan = [](const fs::path& path) { return read_plan_heading(path).has_value(); };
  require_replaceable(out / "summary.csv", is_summary, plan);
  require_replaceable(plan_path(out), is_plan, plan);
  make_sweep_folder(out);
  const std::optional<Descriptor> lock = lock_file(out / "summary.lock", true);
  note_other_sweep(out, plan);
  write_file(plan_path(out), plan_record(plan, first_edition_of(out), search));
  write_file(out / "summary.csv", summary_csv(plan, results));
}

bool report_outcome(const fs::path& out, std::span<const RunRecord> results) {
  std::string counts;
  for (const std::string_view name : run_status_names.names) {
    const auto count =
        std::ranges::count(results, run_status_names.parse(name), &RunRecord::status);
    if (count > 0) counts += fmt::format("{}{} {}", counts.empty() ? "" : ", ", count, name);
  }
  std::fflush(stdout);
  fmt::print(stderr, "halp: {}: {}. See {}\n", counted(results.size(), "run"), counts,
             one_line((out / "summary.csv").string()));
  if (std::ranges::all_of(results, &RunRecord::is_done)) return true;
  fmt::print(stderr, "halp: running the sweep again does those that have no result\n");
  return false;
}

bool gather(const fs::path& out, const Plan& plan) {
  const std::vector<RunRecord> results = read_results(out, plan.runs);
  write_summary(out, plan, results);
  fmt::print("{}", summary_table(plan, results));
  return report_outcome(out, results);
}

}  // namespace halp::sweep
