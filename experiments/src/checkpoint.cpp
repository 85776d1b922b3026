#include "halp/experiments/checkpoint.hpp"

#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"
#include "support/durable_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using hdf5::Handle;

constexpr const char* names_path = "trace/statistics/names";

class Checksum {
 public:
  void add(const std::string& label, std::span<const double> values) {
    add_bytes(std::as_bytes(std::span(label)));
    add_bytes(std::as_bytes(values));
  }
  std::uint32_t value() const { return static_cast<std::uint32_t>(crc_); }

 private:
  void add_bytes(std::span<const std::byte> bytes) {
    if (bytes.empty()) return;
    crc_ = crc32_z(crc_, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  }

  uLong crc_ = 0;
};

/// Over the contents as they are in memory, so it also covers their way through HDF5.
std::uint32_t checksum_of(const std::string& config, const SolverState& state,
                          const TraceRows& rows) {
  Checksum sum;
  sum.add(fmt::format("{} {}", config, state.epochs), {&state.momentum_factor, 1});
  for (const auto& [group, tensors] : state.groups) {
    for (const auto& [name, tensor] : tensors) {
      sum.add(fmt::format("{}/{} {} {}", group, name, tensor.shape.text(), tensor.scale),
              tensor.elements);
    }
  }
  for (const TraceRows::Column& column : rows.columns()) sum.add(column.path, column.values);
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

void write_contents(hid_t file, const std::string& config, const SolverState& state,
                    const TraceRows& rows) {
  hdf5::set_attribute(file, "checkpoint_version", checkpoint_version);
  hdf5::set_attribute(file, "checksum", checksum_of(config, state, rows));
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
  for (const TraceRows::Column& column : rows.columns()) {
    const hsize_t length = column.values.size();
    hdf5::write_array(file, in_trace(column.path), {&length, 1}, column.values);
  }
  write_statistics(file, rows);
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

Checkpoint read_contents(hid_t file) {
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
  for (TraceRows::Column& column : result.rows.columns()) {
    column.values = hdf5::read_array(hdf5::open(file, in_trace(column.path))).values;
  }
  read_statistics(file, result.rows);
  result.checksum = checksum_of(result.config, state, result.rows);
  if (result.checksum != hdf5::integer_attribute(file, "checksum")) {
    throw std::runtime_error("its contents do not match its checksum");
  }
  return result;
}

}  // namespace

void save_checkpoint(const fs::path& path, const std::string& config, const SolverState& state,
                     const TraceRows& rows) {
  hdf5::initialize();
  replace_durably(path, [&](const fs::path& temporary) {
    // From the format of 1.8 on, HDF5's own structures have checksums. Without them, damage there
    // can crash the library before the contents are ever checked.
    const Handle access(H5Pcreate(H5P_FILE_ACCESS), "describe the file");
    hdf5::check(H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18), "describe the file");
    Handle file(H5Fcreate(temporary.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, access), "create the file");
    write_contents(file, config, state, rows);
    hdf5::check(H5Fflush(file, H5F_SCOPE_LOCAL), "write the file");
    file.close("close the file");
  });
}

Checkpoint load_checkpoint(const fs::path& path) {
  const auto refusal = [&path](std::string_view cause) {
    return InputError(fmt::format("cannot load the checkpoint '{}': {}", path.string(), cause));
  };
  if (access(path.c_str(), R_OK) != 0) throw refusal(std::strerror(errno));
  if (!fs::is_regular_file(path)) throw refusal("it is not a regular file");
  hdf5::initialize();
  try {
    const Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT), "open it");
    const std::int64_t version = hdf5::integer_attribute(file, "checkpoint_version");
    if (version < 1) throw std::runtime_error(fmt::format("its version is {}", version));
    if (version > checkpoint_version) {
      throw refusal(
          fmt::format("its version is {}, but this halp reads up to {}. A newer one wrote it",
                      version, checkpoint_version));
    }
    return read_contents(file);
  } catch (const std::runtime_error& error) {
    throw refusal(fmt::format("it is damaged, or is no checkpoint ({}). To start again, remove it",
                              error.what()));
  }
}

}  // namespace halp
