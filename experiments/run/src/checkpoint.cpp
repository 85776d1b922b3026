#include "halp/experiments/checkpoint.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"
#include "row_log.hpp"
#include "support/checksum.hpp"
#include "support/fork_safety.hpp"
#include "support/staged_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using hdf5::Handle;

constexpr const char* names_path = "trace/statistics/names";

class Checksum {
 public:
  void add(const std::string& label, std::span<const double> values) {
    crc_ = crc_after(crc_after(crc_, label), values);
  }
  std::uint32_t value() const { return crc_; }

 private:
  std::uint32_t crc_ = 0;
};

/// Over the contents as they are in memory, so it also covers their way through HDF5.
std::uint32_t checksum_of(const std::string& config, const SolverState& state,
                          std::span<const TraceRows::Column> columns) {
  Checksum sum;
  sum.add(fmt::format("{} {}", config, state.epochs), {&state.momentum_factor, 1});
  for (const auto& [group, tensors] : state.groups) {
    for (const auto& [name, tensor] : tensors) {
      sum.add(fmt::format("{}/{} {} {}", group, name, tensor.shape.text(), tensor.scale),
              tensor.elements);
    }
  }
  for (const TraceRows::Column& column : columns) sum.add(column.path, column.values);
  return sum.value();
}

/// The statistics have a checksum of their own, as the first checkpoints have none of them.
std::uint32_t statistics_checksum(const TraceRows& rows) {
  Checksum sum;
  for (const std::string& name : rows.names()) sum.add(name + '\n', {});
  for (const TraceRows::Matrix& matrix : rows.matrices()) sum.add(matrix.path, matrix.values);
  return sum.value();
}

std::string in_trace(std::string_view path) { return fmt::format("trace/{}", path); }

void write_statistics(hid_t file, const TraceRows& rows) {
  if (rows.names().empty()) return;
  hdf5::set_attribute(file, "statistics_checksum", statistics_checksum(rows));
  hdf5::append(hdf5::create_texts(file, names_path, 16), rows.names());
  for (const TraceRows::Matrix& matrix : rows.matrices()) {
    const std::array<hsize_t, 2> dimensions{matrix.values.size() / matrix.width, matrix.width};
    hdf5::write_array(file, in_trace(matrix.path), dimensions, matrix.values);
  }
}

void read_statistics(hid_t file, TraceRows& rows) {
  if (!hdf5::exists(file, names_path)) return;
  for (const std::string& name : hdf5::read_texts(hdf5::open(file, names_path))) {
    rows.position_of(name);
  }
  for (TraceRows::Matrix& matrix : rows.matrices()) {
    matrix.values = hdf5::read_array(hdf5::open(file, in_trace(matrix.path))).values;
  }
  if (statistics_checksum(rows) != hdf5::integer_attribute(file, "statistics_checksum")) {
    throw std::runtime_error("its statistics do not match their checksum");
  }
}

void write_state(hid_t file, const std::string& config, const SolverState& state) {
  hdf5::set_fixed_attribute(file, "config", config);
  hdf5::set_attribute(file, "epochs", static_cast<std::int64_t>(state.epochs));
  hdf5::write_array(file, "momentum_factor", {}, {&state.momentum_factor, 1});
  for (const auto& [group, tensors] : state.groups) {
    for (const auto& [name, tensor] : tensors) {
      if (name.find('/') != std::string::npos) {
        throw std::runtime_error(
            fmt::format("the name '{}' has a slash, which HDF5 reserves", name));
      }
      std::vector<hsize_t> dimensions(tensor.shape.rank());
      for (std::size_t axis = 0; axis < dimensions.size(); ++axis)
        dimensions[axis] = tensor.shape[axis];
      const std::string path = fmt::format("state/{}/{}", group, name);
      hdf5::set_attribute(hdf5::write_array(file, path, dimensions, tensor.elements), "scale",
                          tensor.scale);
    }
  }
}

void write_rows(hid_t file, const TraceRows& rows) {
  for (const TraceRows::Column& column : rows.columns()) {
    const hsize_t length = column.values.size();
    hdf5::write_array(file, in_trace(column.path), {&length, 1}, column.values);
  }
  write_statistics(file, rows);
}

void write_extent(hid_t file, const RowLogExtent& log) {
  hdf5::set_attribute(file, "rows_number", log.number);
  hdf5::set_attribute(file, "rows_bytes", static_cast<std::int64_t>(log.bytes));
  hdf5::set_attribute(file, "rows_checksum", log.checksum);
}

RowLogExtent read_extent(hid_t file) {
  return {hdf5::integer_attribute(file, "rows_number"),
          static_cast<std::uint64_t>(hdf5::integer_attribute(file, "rows_bytes")),
          static_cast<std::uint32_t>(hdf5::integer_attribute(file, "rows_checksum"))};
}

