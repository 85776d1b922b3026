#include "halp/analysis/trace_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <system_error>
#include <thread>

#include "halp/analysis/trace.hpp"
#include "support/file_lock.hpp"
#include "support/fork_safety.hpp"
#include "support/staged_file.hpp"
#include "trace_file.hpp"
#include "trace_schema.hpp"
#include "trace_seal.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using hdf5::Handle;

constexpr double absent = std::numeric_limits<double>::quiet_NaN();

void require(bool condition, std::string_view path, std::string_view fault) {
  if (!condition) throw std::runtime_error(fmt::format("/{} {}", path, fault));
}

bool is_count_below(double x, std::size_t limit) {
  return x >= 0 && x < static_cast<double>(limit) && x == std::floor(x);
}

void keep_rows(Table& table, std::size_t rows) {
  for (std::vector<double>& column : table.columns) column.resize(rows, absent);
}

/// A group of columns. In an unfinished trace some may be ahead of the others.
Table read_columns(hid_t file, const std::string& group, bool unfinished) {
  require(hdf5::exists(file, group), group, "is missing");
  Table table;
  std::vector<std::size_t> lengths;
  for (const TraceRows rows; const TraceRows::Column& column : rows.columns()) {
    const std::string path = column.path;
    if (!path.starts_with(group + '/')) continue;
    table.names.push_back(path.substr(group.size() + 1));
    table.columns.emplace_back();
    if (!hdf5::exists(file, path)) continue;
    hdf5::Array array = hdf5::read_array(hdf5::open(file, path));
    require(array.dimensions.size() == 1, path, "is not a column");
    lengths.push_back(array.values.size());
    table.columns.back() = std::move(array.values);
  }
  require(!lengths.empty(), group, "has none of its columns");
  const auto [least, most] = std::ranges::minmax(lengths);
  require(unfinished || least == most, group, "has columns of different lengths");
  keep_rows(table, least);
  return table;
}

Table read_matrix(hid_t file, const schema::Matrix& matrix) {
  Table table{matrix.columns()};
  table.columns.resize(table.names.size());
  if (!hdf5::exists(file, matrix.path)) return table;
  const Handle data_set = hdf5::open(file, matrix.path);
  const std::vector<std::string> stored = schema::words(hdf5::text_attribute(data_set, "columns"));
  const hdf5::Array array = hdf5::read_array(data_set);
  require(array.dimensions.size() == 2 && array.dimensions[1] == stored.size(), matrix.path,
          "does not have the columns that it names");
  keep_rows(table, array.dimensions[0]);
  for (std::size_t j = 0; j < table.names.size(); ++j) {
    const auto place =
        static_cast<std::size_t>(std::ranges::find(stored, table.names[j]) - stored.begin());
    for (std::size_t i = 0; place < stored.size() && i < table.rows(); ++i) {
      table.columns[j][i] = array.values[i * stored.size() + place];
    }
  }
  return table;
}

void require_named(const Table& table, std::size_t names) {
  for (std::size_t j = 0; j < table.names.size(); ++j) {
    if (table.names[j] != "tensor" && table.names[j] != "format") continue;
    const auto is_name = [names](double x) { return is_count_below(x, names); };
    require(std::ranges::all_of(table.columns[j], is_name), schema::names, "lacks a name");
  }
}

/// A recentering's statistics are written before it is, so they may be there without it.
void drop_unfinished_recentering(Trace& trace) {
  if (trace.recenterings.rows() == 0) return;
  const double last = trace.recenterings["step"].back();
  for (Table* table : {&trace.tensors, &trace.snapshots}) {
    const auto steps = (*table)["step"];
    const auto later = std::ranges::find_if(steps, [last](double step) { return step > last; });
    keep_rows(*table, static_cast<std::size_t>(later - steps.begin()));
  }
}

void read_outcome(hid_t file, Trace& trace) {
  trace.outcome = "unfinished";
  try {
    trace.outcome = hdf5::text_attribute(file, "outcome");
    if (trace.outcome == "diverged") trace.divergence = hdf5::text_attribute(file, "divergence");
    if (H5Aexists(file, "divergence_cause") > 0) {
      trace.divergence_cause = hdf5::text_attribute(file, "divergence_cause");
    }
    for (const auto& [name, text] : {std::pair{"certificate", &trace.certificate},
                                     {"limit", &trace.limit},
                                     {"work", &trace.work}}) {
      if (H5Aexists(file, name) > 0) *text = hdf5::text_attribute(file, name);
    }
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
    // HDF5 does not order the writing of attributes, so a run's end may be only half there.
  }
}

/// In the opposite order to the writer's, so that whatever a row refers to is there.
Trace read_contents(hid_t file) {
  Trace trace;
  trace.schema_version = static_cast<int>(hdf5::integer_attribute(file, "schema_version"));
  trace.config = hdf5::text_attribute(file, "config");
  read_outcome(file, trace);
  const bool unfinished = trace.outcome == "unfinished";
  trace.epochs = read_columns(file, "epochs", unfinished);
  trace.recenterings = read_columns(file, "recenterings", unfinished);
  trace.steps = read_columns(file, "steps", unfinished);
  trace.snapshots = read_matrix(file, schema::snapshot_index);
  trace.error_budget = read_matrix(file, schema::error_budget);
  trace.tensors = read_matrix(file, schema::tensors);
  trace.stores = read_matrix(file, schema::stores);
  trace.histograms = read_matrix(file, schema::histograms);
  if (hdf5::exists(file, schema::names)) {
    trace.names = hdf5::read_texts(hdf5::open(file, schema::names));
  }
  for (const Table* table :
       {&trace.tensors, &trace.stores, &trace.histograms, &trace.error_budget}) {
    require_named(*table, trace.names.size());
  }
  if (unfinished) drop_unfinished_recentering(trace);
  return trace;
}

