#include "halp/analysis/trace.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <limits>
#include <vector>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

double or_nan(std::optional<double> value) {
  return value.value_or(std::numeric_limits<double>::quiet_NaN());
}

/// A group of columns of equal length, whose new rows wait in memory.
class Table {
 public:
  Table() = default;

  /// The first column holds integers.
  Table(hid_t file, std::string_view group, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      const hid_t type = columns_.empty() ? H5T_STD_I64LE : H5T_IEEE_F64LE;
      const std::string path = fmt::format("/{}/{}", group, name);
      columns_.push_back({hdf5::create_column(file, path.c_str(), type), {}});
    }
  }

  void add(std::size_t index, std::initializer_list<double> values) {
    auto column = columns_.begin();
    column->waiting.push_back(static_cast<double>(index));
    for (const double value : values) (++column)->waiting.push_back(value);
  }

  void write() {
    for (auto& [handle, waiting] : columns_) {
      hdf5::append(handle, waiting);
      waiting.clear();
    }
  }

 private:
  struct Column {
    hdf5::Handle handle;
    std::vector<double> waiting;
  };
  std::vector<Column> columns_;
};

/// Whether a writer holds the lock that HDF5 takes.
bool is_being_written(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return locked;
}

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

struct TraceWriter::File {
  fs::path path;
  hdf5::Handle handle;
  Table recenterings, steps, epochs;
  std::size_t steps_taken = 0;
  Clock::time_point flushed = Clock::now();

  void create(const fs::path& at, const std::string& config) {
    handle = {H5Fcreate(at.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT), "create the file"};
    hdf5::set_attribute(handle, "schema_version", trace_schema_version);
    hdf5::set_attribute(handle, "config", config);
    hdf5::set_attribute(handle, "outcome", "unfinished");
    recenterings = {handle, "recenterings", {"step", "loss", "full_grad_norm", "delta_norm"}};
    steps = {handle, "steps", {"step", "loss", "regularizer", "grad_norm"}};
    epochs = {handle,
              "epochs",
              {"epoch", "train_loss", "test_loss", "test_accuracy", "train_seconds",
               "full_grad_norm", "train_accuracy"}};
    flush();
  }

  void flush() {
    try {
      for (Table* table : {&recenterings, &steps, &epochs}) table->write();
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

TraceWriter::TraceWriter(const fs::path& path, const std::string& config, IfExists if_exists)
    : file_(std::make_unique<File>()) {
  require_writable_trace(path, if_exists);
  hdf5::initialize();
  file_->path = path;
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
  file_->recenterings.add(event.step, {event.loss, event.full_grad_norm, event.delta_norm});
  file_->flush_if_due();
}

void TraceWriter::on_step(const StepEvent& event) {
  file_->steps.add(file_->steps_taken++, {event.loss, event.regularizer, event.grad_norm});
  file_->flush_if_due();
}

void TraceWriter::on_epoch(const EpochEvent& event) {
  file_->epochs.add(event.epoch + 1, {event.train_loss, or_nan(event.test_loss),
                                      or_nan(event.test_accuracy), event.train_seconds,
                                      or_nan(event.full_grad_norm), or_nan(event.train_accuracy)});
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
