// The paths of a run as its summary gives them. A summary is made to be shared, so none of them
// says where the files lie on this machine.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "sweep/plan.hpp"

namespace halp::sweep {

/// The files and folders that a run reads, by their absolute paths.
std::vector<std::filesystem::path> inputs_of(const PlannedRun& run);

/// A command that repeats a run, from the deepest folder that holds all its inputs. For
/// /home/ann/a.csv and /home/ann/test/b.csv it has `--dataset=a.csv --test-data=test/b.csv`.
std::string shared_command(const PlannedRun& run);

/// What to show for a label that is an absolute path, by its axis and its value.
using SharedLabels = std::map<std::pair<std::string, std::string>, std::string>;

/// Writes "..." for the folder that holds all the absolute paths of an axis, as in ".../a.csv".
SharedLabels shared_labels(const Plan& plan);

}  // namespace halp::sweep
