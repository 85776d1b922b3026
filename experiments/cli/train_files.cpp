#include "train_files.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"

namespace halp::cli {
namespace {

namespace fs = std::filesystem;

IfExists trace_rule(const TrainRequest& request) {
  return request.force || request.resume ? IfExists::replace : IfExists::refuse;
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
  if (request.checkpoint_dir) {
    TrainConfig config = request.config;
    resolve(config);  // Bad options are to leave no folder behind.
    const IfSaved fresh = request.force ? IfSaved::replace : IfSaved::refuse;
    folder_.emplace(*request.checkpoint_dir, request.resume ? IfSaved::resume : fresh);
  }
  if (!request.trace) return;
  require_writable_trace(*request.trace, trace_rule(request));
  if (folder_ && folder_->uses(*request.trace)) {
    throw InputError(fmt::format("cannot write the trace '{}': --checkpoint-dir needs that name",
                                 request.trace->string()));
  }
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
  }
  if (folder_) {
    folder_->begin(request_.trace);
    observers.push_back(&*folder_);
  }
  if (request_.trace) {
    observers.push_back(&trace_.emplace(*request_.trace, config, trace_rule(request_),
                                        folder_ ? folder_->rows() : TraceRows(), request_.watch,
                                        experiment.model()));
  }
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
