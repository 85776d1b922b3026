#include "run_files.hpp"

#include <fmt/format.h>

#include "halp/emu/error.hpp"
#include "halp/experiments/data_places.hpp"
#include "kept_data.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

IfExists trace_rule(const RunOutput& output, const std::optional<CheckpointFolder>& folder) {
  if (!output.force && !output.resume) return IfExists::refuse;
  return folder && folder->expects_trace(*output.trace) ? IfExists::rebuild : IfExists::replace;
}

InputError name_is_needed(const fs::path& file, std::string_view flag,
                          std::string_view what = "trace") {
  return InputError(
      fmt::format("cannot write the {} '{}': {} needs that name", what, file.string(), flag));
}

/// An input is never replaced, whatever its kind and under whichever of its names.
void require_no_input(const fs::path& output, const RunSpec& config) {
  std::vector<fs::path> inputs{config.data.file.test_data, config.init_weights.value_or("")};
  if (config.takes_onnx()) inputs.emplace_back(config.model);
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

RunFiles::RunFiles(RunSpec spec) : output_(spec.output) {
  if (!output_.checkpoint_dir && !output_.trace && !output_.weights) return;
  // Bad options are to leave no folder behind. What is resumed may be of the laxest edition.
  if (output_.resume) spec.edition = spec.edition.value_or(1);
  const ResolvedRun config(std::move(spec));
  if (output_.checkpoint_dir) {
    const IfSaved fresh = output_.force ? IfSaved::replace : IfSaved::refuse;
    folder_.emplace(*output_.checkpoint_dir, output_.resume ? IfSaved::resume : fresh);
    require_no_input(folder_->path(), config);
  }
  if (output_.weights) check_weights(config);
  if (!output_.trace) return;
  require_no_input(*output_.trace, config);
  if (folder_ && folder_->uses(*output_.trace)) {
    throw name_is_needed(*output_.trace, "--checkpoint-dir");
  }
  trace_place_ = require_writable_trace(*output_.trace, trace_rule(output_, folder_));
  if (config.data.arrays && output_.watch.snapshots) {
    require_room_for_kept_data(*output_.trace, output_.force || output_.resume);
  }
}

void RunFiles::check_weights(const RunSpec& config) {
  const fs::path& path = output_.weights.value();
  require_no_input(path, config);
  weights_.emplace(output_);
  if (folder_ && folder_->uses(path)) throw name_is_needed(path, "--checkpoint-dir", "weights");
  if (std::error_code ignored;
      output_.trace && fs::weakly_canonical(fs::absolute(*output_.trace), ignored) ==
                           fs::weakly_canonical(fs::absolute(path))) {
    throw name_is_needed(path, "--trace", "weights");
  }
}

void RunFiles::finish(Experiment& experiment, const Summary& summary) const {
  if (weights_ && summary.outcome == Outcome::finished) weights_->save(experiment, summary);
}

std::optional<SolverState> RunFiles::open(Experiment& experiment,
                                          std::vector<Observer*>& observers) {
  const std::string config = experiment.describe();
  const std::size_t epochs = experiment.config().solver.epochs;
  std::optional<SolverState> resumed;
  if (folder_) resumed = folder_->match(config, epochs);
  if (resumed) epochs_done_ = resumed->epochs;
  if (output_.resume && !output_.force && output_.trace && fs::exists(*output_.trace) &&
      !folder_->owns_trace(*output_.trace)) {
    throw InputError(
        fmt::format("cannot write the trace '{}': it already exists, and is not this run's. Pass "
                    "--force to replace it",
                    output_.trace->string()));
  }
  if (weights_) weights_->require_own(experiment);
  // This comes before the folder, lest a run that is killed between the two never save its model.
  if (const ResnetOptions& resnet = experiment.config().resnet; resnet.save) {
    const IfSaved gentle = output_.resume ? IfSaved::resume : IfSaved::refuse;
    observers.push_back(&resnet_.emplace(resnet, config, epochs_done_, epochs,
                                         output_.force ? IfSaved::replace : gentle));
    if (output_.trace && resnet_->uses(*output_.trace)) {
      throw name_is_needed(*output_.trace, "--resnet-save-ckpt");
    }
    if (output_.weights && resnet_->uses(*output_.weights)) {
      throw name_is_needed(*output_.weights, "--resnet-save-ckpt", "weights");
    }
    if (resumed) resnet_->catch_up(*resumed);
  }
  if (trace_place_) {
    trace_.emplace(*trace_place_, config, experiment.problem(), output_.watch, saved_rows());
    if (output_.watch.snapshots) {
      if (experiment.config().data.arrays) keep_arrays(*output_.trace, experiment.config());
      note_data_files(experiment.config().data, checksum_text(experiment.data().checksum));
      if (const RunSpec& run = experiment.config(); run.onnx && is_onnx_file(run.model)) {
        note_file(run.model, checksum_text(run.onnx->checksum()));
      }
    }
  }
  if (folder_) {
    folder_->begin(output_.trace);
    observers.push_back(&*folder_);
  }
  if (trace_) observers.push_back(&*trace_);
  return resumed;
}

void RunFiles::report_start(RunObserver& observer, std::size_t epochs) const {
  if (!output_.resume) return;
  if (trace_ && trace_->snapshots_lost() > 0) {
    observer.on_warning(
        fmt::format("{} earlier snapshots are not in the new trace, as only the old one held them",
                    trace_->snapshots_lost()));
  }
  const std::string path = folder_->path().string();
  if (epochs_done_ == 0) {
    observer.on_note(
        fmt::format("there is no checkpoint '{}' yet: starting from the beginning", path));
  } else if (epochs_done_ == epochs) {
    observer.on_note(
        fmt::format("'{}' is already after epoch {}: raise -e to go on", path, epochs));
  } else {
    observer.on_note(fmt::format("resuming from '{}' after epoch {}", path, epochs_done_));
  }
}

}  // namespace halp