/// `rows` are empty if there is a `log`.
void save(const fs::path& path, const std::string& config, const SolverState& state,
          const TraceRows& rows, const std::optional<RowLogExtent>& log) try {
  const std::uint32_t checksum =
      checksum_of(config, state, rows.columns().first(log ? 0 : rows.columns().size()));
  StagedFile staged(path);
  {
    const ForkGuard guard;
    // From the format of 1.8 on, HDF5's own structures have checksums. Without them, damage there
    // can crash the library before the contents are ever checked.
    const Handle access = hdf5::file_access();
    hdf5::check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18), "describe the file");
    Handle file(H5Fcreate(staged.path().c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access),
                "create the file");
    hdf5::set_attribute(file, "checkpoint_version", log ? 2 : 1);
    hdf5::set_attribute(file, "checksum", checksum);
    write_state(file, config, state);
    if (log) {
      write_extent(file, *log);
    } else {
      write_rows(file, rows);
    }
    hdf5::check(H5Fflush(file, H5F_SCOPE_LOCAL), "write the file");
    file.close("close the file");
  }
  staged.commit();
} catch (const std::system_error& error) {
  throw std::runtime_error(
      fmt::format("cannot save '{}': {}", path.string(), error.code().message()));
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("cannot save '{}': {}", path.string(), error.what()));
}

Shape shape_of(const std::vector<hsize_t>& d) {
  switch (d.size()) {
    case 0: return {};
    case 1: return {d[0]};
    case 2: return {d[0], d[1]};
    case 3: return {d[0], d[1], d[2]};
    case 4: return {d[0], d[1], d[2], d[3]};
    default: throw std::runtime_error("a tensor has more than four dimensions");
  }
}

Checkpoint read_contents(hid_t file, std::int64_t version) {
  Checkpoint result{hdf5::text_attribute(file, "config")};
  SolverState& state = result.state;
  state.epochs = static_cast<std::size_t>(hdf5::integer_attribute(file, "epochs"));
  const std::vector<double> factor = hdf5::read_array(hdf5::open(file, "momentum_factor")).values;
  if (factor.size() != 1) throw std::runtime_error("momentum_factor is not one number");
  state.momentum_factor = factor[0];
  for (const std::string& group : hdf5::children(hdf5::open(file, "state"))) {
    const Handle tensors = hdf5::open(file, "state/" + group);
    for (const std::string& name : hdf5::children(tensors)) {
      const Handle tensor = hdf5::open(tensors, name);
      hdf5::Array array = hdf5::read_array(tensor);
      state.groups[group][name] = {shape_of(array.dimensions), std::move(array.values),
                                   static_cast<int>(hdf5::integer_attribute(tensor, "scale"))};
    }
  }
  std::vector<TraceRows::Column> stored;
  if (version == 1) {
    for (TraceRows::Column& column : result.rows.columns()) {
      if (!hdf5::exists(file, in_trace(column.path))) continue;  // A later release's metric.
      column.values = hdf5::read_array(hdf5::open(file, in_trace(column.path))).values;
      stored.push_back(column);
    }
    read_statistics(file, result.rows);
  } else {
    result.log = read_extent(file);
  }
  result.checksum = checksum_of(result.config, state, stored);
  if (result.checksum != hdf5::integer_attribute(file, "checksum")) {
    throw std::runtime_error("its contents do not match its checksum");
  }
  return result;
}

}  // namespace

void require_checkpoint_or_nothing(const fs::path& path) {
  const auto refusal = [&path](std::string_view cause) {
    return InputError(fmt::format("cannot save a checkpoint as '{}': {}", path.string(), cause));
  };
  try {
    if (fs::exists(path) && hdf5::likeness(path, {"checkpoint_version"}) == hdf5::Likeness::other) {
      throw refusal("it already exists and is no checkpoint, so not even --force replaces it");
    }
  } catch (const hdf5::SystemFailure& error) {
    throw refusal(fmt::format("it already exists, and halp {}", error.what()));
  }
}

void save_checkpoint(const fs::path& path, const std::string& config, const SolverState& state,
                     const TraceRows& rows) {
  require_checkpoint_or_nothing(path);
  save(path, config, state, rows, std::nullopt);
}

void save_checkpoint(const fs::path& path, const std::string& config, const SolverState& state,
                     const RowLogExtent& log) {
  save(path, config, state, {}, log);
}

Checkpoint load_checkpoint(const fs::path& path) {
  const auto because = [&path](std::string_view cause) {
    return fmt::format("cannot load the checkpoint '{}': {}", path.string(), cause);
  };
  if (access(path.c_str(), R_OK) != 0) throw InputError(because(std::strerror(errno)));
  try {
    if (!fs::is_regular_file(path)) throw InputError(because("it is not a regular file"));
    const ForkGuard guard;
    const Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, hdf5::file_access()), "open it");
    const std::int64_t version = hdf5::integer_attribute(file, "checkpoint_version");
    if (version < 1) throw std::runtime_error(fmt::format("its version is {}", version));
    if (version > checkpoint_version) {
      throw InputError(because(
          fmt::format("its version is {}, but this halp reads up to {}. A newer one wrote it",
                      version, checkpoint_version)));
    }
    Checkpoint result = read_contents(file, version);
    if (result.log) result.rows = read_row_log(fs::canonical(path).parent_path(), *result.log);
    result.rows.fill_missing_metrics();
    return result;
  } catch (const hdf5::SystemFailure& error) {
    throw InputError(because(error.what()));
  } catch (const std::system_error& error) {
    throw InputError(because(error.code().message()));
  } catch (const std::runtime_error& error) {
    throw DamagedCheckpoint(because(fmt::format(
        "it is damaged, or is no checkpoint ({}). To start again, remove it", error.what())));
  }
}

}  // namespace halp
