// The three ways of printing a run's results to standard output.
#pragma once

#include <memory>

#include "halp/experiments/experiment.hpp"

namespace halp::cli {

/// A table for people, with a row for each epoch.
std::unique_ptr<Observer> make_table_report();
/// One JSON object for each epoch.
std::unique_ptr<Observer> make_json_report();
/// The lines that the original simulator logged. Prints the first of them at once.
std::unique_ptr<Observer> make_original_log(const Experiment& experiment);

}  // namespace halp::cli
