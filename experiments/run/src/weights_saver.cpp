#include "weights_saver.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "halp/emu/error.hpp"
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

void WeightsSaver::require_own(const Experiment& experiment) const {
  if (!unforced_ || (unforced_->run == record_for(resuming, experiment.describe()) &&
                     unforced_->epochs <= experiment.config().solver.epochs)) {
    return;
  }
  refuse("it already exists, and is of another run or a later epoch. Pass --force to replace it");
}

void WeightsSaver::save(Experiment& experiment, const Summary& summary) const {
  const Dataset& data = experiment.data();
  const std::string bytes = weights_file_bytes(
      experiment.model(), experiment.weights(summary),
      {record_for(resuming, experiment.describe()), experiment.config().solver.epochs,
       data.class_names, data.preparation.scales, data.columns});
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
