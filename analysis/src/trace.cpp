#include "halp/analysis/trace.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <fstream>
#include <vector>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"
#include "trace_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

}  // namespace

void require_writable_trace(const fs::path& path, IfExists if_exists) {
  const auto refuse = [&path](std::string_view cause) {
    throw InputError(fmt::format("cannot write the trace '{}': {}", path.string(), cause));
  };
  if (!path.has_filename()) refuse("it needs a file name");
  std::error_code error;
  if (fs::exists(fs::symlink_status(path, error))) {
    if (!fs::is_regular_file(path, error)) refuse("it exists and is not a regular file");
    if (if_exists == IfExists::refuse) refuse("it already exists. Pass --force to replace it");
    if (is_being_written(path)) refuse("another run is writing it");
  }
  const fs::path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder, error)) refuse("its folder does not exist");
  if (access(folder.c_str(), W_OK | X_OK) != 0) refuse(std::strerror(errno));
}

std::optional<TraceOutline> read_trace_outline(const fs::path& path) {
  hdf5::initialize();
  try {
    const hdf5::Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT), "open the file");
    const hdf5::Handle column(H5Dopen2(file, "/epochs/epoch", H5P_DEFAULT), "open a column");
    const hdf5::Handle space(H5Dget_space(column), "measure a column");
    return TraceOutline{hdf5::text_attribute(file, "config"),
                        static_cast<std::size_t>(H5Sget_simple_extent_npoints(space))};
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

struct TraceWriter::File {
  fs::path path;
  hdf5::Handle handle;
  TraceRows waiting;
  std::vector<hdf5::Handle> columns;  // One for each of those.
  Clock::time_point flushed = Clock::now();

  void create(const fs::path& at, const std::string& config) {
    handle = {H5Fcreate(at.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT), "create the file"};
    hdf5::set_attribute(handle, "schema_version", trace_schema_version);
    hdf5::set_attribute(handle, "config", config);
    hdf5::set_attribute(handle, "outcome", "unfinished");
    for (const TraceRows::Column& column : waiting.columns()) {
      columns.push_back(
          hdf5::create_column(handle, column.path, column.whole ? H5T_STD_I64LE : H5T_IEEE_F64LE));
    }
    flush();
  }

  void flush() {
    try {
      // Each column may start a chunk, and a node or two of its index.
      constexpr std::size_t overhead = 16 << 10;
      std::size_t bytes = 0;
      for (const auto& column : waiting.columns()) bytes += overhead + 9 * column.values.size();
      const hdf5::Reservation room(handle, bytes);
      for (std::size_t i = 0; i < columns.size(); ++i) {
        hdf5::append(columns[i], waiting.columns()[i].values);
        waiting.columns()[i].values.clear();
      }
      hdf5::check(H5Fflush(handle, H5F_SCOPE_LOCAL), "save the new rows");
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("trace '{}': {}", path.string(), error.what()));
    }
    flushed = Clock::now();
  }

  /// Often enough that a killed run loses little, and seldom enough to cost nothing.
  void flush_if_due() {
    if (Clock::now() - flushed > std::chrono::seconds(1)) flush();
  }
};

TraceWriter::TraceWriter(const fs::path& path, const std::string& config, IfExists if_exists,
                         const TraceRows& earlier)
    : file_(std::make_unique<File>()) {
  require_writable_trace(path, if_exists);
  hdf5::initialize();
  file_->path = path;
  file_->waiting = earlier;
  // HDF5 empties a file before it knows that it can write it, so a replacement is made beside it.
  const bool replacing = if_exists == IfExists::replace && fs::exists(path);
  const fs::path target = replacing ? fs::canonical(path) : path;
  const fs::path fresh =
      replacing ? fs::path(fmt::format("{}.{}.tmp", target.string(), getpid())) : path;
  try {
    file_->create(fresh, config);
    if (replacing) fs::rename(fresh, target);
  } catch (const std::runtime_error& error) {
    std::error_code ignored;
    if (replacing || file_->handle >= 0) fs::remove(fresh, ignored);
    throw InputError(fmt::format("cannot write the trace '{}': {}", path.string(), error.what()));
  }
}

TraceWriter::~TraceWriter() {
  try {
    file_->flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // After on_end nothing is left to write, and without it an error is already on its way.
  }
}

void TraceWriter::on_recentering(const RecenteringEvent& event) {
  file_->waiting.on_recentering(event);
  file_->flush_if_due();
}

void TraceWriter::on_step(const StepEvent& event) {
  file_->waiting.on_step(event);
  file_->flush_if_due();
}

void TraceWriter::on_epoch(const EpochEvent& event) {
  file_->waiting.on_epoch(event);
  file_->flush();
}

void TraceWriter::on_end(const Summary& summary) {
  hdf5::set_attribute(file_->handle, "outcome", std::string(outcome_names.name(summary.outcome)));
  if (!summary.divergence.empty()) {
    hdf5::set_attribute(file_->handle, "divergence", summary.divergence);
  }
  file_->flush();
}

}  // namespace halp
