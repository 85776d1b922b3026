#include "halp/analysis/trace.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstring>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"
#include "live_file.hpp"
#include "snapshot_writer.hpp"
#include "trace_file.hpp"
#include "trace_schema.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

/// Gives a file its name, unless another has taken that since it was last looked at.
void publish(const fs::path& fresh, const fs::path& target, bool replacing) {
  if (!replacing && link(fresh.c_str(), target.c_str()) == 0) {
    fs::remove(fresh);
  } else if (replacing || errno != EEXIST) {  // Some file systems have no links.
    fs::rename(fresh, target);
  } else {
    throw std::runtime_error("it already exists");
  }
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

std::optional<TraceOutline> read_trace_outline(const fs::path& path) {
  try {
    const hdf5::Handle file = open_trace(path);
    const hdf5::Handle column(H5Dopen2(file, "/epochs/epoch", H5P_DEFAULT), "open a column");
    const hdf5::Handle space(H5Dget_space(column), "measure a column");
    return TraceOutline{hdf5::text_attribute(file, "config"),
                        static_cast<std::size_t>(H5Sget_simple_extent_npoints(space))};
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

struct TraceWriter::File {
  fs::path path;
  Watch watch;
  TraceRows waiting;
  std::optional<LiveFile> file{};
  std::optional<SnapshotWriter> snapshots{};
  std::size_t snapshots_lost = 0;
  Clock::time_point flushed = Clock::now();

  // The data sets, and what is waiting for each, in the order in which they are written.
  LiveFile::Array* names = nullptr;
  std::vector<std::pair<LiveFile::Array*, std::vector<double>*>> tables;

  /// A trace is made beside its place, so that whatever is found there is whole.
  void open(const std::string& config, IfExists if_exists, const Model* model) {
    require_writable_trace(path, if_exists);
    const bool replacing = if_exists == IfExists::replace && fs::exists(path);
    const fs::path target = replacing ? fs::canonical(path) : path;
    const fs::path fresh =
        target.parent_path() / fmt::format(".halp-{}-{}.tmp", getpid(), gettid());
    try {
      fs::remove(fresh);
      create(fresh, config, model);
      publish(fresh, target, replacing);
    } catch (const std::runtime_error& error) {
      std::error_code ignored;
      fs::remove(fresh, ignored);
      throw InputError(fmt::format("cannot write the trace '{}': {}", path.string(), error.what()));
    }
  }

  void create(const fs::path& at, const std::string& config, const Model* model) {
    LiveFile& live = file.emplace(at);
    hdf5::set_attribute(live.root(), "schema_version", trace_schema_version);
    hdf5::set_attribute(live.root(), "config", config);
    hdf5::set_attribute(live.root(), "outcome", "unfinished");
    std::vector<double>& index = waiting.matrices().back().values;
    const std::size_t listed = index.size() / 2;
    if (model != nullptr && (watch.snapshots || listed > 0)) snapshots.emplace(live, *model);
    add_tables(live);
    live.go_live();
    index = snapshots ? snapshots->carry_over(path, index) : std::vector<double>();
    snapshots_lost = listed - index.size() / 2;
    write_waiting();
  }

  /// Whatever a row refers to is written before it. A recentering or an epoch comes last of all.
  void add_tables(LiveFile& live) {
    names = &live.add_texts(schema::names);
    for (std::size_t i = 0; i < schema::growing.size(); ++i) {
      if (i + 1 == schema::growing.size() && !snapshots) continue;
      tables.emplace_back(&live.add_matrix(schema::growing.at(i)), &waiting.matrices()[i].values);
    }
    for (const bool steps : {true, false}) {
      for (TraceRows::Column& column : waiting.columns()) {
        if (std::string_view(column.path).starts_with("steps/") != steps) continue;
        tables.emplace_back(&live.add_column(column.path, column.whole), &column.values);
      }
    }
  }

  void write_waiting() {
    if (!snapshots) waiting.matrices().back().values.clear();  // Another observer asked for them.
    const auto new_names = waiting.names().subspan(names->rows());
    std::size_t bytes = names->growth(new_names.size());
    for (const auto& [array, values] : tables) bytes += array->growth(values->size());
    file->with_room(bytes, [&] {
      names->append(new_names);
      for (const auto& [array, values] : tables) {
        array->append(*values);
        values->clear();
      }
    });
    flushed = Clock::now();
  }

  template <class Write>
  void naming_the_file(const Write& write) const {
    try {
      write();
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("trace '{}': {}", path.string(), error.what()));
    }
  }

  void flush() {
    naming_the_file([this] { write_waiting(); });
  }
};

TraceWriter::TraceWriter(const fs::path& path, const std::string& config, IfExists if_exists,
                         const TraceRows& earlier)
    : file_(new File{path, {}, earlier}) {
  file_->open(config, if_exists, nullptr);
}

TraceWriter::TraceWriter(const fs::path& path, const std::string& config, IfExists if_exists,
                         const TraceRows& earlier, const Watch& extras, const Model& model)
    : file_(new File{path, extras, earlier}) {
  file_->open(config, if_exists, &model);
}

TraceWriter::~TraceWriter() {
  try {
    file_->flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // After on_end nothing is left to write, and without it an error is already on its way.
  }
}

std::size_t TraceWriter::snapshots_lost() const { return file_->snapshots_lost; }

Watch TraceWriter::watch() const {
  Watch watch = file_->watch;
  watch.statistics = true;
  return watch;
}

void TraceWriter::on_statistics(const StatisticsEvent& event) {
  if (event.snapshot && file_->snapshots) {
    file_->naming_the_file([&] { file_->snapshots->append(*event.snapshot); });
  }
  file_->waiting.on_statistics(event);
  if (event.snapshot) file_->flush();  // A checkpoint that lists it may be next.
}

void TraceWriter::on_recentering(const RecenteringEvent& event) {
  file_->waiting.on_recentering(event);
  file_->flush();
}

// Often enough that a killed run loses little, and seldom enough to cost nothing.
void TraceWriter::on_step(const StepEvent& event) {
  file_->waiting.on_step(event);
  if (Clock::now() - file_->flushed > std::chrono::seconds(1)) file_->flush();
}

void TraceWriter::on_epoch(const EpochEvent& event) {
  file_->waiting.on_epoch(event);
  file_->flush();
}

void TraceWriter::on_end(const Summary& summary) {
  file_->flush();
  LiveFile& file = *file_->file;
  file_->naming_the_file([&] {
    file.with_room(LiveFile::index_bytes + summary.divergence.size(), [&] {
      if (!summary.divergence.empty()) {
        hdf5::set_attribute(file.root(), "divergence", summary.divergence);
      }
      hdf5::overwrite_attribute(file.root(), "outcome",
                                std::string(outcome_names.name(summary.outcome)));
    });
  });
}

}  // namespace halp
