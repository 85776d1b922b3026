#include "halp/analysis/trace.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <system_error>

#include "halp/analysis/hdf5.hpp"
#include "halp/emu/error.hpp"
#include "live_file.hpp"
#include "snapshot_writer.hpp"
#include "support/file_lock.hpp"
#include "support/fork_safety.hpp"
#include "support/staged_file.hpp"
#include "trace_file.hpp"
#include "trace_schema.hpp"
#include "trace_seal.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

InputError unwritable_trace(const fs::path& path, std::string_view cause) {
  return InputError(fmt::format("cannot write the trace '{}': {}", path.string(), cause));
}

void require_replaceable(const fs::path& path, IfExists if_exists) try {
  const auto refuse = [&path](std::string_view cause) { throw unwritable_trace(path, cause); };
  if (std::error_code error; !fs::is_regular_file(path, error)) {
    refuse("it exists and is not a regular file");
  }
  if (is_being_written(path)) refuse("another run is writing it");
  const hdf5::Likeness likeness = likeness_to_trace(path);
  if (likeness == hdf5::Likeness::other ||
      (likeness == hdf5::Likeness::damaged && if_exists != IfExists::rebuild)) {
    refuse("it already exists and is not a trace, so not even --force replaces it");
  }
  if (if_exists == IfExists::refuse) refuse("it already exists. Pass --force to replace it");
} catch (const hdf5::SystemFailure& error) {
  throw unwritable_trace(path, fmt::format("it already exists, and halp {}", error.what()));
}

}  // namespace

TracePlace require_writable_trace(const fs::path& path, IfExists if_exists) {
  if (!path.has_filename()) throw unwritable_trace(path, "it needs a file name");
  TracePlace place{path, file_stamp(path)};  // First, so that any change from here on shows.
  std::error_code error;
  if (fs::exists(fs::symlink_status(path, error))) require_replaceable(path, if_exists);
  const fs::path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder, error)) throw unwritable_trace(path, "its folder does not exist");
  if (access(folder.c_str(), W_OK | X_OK) != 0) throw unwritable_trace(path, std::strerror(errno));
  return place;
}

std::optional<TraceOutline> read_trace_outline(const fs::path& path) {
  try {
    const ForkGuard guard;
    const hdf5::Handle file = open_trace(path);
    const hdf5::Handle column(H5Dopen2(file, "/epochs/epoch", H5P_DEFAULT), "open a column");
    const hdf5::Handle space(H5Dget_space(column), "measure a column");
    return TraceOutline{hdf5::text_attribute(file, "config"),
                        static_cast<std::size_t>(H5Sget_simple_extent_npoints(space))};
  } catch (const hdf5::SystemFailure& error) {
    throw unreadable_trace(path, error.what());
  } catch (const std::system_error& error) {
    throw unreadable_trace(path, error.code().message());
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

struct TraceWriter::File {
  fs::path path;
  TraceRows waiting;
  std::optional<StagedFile> staged{};  // It marks the trace as being written.
  std::optional<LiveFile> file{};
  std::optional<SnapshotWriter> snapshots{};
  std::size_t snapshots_lost = 0;
  Clock::time_point flushed = Clock::now();

  // The data sets, and what is waiting for each, in the order in which they are written.
  LiveFile::Array* names = nullptr;
  std::vector<std::pair<LiveFile::Array*, std::vector<double>*>> tables;

  /// A trace is made beside its place, so that whatever is found there is whole.
  void open(const std::string& stamp, const std::string& config, const FiniteSum& sum) {
    const ForkGuard guard;
    try {
      staged.emplace(stamp.empty() ? path : fs::canonical(path));
      create(staged->path(), config, sum);
      if (!staged->commit_over(stamp)) {
        throw std::runtime_error("another run has written it since this one began");
      }
    } catch (const std::runtime_error& error) {
      file.reset();
      throw unwritable_trace(path, error.what());
    }
  }

  void create(const fs::path& at, const std::string& config, const FiniteSum& sum) {
    LiveFile& live = file.emplace(at);
    hdf5::set_attribute(live.root(), "schema_version", trace_schema_version);
    hdf5::set_attribute(live.root(), "config", config);
    hdf5::set_attribute(live.root(), "outcome", "unfinished");
    const std::span matrices = waiting.matrices();
    std::vector<double>& index = matrices.back().values;
    const std::size_t listed = index.size() / 2;
    if (waiting.extras.snapshots || listed > 0) snapshots.emplace(live, sum);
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
        if (column.path.starts_with("steps/") != steps) continue;
        tables.emplace_back(&live.add_column(column.path.c_str(), column.whole), &column.values);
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

  template <class Action>
  void naming_the_file(const Action& action) const {
    try {
      action();
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(fmt::format("trace '{}': {}", path.string(), error.what()));
    }
  }

  template <class Write>
  void writing(const Write& write) const {
    naming_the_file([&] {
      if (!file) throw std::runtime_error("it is closed, as its run has ended");
      const ForkGuard guard;
      write();
    });
  }

  void close() {
    writing([this] {
      file->close();
      file.reset();
    });
    naming_the_file([this] {
      seal_trace(staged->descriptor());
      if (staged->descriptor().is_unlinked()) {
        throw std::runtime_error("it was removed or replaced during the run");
      }
    });
    staged.reset();
  }

  void flush() {
    writing([this] { write_waiting(); });
  }
};

TraceWriter::TraceWriter(const TracePlace& place, const std::string& config, const FiniteSum& sum,
                         const Watch& extras, const TraceRows& earlier)
    : file_(new File{place.path, earlier}) {
  file_->waiting.extras = extras;
  file_->open(place.stamp, config, sum);
}

TraceWriter::~TraceWriter() {
  const ForkGuard guard;
  try {
    if (file_->file) file_->flush();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The run has not come to on_end, so an error is already on its way.
  }
  file_->file.reset();
}

std::size_t TraceWriter::snapshots_lost() const { return file_->snapshots_lost; }

Watch TraceWriter::watch() const { return file_->waiting.watch(); }

void TraceWriter::on_statistics(const StatisticsEvent& event) {
  if (event.snapshot && file_->snapshots) {
    file_->writing([&] { file_->snapshots->append(*event.snapshot); });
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
  file_->writing([&] {
    LiveFile& file = *file_->file;
    file.with_room(LiveFile::index_bytes + summary.divergence.size(), [&] {
      if (summary.cause) {
        hdf5::set_attribute(file.root(), "divergence_cause",
                            std::string(divergence_names.name(*summary.cause)));
        hdf5::set_attribute(file.root(), "divergence", summary.divergence);
      }
      if (const auto& certificate = summary.certificate) {
        hdf5::set_attribute(file.root(), "certificate", certificate->message);
        hdf5::set_attribute(file.root(), "limit",
                            std::string(limit_names.name(certificate->limit)));
        if (certificate->work)
          hdf5::set_attribute(file.root(), "work", work_text(*certificate->work));
      }
      hdf5::overwrite_attribute(file.root(), "outcome",
                                std::string(outcome_names.name(summary.outcome)));
    });
  });
  file_->close();
}

}  // namespace halp
