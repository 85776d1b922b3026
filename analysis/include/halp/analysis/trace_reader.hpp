/// \file
/// Reads a trace: finished, still being written, or left by a kill. docs/traces.md gives its
/// schema.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "halp/analysis/trace_rows.hpp"

namespace halp {

/// Named columns of equal length. NaN stands for a value that the run does not have.
struct Table {
  std::vector<std::string> names;            ///< Of the columns.
  std::vector<std::vector<double>> columns;  ///< One for each name.

  /// The length of the columns.
  std::size_t rows() const { return columns.empty() ? 0 : columns[0].size(); }
  /// A column. \throws std::out_of_range if there is none of this name.
  std::span<const double> operator[](std::string_view name) const;
};

/// All of a trace but the numbers in its snapshots. Each table has every column of the schema, and
/// no rows if the file lacks it.
struct Trace {
  int schema_version = 0;        ///< The attribute of that name.
  std::string config;            ///< The run's options, as a JSON object.
  std::string outcome;           ///< "finished", "diverged", "stopped" or "unfinished".
  std::string divergence;        ///< If it diverged: when, and in which tensor first.
  std::string divergence_cause;  ///< One of `divergence_names`. Traces of halp 0.1 have none.
  bool live = false;             ///< Whether a run was still writing it.

  Table recenterings;  ///< `/recenterings`.
  Table steps;         ///< `/steps`.
  Table epochs;        ///< `/epochs`.
  Table tensors;       ///< `/statistics/tensors`.
  Table stores;        ///< `/statistics/stores`.
  Table histograms;    ///< `/statistics/histograms`.
  Table error_budget;  ///< `/statistics/error_budget`.
  Table snapshots;     ///< `/snapshots/index`.

  /// What the columns `tensor` and `format` count in. Each of their values is a valid position.
  std::vector<std::string> names;

  std::string limit;        ///< If the run ended with a Certificate: one of `limit_names`,
  std::string certificate;  ///< its message,
  std::string work;         ///< and any work_text().
};

/// One parameter or buffer at a recentering.
struct SnapshotTensor {
  std::string name;              ///< Such as "linear.weight".
  Shape shape;                   ///< Its dimensions.
  bool trained = true;           ///< False for a buffer.
  std::vector<double> center;    ///< The point at which the loss and the gradient were found.
  std::vector<double> delta;     ///< The change that led there.
  std::vector<double> gradient;  ///< As the run found it, with the regulariser; none for a buffer.
};

/// A model at a recentering, and what the run believed of it.
struct Snapshot {
  std::size_t step = 0;                 ///< The steps taken before it.
  double loss = 0;                      ///< The objective, regulariser included.
  std::vector<SnapshotTensor> tensors;  ///< The parameters in the model's order, then the buffers.
};

/// Reads a trace. Of one that is live or was killed, it gives the rows that are whole.
/// \throws InputError that says whether the file is missing, is not a trace, is cut short, is
/// damaged or has a newer schema.
Trace read_trace(const std::filesystem::path& path);

/// The trace of a run that has ended, from rows that never went to a file. It has no snapshots.
Trace make_trace(const TraceRows& rows, std::string config, const Summary& summary);

/// Reads the snapshot in this row of Trace::snapshots.
/// \throws InputError as read_trace does, or if there is no such row.
Snapshot read_snapshot(const std::filesystem::path& path, std::size_t row);

}  // namespace halp
