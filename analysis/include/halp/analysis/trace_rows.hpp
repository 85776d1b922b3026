/// \file
/// The rows of a trace, in memory. docs/traces.md gives their meaning.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "halp/solvers/events.hpp"

namespace halp {

/// An observer that keeps a row for every recentering, step and epoch.
class TraceRows final : public Observer {
 public:
  /// One column of one of the three tables.
  struct Column {
    std::string path;            ///< Such as "steps/loss".
    bool whole = false;          ///< Whether it holds integers.
    std::vector<double> values;  ///< One for each row. NaN stands for none.
  };

  /// One table of statistics, or the index of the snapshots.
  struct Matrix {
    const char* path;            ///< Such as "statistics/stores".
    std::size_t width = 0;       ///< The number of columns.
    std::vector<double> values;  ///< Row after row.
  };

  /// No rows yet.
  TraceRows();

  /// Every column, always in the same order.
  std::span<Column> columns() { return columns_; }
  /// The same, to read.
  std::span<const Column> columns() const { return columns_; }

  /// Every matrix, always in the same order. The last is the index of the snapshots.
  std::span<Matrix> matrices() { return matrices_; }
  /// The same, to read.
  std::span<const Matrix> matrices() const { return matrices_; }
  /// The names of tensors and formats, to which the matrices refer by position.
  std::span<const std::string> names() const { return names_; }
  /// The position of a name, which is added if it is new.
  std::size_t position_of(const std::string& name);
  /// Gives NaN to each metric that a file from an earlier release had no column for.
  void fill_missing_metrics();
  /// The rows of `/epochs`.
  std::vector<EpochEvent> epochs() const;

  Watch extras{};  ///< What it asks a run for, beyond the statistics.

  Watch watch() const override {
    return {true, extras.snapshots, extras.error_budget, extras.every};
  }
  void on_statistics(const StatisticsEvent& event) override;
  void on_recentering(const RecenteringEvent& event) override;
  void on_step(const StepEvent& event) override;
  void on_epoch(const EpochEvent& event) override;

 private:
  std::vector<Column> columns_;
  std::vector<Matrix> matrices_;
  std::vector<std::string> names_;
  std::map<std::string, std::size_t> positions_;
};

}  // namespace halp
