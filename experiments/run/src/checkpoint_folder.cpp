#include "halp/experiments/checkpoint_folder.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <system_error>

#include "halp/analysis/trace.hpp"
#include "halp/emu/error.hpp"
#include "row_log.hpp"
#include "run/record.hpp"
#include "support/file_lock.hpp"
#include "support/staged_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

int edition_of(const std::string& config) {
  const auto settings = nlohmann::json::parse(config, nullptr, false);
  return settings.is_object() ? settings.value("edition", 1) : 1;
}

/// A note is one line, which holds a path.
bool could_be_note(const fs::path& path) {
  constexpr std::uintmax_t longest_path = 4096;
  if (!fs::is_regular_file(path) || fs::file_size(path) > longest_path) return false;
  const std::optional<std::string> text = read_file(path);
  return text && (text->empty() || text->find('\n') == text->size() - 1);
}

}  // namespace

struct CheckpointFolder::Files {
  std::optional<Descriptor> lock;
  RowLog log;
};

CheckpointFolder::CheckpointFolder(fs::path folder, IfSaved if_saved)
    : folder_(std::move(folder)), if_saved_(if_saved), files_(new Files{{}, RowLog(folder_)}) {
  const auto refuse = [this](std::string_view cause) {
    throw InputError(fmt::format("cannot save checkpoints in '{}': {}", folder_.string(), cause));
  };
  require_writable_folder(folder_, "checkpoints");
  try {
    files_->lock = lock_file(folder_ / "lock", false);
  } catch (const std::system_error& error) {
    refuse(error.what());
  }
  if (!files_->lock) refuse("another run is using it");
  if (fs::exists(note_path()) && !could_be_note(note_path())) {
    refuse("it holds a 'trace-path' that is not halp's");
  }
  if (!fs::exists(fs::symlink_status(path()))) return;
  if (fs::is_directory(path())) refuse("checkpoint.h5 is a folder");
  if (if_saved == IfSaved::resume) {
    saved_ = load_checkpoint(path());
    stored_edition_ = edition_of(saved_->config);
    stored_dense_ = !nlohmann::json::parse(saved_->config, nullptr, false).contains("data_sparse");
    return;
  }
  require_checkpoint_or_nothing(path());
  if (if_saved == IfSaved::refuse) {
    refuse("it already holds one. Pass --resume to go on from it, or --force to replace it");
  }
}

CheckpointFolder::~CheckpointFolder() = default;

std::optional<SolverState> CheckpointFolder::match(std::string config, std::size_t epochs) {
  config_ = std::move(config);
  if (!saved_) return std::nullopt;
  const auto refuse = [this](std::string_view cause) {
    throw InputError(fmt::format("cannot resume from '{}': {}", path().string(), cause));
  };
  if (const std::string text = run_differences(saved_->config, config_); !text.empty()) {
    refuse("it is from a run with other options or data: " + text);
  }
  if (saved_->state.epochs > epochs) {
    refuse(fmt::format("it is after epoch {}, but --n-epochs is {}", saved_->state.epochs, epochs));
  }
  saved_epochs_ = saved_->state.epochs;
  rows_ = std::move(saved_->rows);
  if (saved_->log && !fs::is_symlink(path())) files_->log.adopt(*saved_->log, rows_);
  SolverState state = std::move(saved_->state);
  saved_.reset();
  return state;
}

// Relative, so that the two can be moved together.
std::string CheckpointFolder::note_for(const fs::path& trace) const {
  return fs::proximate(fs::absolute(trace), folder_).string() + '\n';
}

bool CheckpointFolder::uses(const fs::path& file) const {
  const fs::path name = fs::proximate(fs::absolute(file), folder_);
  return name == path().filename() || name == note_path().filename() || name == "lock" ||
         (is_row_log_name(name) && !name.has_parent_path());
}

bool CheckpointFolder::expects_trace(const fs::path& trace) const {
  return read_file(note_path()) == note_for(trace);
}

bool CheckpointFolder::owns_trace(const fs::path& trace) const {
  const std::optional<TraceOutline> outline = read_trace_outline(trace);
  // A crash can leave the trace unreadable. Then only the note can vouch for it.
  if (!outline) return expects_trace(trace);
  // An epoch is saved before it is traced, so a trace that goes further is another run's.
  return outline->epochs <= saved_epochs_ && run_differences(outline->config, config_).empty();
}

void CheckpointFolder::write_note() const {
  if (note_) {
    write_file(note_path(), *note_);
  } else if (if_saved_ != IfSaved::resume) {
    fs::remove(note_path());
  }
}

void CheckpointFolder::begin(const std::optional<fs::path>& trace) {
  if (trace) note_ = note_for(*trace);
  // While another run's checkpoint is there, its note must not vouch for this run's trace.
  if (if_saved_ == IfSaved::resume || !fs::exists(path())) {
    write_note();
  } else if (read_file(note_path()) == note_) {
    fs::remove(note_path());
  }
}

void CheckpointFolder::on_state(const EpochEvent& event, const SolverState& state) {
  rows_.on_epoch(event);
  try {
    save_checkpoint(path(), config_, state, files_->log.append(rows_));
  } catch (const std::system_error& error) {
    throw std::runtime_error(
        fmt::format("cannot save the rows of '{}': {}", path().string(), error.code().message()));
  }
  if (std::exchange(has_saved_, true)) return;
  files_->log.remove_others();
  if (if_saved_ == IfSaved::replace) write_note();
}

}  // namespace halp
