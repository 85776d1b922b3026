// A run, rebuilt from the configuration that its trace records.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "halp/experiments/experiment.hpp"

namespace halp::cli {

/// The training data, model and solver of the run that Experiment::describe described, on the CPU.
/// An empty `data_directory` is the default one. Its initial values need not be the run's.
/// \throws InputError if the data are missing or have changed, or the options cannot be restored.
std::unique_ptr<Experiment> rebuild_run(const std::string& description,
                                        const std::filesystem::path& data_directory, const std::filesystem::path& trace_folder, int threads);

}  // namespace halp::cli
