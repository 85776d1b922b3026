/// \file
/// The HDF5 trace of a run. docs/traces.md gives its schema.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "halp/analysis/trace_rows.hpp"
#include "halp/solvers/finite_sum.hpp"

namespace halp {

/// The `schema_version` of the traces that this release writes.
inline constexpr int trace_schema_version = 1;

/// What to do about a file that is already where a trace is to go.
enum class IfExists : std::uint8_t {
  refuse,   ///< Leave it.
  replace,  ///< Replace it if it is a trace, or is empty.
  rebuild,  ///< Also if it is damaged past recognition: the caller knows that a trace was there.
};

/// A place where a trace may be written, as long as the file there stays as it was found.
struct TracePlace {
  std::filesystem::path path;  ///< As it was given.
  std::string stamp;           ///< Tells that file from any later one. Empty if there was none.
};

/// Checks, without touching it, that a trace can be written at `path`.
/// \throws InputError if it exists and may not be replaced, is being written, or has no folder.
TracePlace require_writable_trace(const std::filesystem::path& path, IfExists if_exists);

/// The options of a trace's run, and its length.
struct TraceOutline {
  std::string config;  ///< The attribute of that name.
  std::size_t epochs;  ///< The rows of `/epochs`.
};

/// The outline of a trace, or nothing if the file cannot be read as one.
std::optional<TraceOutline> read_trace_outline(const std::filesystem::path& path);

/// An observer that writes a row for every recentering, step and epoch, and the run's statistics.
/// read_trace can read the file meanwhile, and after a kill. on_end closes it, adds a checksum and
/// syncs it, and throws std::runtime_error if any of that fails.
class TraceWriter final : public Observer {
 public:
  /// Creates the trace of a run on `sum`, with `config` as the attribute of that name: see
  /// describe(). It adds snapshots and the error budget if `extras` asks for them. `earlier` are
  /// its first rows, and the snapshots that they list are carried over from the file that is
  /// replaced, which stays whole until the new one is ready. \throws InputError if another run has
  /// written at `place` since it was checked.
  TraceWriter(const TracePlace& place, const std::string& config, const FiniteSum& sum,
              const Watch& extras = {}, const TraceRows& earlier = {});
  /// Writes the rows that are left, if it can.
  ~TraceWriter() override;

  /// How many of the snapshots that `earlier` lists were not in the file that was replaced.
  std::size_t snapshots_lost() const;

  Watch watch() const override;
  void on_statistics(const StatisticsEvent& event) override;
  void on_recentering(const RecenteringEvent& event) override;
  void on_step(const StepEvent& event) override;
  void on_epoch(const EpochEvent& event) override;
  void on_end(const Summary& summary) override;

 private:
  struct File;
  std::unique_ptr<File> file_;
};

}  // namespace halp
