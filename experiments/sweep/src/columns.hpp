// The columns of a sweep's summary.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shared_paths.hpp"
#include "sweep/results.hpp"

namespace halp::sweep {

struct Cell {
  enum Kind : std::uint8_t { absent, number, text };

  Kind kind = absent;
  std::string value{};
};

/// The metrics that describe a run by its last epoch: the losses, the accuracies, then the norms.
const std::vector<Metric>& final_metrics();

/// A metric after the last epoch of a run that finished, if it was measured and is finite.
std::optional<double> final_value(const Metric& metric, const RunRecord& result);

/// A run's label on an axis; or else its own solver, format, bits, seed or length, if that is
/// meant.
Cell setting(const PlannedRun& run, std::string_view axis);

/// Whether a line is the first of a summary.csv, whatever its axes.
bool is_summary_heading(std::string_view line);

class Columns {
 public:
  explicit Columns(const Plan& plan);

  /// Those of the runs' labels, in the order in which they first appear, but with the seed last.
  const std::vector<std::string>& axes() const { return axes_; }
  const std::vector<std::string>& names() const { return names_; }
  /// A cell for each name.
  std::vector<Cell> row(const PlannedRun& run, const RunRecord& result) const;

 private:
  std::vector<std::string> axes_;
  std::vector<std::string> names_;
  SharedLabels shared_labels_;
  std::size_t settings_;  // How many of the names, from the first, are of settings.
};

}  // namespace halp::sweep
