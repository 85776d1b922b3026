/// \file
/// The rows of a trace, in memory. docs/traces.md gives their meaning.
#pragma once

#include <span>
#include <vector>

#include "halp/solvers/events.hpp"

namespace halp {

/// An observer that keeps a row for every recentering, step and epoch.
class TraceRows final : public Observer {
 public:
  /// One column of one of the three tables.
  struct Column {
    const char* path;            ///< Such as "steps/loss".
    bool whole = false;          ///< Whether it holds integers.
    std::vector<double> values;  ///< One for each row. NaN stands for none.
  };

  /// No rows yet.
  TraceRows();

  /// Every column, always in the same order.
  std::span<Column> columns() { return columns_; }
  /// The same, to read.
  std::span<const Column> columns() const { return columns_; }

  void on_recentering(const RecenteringEvent& event) override;
  void on_step(const StepEvent& event) override;
  void on_epoch(const EpochEvent& event) override;

 private:
  std::vector<Column> columns_;
};

}  // namespace halp