Shape shape_in(const Table& layout, std::size_t row, std::size_t limit) {
  const auto count = [&](std::string_view column, std::size_t most) {
    require(is_count_below(layout[column][row], most + 1), schema::snapshot_layout.path,
            "does not fit the snapshots");
    return static_cast<std::size_t>(layout[column][row]);
  };
  const std::array<Shape, 5> ones{Shape{}, Shape{1}, Shape{1, 1}, Shape{1, 1, 1},
                                  Shape{1, 1, 1, 1}};
  Shape shape = ones.at(count("rank", 4));
  for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
    const std::size_t most = limit / std::max<std::size_t>(shape.size(), 1);
    shape = shape.with(axis, count(fmt::format("dim{}", axis), most));
  }
  return shape;
}

Snapshot read_snapshot_row(hid_t file, const Table& index, std::size_t row) {
  const Table layout = read_matrix(file, schema::snapshot_layout);
  const std::vector<std::string> names = hdf5::read_texts(hdf5::open(file, schema::snapshot_names));
  require(names.size() == layout.rows(), schema::snapshot_names, "does not fit the layout");
  require(is_count_below(index["step"][row], std::size_t{1} << 53), schema::snapshot_index.path,
          "has a step that is no count");
  std::array<std::vector<double>, 3> parts;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    parts.at(i) = hdf5::read_row(hdf5::open(file, schema::snapshot_parts.at(i)), row);
  }
  Snapshot snapshot{static_cast<std::size_t>(index["step"][row]), index["loss"][row]};
  std::size_t offset = 0;
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Shape shape = shape_in(layout, i, parts[0].size());
    const auto cut = [&](std::size_t part) {
      require(offset + shape.size() <= parts.at(part).size(), schema::snapshot_parts.at(part),
              "is shorter than its layout");
      const auto values = std::span(parts.at(part)).subspan(offset, shape.size());
      return std::vector(values.begin(), values.end());
    };
    const bool trained = layout["trained"][i] != 0;
    snapshot.tensors.push_back(
        {names[i], shape, trained, cut(0), cut(1), trained ? cut(2) : std::vector<double>()});
    offset += shape.size();
  }
  return snapshot;
}

/// The stamp of the file whose seal this thread checked last. Without it, reading a trace's
/// snapshots one by one would read all of the file for each.
thread_local std::string verified_stamp;

/// Calls `read` on the open file. A live file can be caught between two writes, so it gets more
/// than one try.
template <class Read>
auto with_trace(const fs::path& path, const Read& read) {
  for (int tries_left = 4;; --tries_left) {
    const bool live = is_being_written(path);
    try {
      if (std::string stamp = file_stamp(path); stamp != verified_stamp) {
        verify_seal(path);
        verified_stamp = std::move(stamp);
      }
      const ForkGuard guard;
      return read(open_trace(path), live);
    } catch (const std::system_error& error) {
      throw unreadable_trace(path, error.code().message());
    } catch (const hdf5::SystemFailure& error) {
      if (!live || tries_left == 0) throw unreadable_trace(path, error.what());
    } catch (const std::runtime_error& error) {
      if (!live || tries_left == 0) {
        throw unreadable_trace(path, fmt::format("it is damaged ({})", error.what()));
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace

std::span<const double> Table::operator[](std::string_view name) const {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw std::out_of_range(fmt::format("there is no column '{}'", name));
  return columns.at(static_cast<std::size_t>(found - names.begin()));
}

Trace read_trace(const fs::path& path) {
  verified_stamp.clear();
  return with_trace(path, [](hid_t file, bool live) {
    Trace trace = read_contents(file);
    trace.live = live && trace.outcome == "unfinished";
    return trace;
  });
}

Trace make_trace(const TraceRows& rows, std::string config, const Summary& summary) {
  Trace trace{trace_schema_version, std::move(config),
              std::string(outcome_names.name(summary.outcome)), summary.divergence,
              std::string(summary.cause ? divergence_names.name(*summary.cause) : "")};
  if (const auto& certificate = summary.certificate) {
    trace.limit = limit_names.name(certificate->limit);
    trace.certificate = certificate->message;
    if (certificate->work) trace.work = work_text(*certificate->work);
  }
  trace.names.assign(rows.names().begin(), rows.names().end());
  for (const auto& [path, whole, values] : rows.columns()) {
    Table& table = path.starts_with("epochs/")  ? trace.epochs
                   : path.starts_with("steps/") ? trace.steps
                                                : trace.recenterings;
    table.names.push_back(path.substr(path.find('/') + 1));
    table.columns.push_back(values);
  }
  const std::array tables{&trace.histograms, &trace.stores, &trace.tensors, &trace.error_budget,
                          &trace.snapshots};  // As in schema::growing.
  for (std::size_t k = 0; k < tables.size(); ++k) {
    const auto& [path, width, values] = rows.matrices()[k];
    Table& table =
        *tables.at(k) = {schema::growing.at(k).columns(), decltype(Table::columns)(width)};
    for (std::size_t i = 0; i < values.size(); ++i) table.columns[i % width].push_back(values[i]);
  }
  keep_rows(trace.snapshots, 0);
  return trace;
}

Snapshot read_snapshot(const fs::path& path, std::size_t row) {
  return with_trace(path, [&](hid_t file, bool /*live*/) {
    const Table index = read_matrix(file, schema::snapshot_index);
    if (row < index.rows()) return read_snapshot_row(file, index, row);
    throw unreadable_trace(
        path, index.rows() == 0
                  ? "it has no snapshots. Train with --trace-snapshots"
                  : fmt::format("it has snapshots 0 to {}, but not {}", index.rows() - 1, row));
  });
}

}  // namespace halp
