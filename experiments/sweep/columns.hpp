// The columns of a sweep's summary.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "sweep/results.hpp"
#include "sweep/shared_paths.hpp"

namespace halp::cli {

struct Cell {
  enum Kind : std::uint8_t { absent, number, text };

  Kind kind = absent;
  std::string value{};
};

/// A number that is measured after each epoch.
struct Metric {
  const char* name;
  std::optional<double> (*of)(const EpochEvent&);
};

inline constexpr std::array metrics{
    Metric{"train_loss", [](const EpochEvent& epoch) { return std::optional(epoch.train_loss); }},
    Metric{"test_loss", [](const EpochEvent& epoch) { return epoch.test_loss; }},
    Metric{"test_accuracy", [](const EpochEvent& epoch) { return epoch.test_accuracy; }},
    Metric{"train_accuracy", [](const EpochEvent& epoch) { return epoch.train_accuracy; }},
    Metric{"full_grad_norm", [](const EpochEvent& epoch) { return epoch.full_grad_norm; }},
};

/// A metric after the last epoch of a run that finished, if it was measured and is finite.
std::optional<double> final_value(const Metric& metric, const RunResult& result);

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
  std::vector<Cell> row(const PlannedRun& run, const RunResult& result) const;

 private:
  std::vector<std::string> axes_;
  std::vector<std::string> names_;
  SharedLabels shared_labels_;
  std::size_t settings_;  // How many of the names, from the first, are of settings.
};

}  // namespace halp::cli
