#include "halp/experiments/checkpoint_folder.hpp"

#include <fmt/format.h>
#include <sys/file.h>

#include <cstring>
#include <fstream>

#include "halp/analysis/trace.hpp"
#include "halp/emu/error.hpp"
#include "same_run.hpp"
#include "support/durable_file.hpp"

namespace halp {

namespace fs = std::filesystem;

CheckpointFolder::CheckpointFolder(fs::path folder, IfSaved if_saved)
    : folder_(std::move(folder)), if_saved_(if_saved) {
  const auto refuse = [this](std::string_view cause) {
    throw InputError(fmt::format("cannot save checkpoints in '{}': {}", folder_.string(), cause));
  };
  require_writable_folder(folder_);
  // The lock ends with the process, however that ends. A file system without locks is trusted.
  lock_.reset(std::fopen((folder_ / "lock").c_str(), "ae"));
  if (!lock_) refuse(std::strerror(errno));
  if (flock(fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse("another run is using it");
  }
  if (!fs::exists(fs::symlink_status(path()))) return;
  if (fs::is_directory(path())) refuse("checkpoint.h5 is a folder");
  if (if_saved == IfSaved::refuse) {
    refuse("it already holds one. Pass --resume to go on from it, or --force to replace it");
  }
  if (if_saved == IfSaved::resume) saved_ = load_checkpoint(path());
}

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
  return std::move(std::exchange(saved_, {})->state);
}

// Relative, so that the two can be moved together.
std::string CheckpointFolder::note_for(const fs::path& trace) const {
  return fs::proximate(fs::absolute(trace), folder_).string() + '\n';
}

bool CheckpointFolder::uses(const fs::path& file) const {
  fs::path name = fs::proximate(fs::absolute(file), folder_);
  if (name.extension() == ".tmp") name.replace_extension();
  return name == path().filename() || name == note_path().filename() || name == "lock";
}

bool CheckpointFolder::owns_trace(const fs::path& trace) const {
  std::string note;
  std::ifstream file(note_path());
  std::getline(file, note, '\0');
  const std::optional<TraceOutline> outline = read_trace_outline(trace);
  // A kill can leave the trace unreadable. Then only the note can vouch for it.
  if (!outline) return note == note_for(trace) && could_be_trace(trace);
  // An epoch is saved before it is traced, so a trace that goes further is another run's.
  return outline->epochs <= saved_epochs_ && run_differences(outline->config, config_).empty();
}

void CheckpointFolder::begin(const std::optional<fs::path>& trace) {
  if (if_saved_ == IfSaved::replace) fs::remove(path());
  if (if_saved_ != IfSaved::resume) fs::remove(note_path());
  if (!trace) return;
  replace_durably(note_path(), [&](const fs::path& temporary) {
    if (!(std::ofstream(temporary) << note_for(*trace) << std::flush)) {
      throw std::runtime_error(std::strerror(errno));
    }
  });
}

void CheckpointFolder::on_state(const EpochEvent& event, const SolverState& state) {
  rows_.on_epoch(event);
  save_checkpoint(path(), config_, state, rows_);
}

}  // namespace halp
