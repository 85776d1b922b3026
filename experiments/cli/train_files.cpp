#include "train_files.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "halp/experiments/data_places.hpp"

namespace halp::cli {
namespace {

namespace fs = std::filesystem;

IfExists trace_rule(const TrainRequest& request, const std::optional<CheckpointFolder>& folder) {
  if (!request.force && !request.resume) return IfExists::refuse;
  return folder && folder->expects_trace(*request.trace) ? IfExists::rebuild : IfExists::replace;
}

InputError name_is_needed(const fs::path& trace, std::string_view flag) {
  return InputError(
      fmt::format("cannot write the trace '{}': {} needs that name", trace.string(), flag));
}

/// An input is never replaced, whatever its kind and under whichever of its names.
void require_no_input(const fs::path& output, const TrainConfig& config) {
  std::vector<fs::path> inputs{config.data.file.test_data};
  if (is_data_file(config.data.name)) inputs.emplace_back(config.data.name);
  if (config.resnet.load) {
    inputs.push_back(resnet_checkpoint_path(config.resnet, config.resnet.load_epoch.value()));
  }
  for (const fs::path& input : inputs) {
    if (std::error_code ignored; fs::equivalent(output, input, ignored)) {
      throw InputError(fmt::format("cannot write '{}': it is the run's input '{}'", output.string(),
                                   input.string()));
    }
  }
}

}  // namespace

void require_valid_extras(const TrainRequest& request) {
  const Watch& watch = request.watch;
  if (!request.trace && (watch.snapshots || watch.error_budget)) {
    throw InputError(fmt::format("{} needs --trace FILE",
                                 watch.snapshots ? "--trace-snapshots" : "--error-budget"));
  }
  if (watch.every != 1 && !watch.snapshots && !watch.error_budget) {
    throw InputError("--trace-every needs --trace-snapshots or --error-budget");
  }
}

RunFiles::RunFiles(const TrainRequest& request) : request_(request) {
  require_valid_extras(request);
  if (!request.checkpoint_dir && !request.trace) return;
  TrainConfig config = request.config;
  resolve(config);  // Bad options are to leave no folder behind.
  if (request.checkpoint_dir) {
    const IfSaved fresh = request.force ? IfSaved::replace : IfSaved::refuse;
    folder_.emplace(*request.checkpoint_dir, request.resume ? IfSaved::resume : fresh);
    require_no_input(folder_->path(), config);
  }
  if (!request.trace) return;
  require_no_input(*request.trace, config);
  if (folder_ && folder_->uses(*request.trace)) {
    throw name_is_needed(*request.trace, "--checkpoint-dir");
  }
  trace_place_ = require_writable_trace(*request.trace, trace_rule(request, folder_));
}

std::optional<SolverState> RunFiles::open(const Experiment& experiment,
                                          std::vector<Observer*>& observers) {
  const std::string config = experiment.describe();
  const std::size_t epochs = experiment.config().solver.epochs;
  std::optional<SolverState> resumed;
  if (folder_) resumed = folder_->match(config, epochs);
  if (resumed) epochs_done_ = resumed->epochs;
  if (request_.resume && !request_.force && request_.trace && fs::exists(*request_.trace) &&
      !folder_->owns_trace(*request_.trace)) {
    throw InputError(
        fmt::format("cannot write the trace '{}': it already exists, and is not this run's. Pass "
                    "--force to replace it",
                    request_.trace->string()));
  }
  // This comes before the folder, lest a run that is killed between the two never save its model.
  if (const ResnetOptions& resnet = experiment.config().resnet; resnet.save) {
    const IfSaved gentle = request_.resume ? IfSaved::resume : IfSaved::refuse;
    observers.push_back(&resnet_.emplace(resnet, config, epochs_done_, epochs,
                                         request_.force ? IfSaved::replace : gentle));
    if (request_.trace && resnet_->uses(*request_.trace)) {
      throw name_is_needed(*request_.trace, "--resnet-save-ckpt");
    }
    if (resumed) resnet_->catch_up(*resumed);
  }
  if (trace_place_) {
    trace_.emplace(*trace_place_, config, folder_ ? folder_->rows() : TraceRows(), request_.watch,
                   experiment.model());
    if (request_.watch.snapshots) {
      note_data_files(experiment.config().data,
                      fmt::format("crc32:{:08x}", experiment.data().checksum));
    }
  }
  if (folder_) {
    folder_->begin(request_.trace);
    observers.push_back(&*folder_);
  }
  if (trace_) observers.push_back(&*trace_);
  return resumed;
}

std::optional<std::string> RunFiles::warning() const {
  if (!trace_ || trace_->snapshots_lost() == 0) return std::nullopt;
  return fmt::format("{} earlier snapshots are not in the new trace, as only the old one held them",
                     trace_->snapshots_lost());
}

void RunFiles::print_start() const {
  if (!request_.resume) return;
  const std::string path = folder_->path().string();
  if (const auto text = warning()) fmt::print(stderr, "halp: warning: {}\n", *text);
  if (epochs_done_ == 0) {
    fmt::print(stderr, "halp: there is no checkpoint '{}' yet: starting from the beginning\n",
               path);
  } else if (epochs_done_ == request_.config.solver.epochs) {
    fmt::print(stderr, "halp: '{}' is already after epoch {}: raise -e to go on\n", path,
               epochs_done_);
  } else {
    fmt::print(stderr, "halp: resuming from '{}' after epoch {}\n", path, epochs_done_);
  }
}

}  // namespace halp::cli
