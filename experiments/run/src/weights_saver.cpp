#include "weights_saver.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "halp/emu/error.hpp"
#include "readers/file_examples.hpp"
#include "run/record.hpp"
#include "support/staged_file.hpp"

namespace halp {
namespace {

namespace fs = std::filesystem;

bool write_over(const fs::path& path, const std::string& stamp, const std::string& bytes) {
  StagedFile file(path);
  file.write(bytes);
  return file.commit_over(stamp);
}

/// The run's record, with the names of a table's columns, by which `halp predict` finds them.
std::string run_with_columns(const Experiment& experiment) {
  auto run = nlohmann::ordered_json::parse(record_for(resuming, experiment.describe()));
  const DataOptions& data = experiment.config().data;
  // A pipe cannot be read a second time.
  if (!data.arrays && data.intake == Intake::features && is_data_file(data.name) &&
      fs::is_regular_file(data.name)) {
    const ModelColumns columns =
        read_column_names({.path = data.name, .options = data.file, .edition = data.edition});
    if (!columns.features.empty())
      run["columns"] = {{"features", columns.features}, {"label", columns.label}};
  }
  return run.dump(-1, ' ', false, nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace

WeightsSaver::WeightsSaver(const RunOutput& output) : given_(output.weights.value()) {
  try {
    place_ = fs::weakly_canonical(fs::absolute(given_));
    if (!place_.has_filename() || fs::is_directory(place_)) refuse("it is a folder");
    const StagedFile trial(place_);
    stamp_ = file_stamp(place_);
    if (!fs::exists(fs::symlink_status(place_))) return;
  } catch (const std::system_error& error) {
    refuse(error.code().message());
  }
  try {
    unforced_ = WeightsFile(place_).origin();
  } catch (const InputError&) {
    refuse("it already exists and is no safetensors file, so not even --force replaces it");
  }
  if (access(place_.c_str(), W_OK) != 0) refuse("it already exists, and is read-only");
  if (!output.force && !output.resume) refuse("it already exists. Pass --force to replace it");
  if (output.force) unforced_.reset();
}

void WeightsSaver::start(const Experiment& experiment) {
  run_ = run_with_columns(experiment);
  if (!unforced_ ||
      (unforced_->run == run_ && unforced_->epochs <= experiment.config().solver.epochs)) {
    return;
  }
  refuse("it already exists, and is of another run or a later epoch. Pass --force to replace it");
}

void WeightsSaver::save(Experiment& experiment, const Summary& summary) const {
  const Dataset& data = experiment.data();
  const std::string bytes = weights_file_bytes(
      experiment.model(), experiment.weights(summary),
      {run_, experiment.config().solver.epochs, data.class_names, data.preparation.scales});
  // A file that was deleted meanwhile is in nobody's way.
  if (write_over(place_, stamp_, bytes) || write_over(place_, "", bytes)) return;
  for (int number = 1;; ++number) {
    fs::path beside = place_;
    beside.replace_extension(fmt::format(".{}{}", number, place_.extension().string()));
    if (fs::exists(fs::symlink_status(beside)) || !write_over(beside, "", bytes)) continue;
    throw std::runtime_error(fmt::format(
        "another program has written '{}' since the run began, so the weights are in '{}'",
        given_.string(), beside.string()));
  }
}

void WeightsSaver::refuse(std::string_view cause) const {
  throw InputError(fmt::format("cannot save the weights as '{}': {}", given_.string(), cause));
}

}  // namespace halp
