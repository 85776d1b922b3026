// A run's record: the JSON object that traces and checkpoints hold as their `config`. It has the
// options as they were used, and facts about the data and the device.
#pragma once

#include <memory>

#include "halp/experiments/experiment.hpp"
#include "run/options.hpp"

namespace halp {

/// A record without the keys that one of its uses takes no notice of.
std::string record_for(IgnoredBy use, const std::string& record);

/// The keys in which two records differ so that one run cannot resume the other. Empty for none.
std::string run_differences(const std::string& there, const std::string& here);

/// A recorded run, as it can be asked for again.
struct RestoredRun {
  RunSpec spec;
  std::shared_ptr<const void> arrays;  // What `spec` refers to, if its data were saved from memory.
};

/// All of a recorded run but its output: with its test data and its initial weights, and on its
/// device. Its files are looked for as by rebuild_run. \throws InputError.
RestoredRun restore_run(const std::string& record, const std::filesystem::path& data_directory,
                        const std::filesystem::path& trace);

/// \throws InputError unless the experiment has the data, model and options of the record.
void require_recorded(const std::string& record, const Experiment& experiment);

/// The training data, model and solver of a recorded run, on the CPU. An empty `data_directory` is
/// the default one. Its initial values need not be the run's.
/// \throws InputError if the data are missing or have changed, or the options cannot be restored.
std::unique_ptr<Experiment> rebuild_run(const std::string& record,
                                        const std::filesystem::path& data_directory,
                                        const std::filesystem::path& trace, int threads);

}  // namespace halp
